// float32 kernels for sliding windows, each on a part of one image and on one thread.
#pragma once

#include "kernels/float_elementwise.h"
#include "kernels/rows.h"
#include "kernels/window.h"

namespace skiff {

// Output rows [first, last) of a 2-D operator. `output` and `residual` point at row `first`.
struct Band {
  Rows input;
  int64_t first = 0, last = 0;
  float* output = nullptr;
  const float* weights = nullptr;   // packed
  const float* bias = nullptr;      // or null
  const float* residual = nullptr;  // or null
  Activation activation;
  void* scratch = nullptr;
};

// The patches under `count` output pixels, from `first` on.
struct PatchRange {
  int64_t first = 0, count = 0;
  float* patches = nullptr;
};

struct ConvKernels {
  // Writes [count][taps][group_inputs]. In 3-D, `input` has the rows of all planes in turn.
  void (*gather_patches)(const ConvGeometry&, const Rows& input, int64_t group, const PatchRange&);
  // From a channels-first 2-D image, writes [taps][channels] rows of `count` pixels, `pitch` apart.
  void (*gather_planar_patches)(const ConvGeometry&, const float* image, const PatchRange&,
                                size_t pitch);
  // Weights are [taps + 1][channels], and the last row is zeros.
  void (*depthwise)(const ConvGeometry&, const Band&);
  size_t (*depthwise_scratch_bytes)(const ConvGeometry&);
  // Max and average, not adaptive.
  void (*pool)(const PoolGeometry&, const Band&);
};

// 3x3 convolution of stride 1 by Winograd's F(tile x tile, 3 x 3), for a tile of 2, 4 or 6. Output
// channels are computed in chunks, which threads can share out.
struct WinogradKernels {
  static constexpr int64_t kChunk = 64;

  size_t (*packed_floats)(const ConvGeometry&, int tile);
  // `weights` is [outputs][9][inputs], and `scratch` holds 9 * kChunk * inputs floats.
  void (*pack)(const ConvGeometry&, int tile, const float* weights, float* scratch, float* packed);
  size_t (*scratch_bytes)(const ConvGeometry&, int tile, int64_t rows);
  void (*run)(const ConvGeometry&, int tile, const Band&, int64_t first_chunk, int64_t last_chunk);
};

// 1-D convolution of any kernel, stride and dilation by Winograd's F(11 - taps, taps). The kernel
// is cut into segments of `taps` taps that lie a stride apart, and their products are summed before
// the output transform. A tile is 11 - taps outputs that lie a dilation apart.
struct Winograd1d {
  static constexpr int64_t kPoints = 10;

  int64_t taps = 0;
  WindowAxis axis;
  int64_t groups = 1, inputs = 1, outputs = 1;  // channels of each group
  // A line of the output is `line_floats` long, and lacks the first `cropped_floats` of the result.
  int64_t line_floats = 0, cropped_floats = 0;

  [[gnu::always_inline]] int64_t tile() const { return kPoints + 1 - taps; }
  [[gnu::always_inline]] int64_t segments() const { return runs(axis.kernel, taps, axis.stride); }
  [[gnu::always_inline]] int64_t line_tiles() const {
    return runs(axis.output, tile(), axis.dilation);
  }
  // The K of each point's matrix product.
  [[gnu::always_inline]] int64_t depth() const { return segments() * inputs; }

  // How many runs of `length` positions, `step` apart, cover `count`; and where each starts.
  [[gnu::always_inline]] static int64_t runs(int64_t count, int64_t length, int64_t step) {
    const int64_t rest = count % (length * step);
    return count / (length * step) * step + (rest < step ? rest : step);
  }
  [[gnu::always_inline]] static int64_t run_start(int64_t run, int64_t length, int64_t step) {
    return run / step * length * step + run % step;
  }
};

struct Winograd1dKernels {
  // From one group's [outputs][kernel][inputs], writes one point's [outputs][depth].
  void (*transform_weights)(const Winograd1d&, size_t point, const float* weights, float* to);
  size_t (*scratch_bytes)(const Winograd1d&, int64_t tiles);
  // The band's rows are the lines of a batch, and [first, last) counts the tiles of all of them.
  // Its weights are a packed matrix for each group and point.
  void (*run)(const Winograd1d&, const Band&);
};

}  // namespace skiff
