#include "kernels/float_packing.h"

#include <algorithm>

#include "kernels/packing.h"
#include "kernels/tensor_view.h"
#include "platform/error.h"

namespace skiff {
namespace {

void pack_into(const GemmKernels& gemm, const Matrices& b, float* packed, const ThreadPool& pool) {
  const size_t floats = gemm.packed_floats(b.n, b.k);
  const size_t panels = (b.n + gemm.panel_columns - 1) / gemm.panel_columns;
  const auto pack = [&](size_t begin, size_t end, size_t) {
    for (size_t index = begin / panels; index * panels < end; ++index) {
      const size_t first = index * panels;
      gemm.pack(b.n, b.k, b.data + index * b.n * b.k, b.row, b.column, packed + index * floats,
                std::max(begin, first) - first, end - first);
    }
  };
  pack_in_ranges(pool, b.count * panels, float_bytes(floats, b.count), pack);
}

}  // namespace

size_t float_bytes(size_t count, size_t copies) {
  return checked_size(checked_multiply(static_cast<int64_t>(count),
                                       static_cast<int64_t>(copies) * int64_t{sizeof(float)}));
}

Buffer pack_matrices(const GemmKernels& gemm, const Matrices& b, const ThreadPool& pool) {
  Buffer packed(float_bytes(gemm.packed_floats(b.n, b.k), b.count));
  pack_into(gemm, b, packed.as<float>(), pool);
  return packed;
}

Buffer pack_depthwise(const GemmKernels& gemm, const ConvGeometry& g, const float* weights) {
  const auto taps = static_cast<size_t>(g.taps()), channels = static_cast<size_t>(g.input_channels);
  Buffer packed = Buffer::zeroed(float_bytes(taps + 1, channels));
  gemm.transpose(channels, taps, weights, static_cast<ptrdiff_t>(taps), packed.as<float>(),
                 static_cast<ptrdiff_t>(channels));
  return packed;
}

// A chunk of output channels is laid out as a convolution of its own would be.
Buffer pack_winograd(const WinogradKernels& winograd, const ConvGeometry& g, int tile,
                     const float* weights, const ThreadPool& pool) {
  constexpr int64_t kChunk = WinogradKernels::kChunk;
  const auto chunks = static_cast<size_t>((g.output_channels + kChunk - 1) / kChunk);
  const auto each = static_cast<size_t>(9 * kChunk * g.input_channels);
  const Buffer scratch(float_bytes(each, static_cast<size_t>(pool.threads())));
  Buffer packed(float_bytes(winograd.packed_floats(g, tile), 1));
  pack_in_ranges(pool, chunks, packed.size(), [&](size_t begin, size_t end, size_t thread) {
    ConvGeometry before = g, part = g;
    before.output_channels = static_cast<int64_t>(begin) * kChunk;
    part.output_channels =
        std::min(static_cast<int64_t>(end) * kChunk, g.output_channels) - before.output_channels;
    winograd.pack(part, tile, weights + begin * each, scratch.as<float>() + thread * each,
                  packed.as<float>() + winograd.packed_floats(before, tile));
  });
  return packed;
}

Buffer pack_phases(const GemmKernels& gemm, const ConvGeometry& g, const float* weights,
                   const ThreadPool& pool) {
  const auto taps = [](const WindowAxis& axis) {
    return (axis.kernel + axis.stride - 1) / axis.stride;
  };
  const Shape extents{taps(g.height), taps(g.width), g.input_channels, g.width.stride};
  const auto channels = static_cast<size_t>(g.output_channels);
  const size_t n = static_cast<size_t>(g.width.stride) * channels;
  const auto k = static_cast<size_t>(extents.product(0, 3));
  const size_t floats = gemm.packed_floats(n, k);
  Buffer packed(float_bytes(floats, static_cast<size_t>(g.height.stride)));
  for (int64_t phase = 0; phase < g.height.stride; ++phase) {
    const Buffer matrix = Buffer::zeroed(float_bytes(k, n));
    Shape at = Shape::filled(4, 0);
    for (size_t index = 0; index < k * n; index += channels, advance(at, extents)) {
      const int64_t kh = (extents[0] - 1 - at[0]) * g.height.stride + phase;
      const int64_t kw = (extents[1] - 1 - at[1]) * g.width.stride + at[3];
      if (kh >= g.height.kernel || kw >= g.width.kernel) continue;
      std::copy_n(weights + ((at[2] * g.height.kernel + kh) * g.width.kernel + kw) * channels,
                  channels, matrix.as<float>() + index);
    }
    pack_into(gemm, {matrix.as<float>(), 1, n, k, static_cast<ptrdiff_t>(n), 1},
              packed.as<float>() + phase * floats, pool);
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

}  // namespace skiff
