// Resizing of float32 or a type of stored_types.h, one axis at a time, by the tables of
// resize_axis.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

// The `taps` sources of each output position, with their weights.
struct Blend {
  const int32_t* indices;
  const float* weights;
  size_t taps;
};

struct ResizeKernels {
  // The most lanes that a vector has.
  static constexpr size_t kGroup = 16;

  // y = the sum of weights[i] * rows[i]
  void (*blend_rows)(const void* const* rows, const float* weights, size_t taps, size_t length,
                     void* y);
  // From a row of `inputs` pixels to one of `outputs`. The tables are [outputs][taps].
  void (*blend_pixels)(const void* row, size_t inputs, const Blend&, size_t outputs,
                       size_t channels, void* y);
  // The same for one channel. The tables are [groups of outputs][taps][kGroup], and the indices of
  // a tap never fall.
  void (*blend_elements)(const void* row, size_t inputs, const Blend&, size_t outputs, void* y);
};

}  // namespace skiff
