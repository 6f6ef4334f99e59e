// float32 kernels for sliding windows, each on a part of one image and on one thread.
#pragma once

#include "kernels/float_elementwise.h"
#include "kernels/rows.h"
#include "kernels/window.h"

namespace skiff {

// Output rows [first, last), which in 3-D count the rows of all planes in turn. `output` and
// `residual` point at row `first`.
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
  int64_t depthwise_rows;  // that a 3x3 window computes at once
};

// 3x3 convolution of stride 1 by Winograd's F(tile x tile, 3 x 3), for a tile of 2, 4 or 6. The
// pixels of a tile lie a dilation apart. In 3-D, the taps along the depth count as further input
// channels. Output channels are computed in chunks, which threads can share out.
struct WinogradKernels {
  static constexpr int64_t kChunk = 64;

  size_t (*packed_floats)(const ConvGeometry&, int tile);
  // `weights` is [outputs][9][depth taps][inputs], and `scratch` holds a whole chunk of them.
  void (*pack)(const ConvGeometry&, int tile, const float* weights, float* scratch, float* packed);
  size_t (*scratch_bytes)(const ConvGeometry&, int tile, int64_t rows);
  void (*run)(const ConvGeometry&, int tile, const Band&, int64_t first_chunk, int64_t last_chunk);
};

}  // namespace skiff
