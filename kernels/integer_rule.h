// The one rounding rule of the integer kernels. A sum is exact in 32 bits. It is converted to
// float32, multiplied by a factor and added to an offset, each rounded on its own, and the result
// goes to the nearest integer, ties to even. The zero point is added last, and the result clamped.
#pragma once

#include <cstdint>

#include "kernels/element_type.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_view.h"

namespace skiff {

// How the bytes of a tensor stand for steps. Flipping the top bit turns int8 into uint8, so both
// take one path; the other members count in uint8.
struct ByteCoding {
  int32_t flip = 0;
  int32_t zero = 0;
  int32_t low = 0, high = 255;

  static ByteCoding of(DType type, int64_t zero_point);
  int32_t decode(uint8_t byte) const { return (byte ^ flip) - zero; }
  uint8_t encode(float steps) const;
};

// Zero points of either type, counted as uint8.
void read_zeros(const TensorView& zero_points, std::span<int32_t> zeros);

// Of two tensors: a * a_factor + b * b_factor, or the product a * b * a_factor, in steps of `out`.
struct BinaryRule {
  bool multiplies = false;
  ByteCoding a, b, out;
  float a_factor = 1, b_factor = 1;

  uint8_t apply(uint8_t a_byte, uint8_t b_byte) const;
};

// One output channel of a convolution: (sum + shift) * factor + offset.
struct ChannelRule {
  int32_t shift = 0;
  float factor = 1, offset = 0;

  // `unit` is the real value of 1 in the sum and `step` that of 1 in the result. As much of the
  // bias as `room` allows goes into the shift, where it cancels exactly.
  static ChannelRule of(double unit, double bias, double step, int64_t room);

  // Whether sums from `least` to `most` allow a shorter way to the same bits: the shifted sum is
  // below 2^22, and the result fits 16 bits, both with a zero point added.
  bool is_modest(int64_t least, int64_t most) const;
};

// A ratio of scales, kept small enough that no product with a sum is infinite.
float finite_factor(double ratio);

}  // namespace skiff
