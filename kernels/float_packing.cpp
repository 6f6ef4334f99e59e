#include "kernels/float_packing.h"

#include <algorithm>

#include "kernels/packing.h"
#include "kernels/tensor_view.h"
#include "platform/error.h"

namespace skiff {

size_t float_bytes(size_t count, size_t copies, DType type) {
  return checked_size(
      checked_multiply(static_cast<int64_t>(count),
                       static_cast<int64_t>(copies) * static_cast<int64_t>(element_size(type))));
}

void pack_into(const GemmDriver& gemm, const Matrices& b, void* packed, const ThreadPool& pool) {
  const size_t floats = gemm.packed_floats(b.n, b.k);
  const size_t panels = (b.n + gemm.panel_columns - 1) / gemm.panel_columns;
  const auto pack = [&](size_t begin, size_t end, size_t) {
    for (size_t index = begin / panels; index * panels < end; ++index) {
      const size_t first = index * panels;
      gemm.pack(b.n, b.k, b.data + index * b.n * b.k, b.row, b.column,
                gemm.element.at(packed, index * floats), std::max(begin, first) - first,
                end - first);
    }
  };
  pack_in_ranges(pool, b.count * panels, float_bytes(floats, b.count), pack);
}

Buffer pack_matrices(const GemmDriver& gemm, const Matrices& b, const ThreadPool& pool) {
  Buffer packed(float_bytes(gemm.packed_floats(b.n, b.k), b.count, gemm.type));
  pack_into(gemm, b, packed.data(), pool);
  return packed;
}

void pack_depthwise(const GemmDriver& gemm, const ConvGeometry& g, const float* weights,
                    void* packed) {
  const auto taps = static_cast<size_t>(g.taps()), channels = static_cast<size_t>(g.input_channels);
  constexpr size_t kPiece = 256;
  float piece[kPiece];
  for (size_t tap = 0; tap <= taps; ++tap) {
    for (size_t first = 0; first < channels; first += kPiece) {
      const size_t count = std::min(kPiece, channels - first);
      for (size_t i = 0; i < count; ++i)
        piece[i] = tap < taps ? weights[(first + i) * taps + tap] : 0;
      gemm.store(piece, count, gemm.element.at(packed, tap * channels + first));
    }
  }
}

size_t winograd_packed_bytes(const GemmDriver& gemm, const ConvGeometry& g, int tile) {
  const auto side = static_cast<size_t>(tile) + 2;
  return float_bytes(gemm.packed_floats(static_cast<size_t>(g.output_channels),
                                        static_cast<size_t>(g.depth.kernel * g.input_channels)),
                     side * side, gemm.type);
}

namespace {

// Of one chunk of weights, with room for a last pair of bfloat16.
size_t chunk_floats(const ConvGeometry& g) {
  return static_cast<size_t>(WinogradKernels::kChunk * (g.taps() * g.input_channels + 9));
}

}  // namespace

size_t winograd_packing_bytes(const ConvGeometry& g, const ThreadPool& pool) {
  // In 3-D, a chunk is reordered first.
  return float_bytes(chunk_floats(g),
                     static_cast<size_t>(pool.threads()) * (g.depth.kernel == 1 ? 1 : 2));
}

// A chunk of output channels is laid out as a convolution of its own would be.
void pack_winograd(const GemmDriver& gemm, const WinogradPacking& winograd, const ConvGeometry& g,
                   int tile, const float* weights, void* packed, float* scratch,
                   const ThreadPool& pool) {
  constexpr int64_t kChunk = WinogradKernels::kChunk;
  const auto chunks = static_cast<size_t>((g.output_channels + kChunk - 1) / kChunk);
  const int64_t planes = g.depth.kernel, inputs = g.input_channels;
  const size_t each = chunk_floats(g);
  const auto pack_chunk = [&](size_t chunk, float* own) {
    ConvGeometry before = g, part = g;
    before.output_channels = static_cast<int64_t>(chunk) * kChunk;
    part.output_channels = std::min(kChunk, g.output_channels - before.output_channels);
    const float* from = weights + before.output_channels * g.taps() * inputs;
    if (planes != 1) {
      for (int64_t row = 0; row < part.output_channels * planes * 9; ++row) {
        const int64_t output = row / 9 / planes, plane = row / 9 % planes;
        std::copy_n(from + row * inputs, inputs,
                    own + each + ((output * 9 + row % 9) * planes + plane) * inputs);
      }
      from = own + each;
    }
    winograd.pack(gemm, tile, static_cast<size_t>(part.output_channels),
                  static_cast<size_t>(planes * inputs), from, own,
                  static_cast<std::byte*>(packed) + winograd_packed_bytes(gemm, before, tile));
  };
  pack_in_ranges(pool, chunks, winograd_packed_bytes(gemm, g, tile),
                 [&](size_t begin, size_t end, size_t thread) {
                   for (size_t chunk = begin; chunk < end; ++chunk)
                     pack_chunk(chunk, scratch + thread * each * (planes == 1 ? 1 : 2));
                 });
}

Buffer pack_winograd_1d(const GemmDriver& gemm, const Winograd1dKernels& winograd,
                        const Winograd1d& w, const float* weights, const ThreadPool& pool) {
  constexpr size_t kPoints = Winograd1d::kPoints;
  const auto n = static_cast<size_t>(w.outputs), k = static_cast<size_t>(w.segments * w.inputs);
  const size_t count = static_cast<size_t>(w.groups) * kPoints, floats = gemm.packed_floats(n, k);
  Buffer packed(float_bytes(floats, count));
  const Buffer scratch(float_bytes(n * k, static_cast<size_t>(pool.threads())));
  pack_in_ranges(pool, count, packed.size(), [&](size_t begin, size_t end, size_t thread) {
    float* const matrix = scratch.as<float>() + thread * n * k;
    for (size_t index = begin; index < end; ++index) {
      winograd.transform_weights(w, index % kPoints,
                                 weights + index / kPoints * n * w.axis.kernel * w.inputs, matrix);
      gemm.pack(n, k, matrix, 1, static_cast<ptrdiff_t>(k), packed.as<float>() + index * floats, 0,
                SIZE_MAX);
    }
  });
  return packed;
}

Buffer phase_weights(const GemmDriver& gemm, const ConvGeometry& g, int64_t phase,
                     const float* weights) {
  const Shape extents{phase_axis(g.height).kernel, phase_axis(g.width).kernel, g.width.stride};
  const auto inputs = static_cast<size_t>(g.input_channels);
  const auto outputs = static_cast<size_t>(g.output_channels);
  const auto k = static_cast<size_t>(extents.product(0, 2)) * inputs;
  Buffer matrix = Buffer::zeroed(float_bytes(k, static_cast<size_t>(g.width.stride) * outputs));
  Shape at = Shape::filled(3, 0);
  for (int64_t left = extents.elements(); left != 0; --left, advance(at, extents)) {
    const int64_t kh = (extents[0] - 1 - at[0]) * g.height.stride + phase;
    const int64_t kw = (extents[1] - 1 - at[1]) * g.width.stride + at[2];
    if (kh >= g.height.kernel || kw >= g.width.kernel) continue;
    gemm.copies.transpose(
        inputs, outputs, weights + (kh * g.width.kernel + kw) * outputs,
        static_cast<ptrdiff_t>(g.taps() * g.output_channels),
        matrix.as<float>() + at[2] * outputs * k + (at[0] * extents[1] + at[1]) * inputs,
        static_cast<ptrdiff_t>(k));
  }
  return matrix;
}

Buffer pack_phases(const GemmDriver& gemm, const ConvGeometry& g, const float* weights,
                   const ThreadPool& pool) {
  const auto n = static_cast<size_t>(g.width.stride * g.output_channels);
  const auto k = static_cast<size_t>(phase_axis(g.height).kernel * phase_axis(g.width).kernel *
                                     g.input_channels);
  const size_t floats = gemm.packed_floats(n, k);
  Buffer packed(float_bytes(floats, static_cast<size_t>(g.height.stride), gemm.type));
  for (int64_t phase = 0; phase < g.height.stride; ++phase) {
    const Buffer matrix = phase_weights(gemm, g, phase, weights);
    pack_into(gemm, {matrix.as<float>(), 1, n, k, 1, static_cast<ptrdiff_t>(k)},
              gemm.element.at(packed.data(), phase * floats), pool);
  }
  return packed;
}

Buffer pack_gates(const GateWeights& weights, size_t lanes, const ThreadPool& pool) {
  const GateWeights& w = weights;
  const size_t blocks = (w.hidden + lanes - 1) / lanes, width = w.gates * lanes;
  Buffer packed = Buffer::zeroed(float_bytes(w.directions * blocks * width, w.depth + 1));
  pack_in_ranges(pool, w.directions * blocks, packed.size(), [&](size_t begin, size_t end, size_t) {
    for (size_t column = begin * width; column < end * width; ++column) {
      const size_t block = column / width, direction = block / blocks;
      const size_t unit = block % blocks * lanes + column % lanes;
      if (unit >= w.hidden) continue;
      const size_t row = (direction * w.gates + column % width / lanes) * w.hidden + unit;
      float* to = packed.as<float>() + block * (w.depth + 1) * width + column % width;
      if (w.bias != nullptr) *to = w.bias[row + direction * w.gates * w.hidden];
      for (size_t k = 0; k < w.depth; ++k) to[(k + 1) * width] = w.data[row * w.depth + k];
    }
  });
  return packed;
}

Buffer pack_gates_for_product(const GemmDriver& gemm, const GateWeights& weights,
                              const ThreadPool& pool) {
  const GateWeights& w = weights;
  const size_t lanes = gemm.lanes, n = align_up(w.hidden, lanes) * w.gates;
  const size_t floats = n + gemm.packed_floats(n, w.depth);
  Buffer packed = Buffer::zeroed(float_bytes(floats, w.directions));
  const Buffer columns = Buffer::zeroed(float_bytes(n, w.depth));
  for (size_t direction = 0; direction < w.directions; ++direction) {
    float* const to = packed.as<float>() + direction * floats;
    for (size_t row = 0; row < w.gates * w.hidden; ++row) {
      const size_t unit = row % w.hidden,
                   column = (unit / lanes * w.gates + row / w.hidden) * lanes + unit % lanes;
      if (w.bias != nullptr) to[column] = w.bias[2 * direction * w.gates * w.hidden + row];
      std::copy_n(w.data + (direction * w.gates * w.hidden + row) * w.depth, w.depth,
                  columns.as<float>() + column * w.depth);
    }
    pack_into(gemm, {columns.as<float>(), 1, n, w.depth, 1, static_cast<ptrdiff_t>(w.depth)},
              to + n, pool);
  }
  return packed;
}

}  // namespace skiff
