// What stands in for simd/math.h where vectors hold float16.
#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Within 1e-3 of the exact value, and 0 below -10.7. Constants are set up once, outside a loop.
class Sigmoid {
 public:
  SKIFF_INLINE Vec operator()(Vec x) const {
    // e^-x = 2^n 2^r. Adding the shifter leaves n + 15 in the low bits, which is 31, and so
    // infinity, at one end of the clamp and 0 at the other.
    const Vec bounded = clamp(x, lowest_, highest_);
    const Vec shifted = fma(bounded, minus_log2_e_, shifter_);
    const Vec r = fma(bounded, minus_log2_e_, shifter_ - shifted);
    const Vec power = fma(fma(fma(r, cubic_, square_), r, linear_), r, one_);
    const Vec divisor = fma(from_bits(vshlq_n_s16(bits_of(shifted), 10)), power, one_);
    // A division would stop the vector unit for longer than a step of Newton's method.
    const Vec estimate = vrecpeq_f16(divisor);
    return estimate * vrecpsq_f16(divisor, estimate);
  }

 private:
  Vec lowest_ = splat(-11), highest_ = splat(10.25F), minus_log2_e_ = splat(-1.44269504F);
  Vec shifter_ = splat(0x1.8p10F + 15), one_ = splat(1);
  Vec cubic_ = splat(0.05583F), square_ = splat(0.24263F), linear_ = splat(0.69313F);
};

}  // namespace skiff::SKIFF_ISA
