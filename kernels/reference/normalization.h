#pragma once

#include <cstdint>

#include "kernels/tensor_view.h"

namespace skiff {

// Statistics are taken over `axes`, and over each run of `group` neighbours along `channel_axis`.
struct Normalization {
  uint32_t axes = 0;  // a bit set, without the channel axis
  int channel_axis = 0;
  int64_t group = 1;
  bool centers = true;  // false for RMS normalization
  double epsilon = 0;
};

namespace reference {

// y = scale * normalized(x + residual) + bias. Scale and bias broadcast, and all three may be null.
void normalize(const Normalization& how, const TensorView& x, const TensorView* scale,
               const TensorView* bias, const TensorView* residual, const TensorView& y);

}  // namespace reference
}  // namespace skiff
