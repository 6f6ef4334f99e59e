#include "kernels/winograd_1d.h"

#include <algorithm>

#include "platform/memory.h"

namespace skiff {
namespace {

constexpr size_t kPoints = Winograd1d::kPoints;
constexpr size_t kLineFloats = 16;  // of a cache line
constexpr int64_t kGemmRows = 6;    // of the tallest common tile of the matrix product

// Covers an axis with runs of `length` positions that lie `step` apart: segments or tiles.
struct Runs {
  int64_t count(int64_t extent) const {
    return extent / (length * step) * step + std::min(extent % (length * step), step);
  }
  int64_t start() const { return base + phase; }
  void advance() {
    if (++phase != step) return;
    phase = 0;
    base += length * step;
  }

  int64_t length, step, base = 0, phase = 0;
};

// The scratch: zeros for the padding, then for each point its inputs [tiles][depth], then for each
// point its products [tiles][outputs].
struct Layout {
  Layout(const GemmDriver& gemm, const Winograd1d& w, int64_t tiles)
      : depth(static_cast<size_t>(w.segments * w.inputs)),
        product_row(gemm.packed_floats(static_cast<size_t>(w.outputs), 1)),
        zeros(align_up(static_cast<size_t>(w.inputs), kLineFloats)) {
    // Each block reads all weights, so it grows with them, though it then leaves the nearer caches.
    const size_t weights = kPoints * depth * product_row;
    block = std::min<int64_t>(tiles, weights > 1 << 20 ? 96 : (weights > 1 << 17 ? 48 : 24));
    // Very wide layers get smaller blocks, so that a plane stays within a few MiB.
    block = std::min(block, static_cast<int64_t>((1 << 20) / (depth + product_row)) + 1);
    // An odd number of cache lines keeps the points out of each other's cache sets. The last vector
    // of inputs may reach past its row.
    input_plane = ((static_cast<size_t>(block) * depth / kLineFloats + 2) | 1) * kLineFloats;
    product_plane =
        ((static_cast<size_t>(block) * product_row / kLineFloats + 1) | 1) * kLineFloats;
  }

  size_t depth, product_row, zeros, input_plane, product_plane;
  int64_t block;  // the most tiles at a time
};

// Brings one of kPoints shares of `count` floats to the second-level cache. They need not exist.
void prefetch_share(const float* data, int64_t first, int64_t count, size_t share) {
  const size_t lines = data != nullptr ? static_cast<size_t>(count) / kLineFloats / kPoints + 1 : 0;
  const uintptr_t start =
      reinterpret_cast<uintptr_t>(data) + static_cast<uintptr_t>(first) * sizeof(float);
  for (size_t line = share * lines; line < (share + 1) * lines; ++line) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(start + line * kLineFloats * sizeof(float)), 0,
                       2);
    asm volatile("");  // or GCC drops the function as having no effect
  }
}

}  // namespace

Winograd1d Winograd1d::of(const ConvGeometry& g, bool transposed) {
  Winograd1d w{g.width, g.groups, g.group_inputs(), g.group_outputs(),
               g.width.output * g.output_channels};
  if (transposed) {
    w.axis = phase_axis(g.width);
    w.outputs *= g.width.stride;
    w.cropped_floats = g.width.pad_begin * g.output_channels;
  }
  for (int64_t taps = 2, tile = kPoints - 1; tile >= 3; ++taps, --tile) {
    const int64_t segments = Runs{taps, w.axis.stride}.count(w.axis.kernel);
    if (w.taps != 0 && segments * w.tile >= w.segments * tile) continue;
    w.taps = taps;
    w.segments = segments;
    w.tile = tile;
  }
  w.line_tiles = Runs{w.tile, w.axis.dilation}.count(w.axis.output);
  return w;
}

size_t winograd_1d_scratch_bytes(const GemmDriver& gemm, const Winograd1d& w, int64_t tiles) {
  const Layout layout(gemm, w, tiles);
  return (layout.zeros + kPoints * (layout.input_plane + layout.product_plane)) * sizeof(float);
}

void run_winograd_1d(const GemmDriver& gemm, const Winograd1dKernels& kernels, const Winograd1d& w,
                     const Band& band) {
  const Layout layout(gemm, w, band.last - band.first);
  auto* const zeros = static_cast<float*>(band.scratch);
  float* const transformed = zeros + layout.zeros;
  float* const products = transformed + kPoints * layout.input_plane;
  std::fill_n(zeros, layout.zeros, 0.0F);

  int64_t blocks = (band.last - band.first + layout.block - 1) / layout.block;
  for (int64_t first = band.first, count = 0; first < band.last; first += count, --blocks) {
    const int64_t share = (band.last - first + blocks - 1) / blocks;
    count = std::min(
        {(share + kGemmRows - 1) / kGemmRows * kGemmRows, layout.block, band.last - first});
    const int64_t first_line = first / w.line_tiles, index = first % w.line_tiles;
    const int64_t phase = index % w.axis.dilation;
    // Calls visit(line, first output) for each tile of the block.
    const auto for_each_tile = [&](const auto& visit) {
      Runs tiles{w.tile, w.axis.dilation, (index - phase) * w.tile, phase};
      for (int64_t i = 0, line = first_line; i < count; ++i, tiles.advance()) {
        if (tiles.start() >= w.axis.output) {
          tiles.base = tiles.phase = 0;
          ++line;
        }
        visit(line, tiles.start());
      }
    };
    const float* weights = band.weights;
    Gemm product{.m = static_cast<size_t>(count),
                 .n = layout.product_row,
                 .k = layout.depth,
                 .a_row = static_cast<ptrdiff_t>(layout.depth),
                 .c_row = static_cast<ptrdiff_t>(layout.product_row)};
    for (int64_t group = 0; group < w.groups; ++group) {
      float* to = transformed;
      for_each_tile([&](int64_t line, int64_t x) {
        const float* input = band.input.at<float>(line) + group * w.inputs;
        for (Runs taps{w.taps, w.axis.stride}; taps.start() < w.axis.kernel; taps.advance()) {
          kernels.transform_input(w, input, w.axis.source(x, taps.start()), zeros, to,
                                  layout.input_plane);
          to += w.inputs;
        }
      });
      for (size_t point = 0; point < kPoints; ++point, weights += product.n * product.k) {
        if (w.groups == 1) {
          // The transforms read in too many places at once for the hardware to foresee it. So this
          // block's residual and the next block's inputs, roughly, arrive between the products.
          const int64_t x = (index + w.axis.dilation - 1) * w.tile, pixels = count * w.tile;
          prefetch_share(band.residual,
                         first_line * w.line_floats + x * w.outputs - w.cropped_floats,
                         pixels * w.outputs, point);
          prefetch_share(band.input.at<float>(first_line),
                         w.axis.source(x + pixels, w.axis.kernel - 1) * w.inputs,
                         pixels * w.axis.stride * w.inputs, point);
        }
        product.a = transformed + point * layout.input_plane;
        product.b = weights;
        product.c = products + point * layout.product_plane;
        gemm.multiply(product);
      }
      const float* from = products;
      for_each_tile([&](int64_t line, int64_t x) {
        const int64_t offset = line * w.line_floats;
        kernels.transform_output(
            w, from, layout.product_plane,
            {band.output + offset, band.residual != nullptr ? band.residual + offset : nullptr,
             band.bias != nullptr ? band.bias + group * w.outputs : nullptr,
             (x * w.groups + group) * w.outputs - w.cropped_floats, band.activation});
        from += layout.product_row;
      });
    }
  }
}

}  // namespace skiff
