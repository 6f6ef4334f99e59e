// Float kernels for sliding windows, each on a part of one image and on one thread. Their elements
// are float32, or of a type of stored_types.h.
#pragma once

#include "kernels/float_elementwise.h"
#include "kernels/rows.h"
#include "kernels/window.h"

namespace skiff {

class GemmDriver;

// Output rows [first, last), which in 3-D count the rows of all planes in turn. `output` and
// `residual` point at row `first`.
template <class T>
struct BandOf {
  Rows input;
  int64_t first = 0, last = 0;
  T* output = nullptr;
  const T* weights = nullptr;   // packed
  const T* bias = nullptr;      // or null
  const T* residual = nullptr;  // or null
  Activation activation;
  void* scratch = nullptr;

  template <class Element>
  [[gnu::always_inline]] BandOf<Element> as() const {
    return {input,
            first,
            last,
            static_cast<Element*>(output),
            static_cast<const Element*>(weights),
            static_cast<const Element*>(bias),
            static_cast<const Element*>(residual),
            activation,
            scratch};
  }
};
using Band = BandOf<float>;
using AnyBand = BandOf<void>;

// The patches under `count` output pixels, from `first` on.
struct PatchRange {
  int64_t first = 0, count = 0;
  void* patches = nullptr;
};

struct ConvKernels {
  // Writes [count][taps][group_inputs]. In 3-D, `input` has the rows of all planes in turn.
  void (*gather_patches)(const ConvGeometry&, const Rows& input, int64_t group, const PatchRange&);
  // From a channels-first 2-D image, which is always float32, writes [taps][channels] rows of
  // `count` pixels, `pitch` apart.
  void (*gather_planar_patches)(const ConvGeometry&, const float* image, const PatchRange&,
                                size_t pitch);
  // Weights are [taps + 1][channels], and the last row is zeros.
  void (*depthwise)(const ConvGeometry&, const AnyBand&);
  size_t (*depthwise_scratch_bytes)(const ConvGeometry&);
  int64_t depthwise_rows;  // that a 3x3 window computes at once
};

// 3x3 convolution of stride 1 by Winograd's F(tile x tile, 3 x 3), for a tile of 2, 4 or, in
// float32, 6. The pixels of a tile lie a dilation apart. In 3-D, the taps along the depth count as
// further input channels. Output channels are computed in chunks, which threads can share out.
struct WinogradKernels {
  static constexpr int64_t kChunk = 64;

  size_t (*scratch_bytes)(const ConvGeometry&, int tile, int64_t rows);
  void (*run)(const GemmDriver&, const ConvGeometry&, int tile, const AnyBand&, int64_t first_chunk,
              int64_t last_chunk);
};

struct WinogradPacking {
  // One chunk. `weights` is [outputs][9][terms], and `scratch` holds 9 packed matrices of floats.
  void (*pack)(const GemmDriver&, int tile, size_t outputs, size_t terms, const float* weights,
               float* scratch, void* packed);
};

}  // namespace skiff
