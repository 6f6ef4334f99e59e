// Elementary functions on vectors, within a few units in the last place unless a comment says
// otherwise. The polynomials are minimax fits. A NaN stays a NaN.
#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Coefficients from the highest power down.
template <class... Rest>
SKIFF_INLINE Vec polynomial(Vec x, float highest, Rest... rest) {
  Vec sum = splat(highest);
  ((sum = fma(sum, x, splat(rest))), ...);
  return sum;
}

// Adding this leaves the nearest integer n in the low bits, as n + 127.
inline constexpr float kExponentShifter = 0x1.8p23F + 127;

SKIFF_INLINE Vec power_of_two(Vec shifted) { return from_bits(bits_of(shifted) << 23); }

// e^x = scale * (1 + excess), for x in [-88, 88.3]. The scale is 0 below about -87.7.
struct ExpParts {
  Vec scale, excess;
};

SKIFF_INLINE ExpParts exp_parts(Vec x) {
  const Vec shifted = fma(x, splat(1.44269504F), splat(kExponentShifter));
  const Vec n = shifted - kExponentShifter;
  const Vec r = fma(n, splat(2.12194440e-4F), fma(n, splat(-0.693359375F), x));
  const Vec tail =
      polynomial(r, 0.0013882526F, 0.00836654141F, 0.0416672004F, 0.166665435F, 0.499999982F);
  return {power_of_two(shifted), fma(tail, r * r, r)};
}

// For x below 88.3, as after subtracting a maximum.
SKIFF_INLINE Vec exp_below_88(Vec x) {
  const ExpParts parts = exp_parts(at_least(x, splat(-88)));
  return fma(parts.scale, parts.excess, parts.scale);
}

SKIFF_INLINE Vec exp(Vec x) {
  // The top of the range is reached in two steps, so that it overflows where it should.
  const auto large = x > 88;
  const Vec y = exp_below_88(large ? at_most(x, splat(89)) - 1 : x);
  return large ? y * 2.71828183F : y;
}

// e^x - 1, for x <= 0.
SKIFF_INLINE Vec expm1_negative(Vec x) {
  const ExpParts parts = exp_parts(at_least(x, splat(-88)));
  return fma(parts.scale, parts.excess, parts.scale - 1);
}

SKIFF_INLINE Vec sigmoid(Vec x) {
  // Beyond 88.4 the scale is infinite, so that the result reaches 0 for a very negative x.
  const ExpParts parts = exp_parts(clamp(-x, splat(-88), splat(89)));
  return 1 / fma(parts.scale, parts.excess + 1, splat(1));
}

SKIFF_INLINE Vec with_sign_of(Vec magnitude, Vec x) {
  return from_bits((bits_of(magnitude) & INT32_MAX) | (bits_of(x) & INT32_MIN));
}

SKIFF_INLINE Vec tanh(Vec x) {
  const Vec e = expm1_negative(abs(x) * -2);
  return with_sign_of(e / (e + 2), x);
}

// The normal distribution's tail beyond a, for a in [0, 5.7], within 2e-7.
SKIFF_INLINE Vec normal_tail(Vec a) {
  const Vec slope = polynomial(a, 2.38614799e-05F, -0.000689340102F, 0.00782349973F, -0.0530276584F,
                               -0.459041521F, -1.15112184F);
  const Vec exponent = fma(slope, a, splat(-1));
  const Vec shifted = exponent + kExponentShifter;
  const Vec r = exponent - (shifted - kExponentShifter);
  return power_of_two(shifted) * polynomial(r, 0.00132647423F, 0.00967151798F, 0.0555073376F,
                                            0.24022242F, 0.693146978F, 1.0F);
}

// Within 3e-7, or that share of x.
SKIFF_INLINE Vec gelu(Vec x) {
  const Vec a = at_most(abs(x), splat(5.7F));
  return fma(-a, normal_tail(a), at_least(x, Vec{}));
}

SKIFF_INLINE Vec erf(Vec x) {
  const Vec near_zero = x * polynomial(x * x, 0.00415878322F, -0.0263602048F, 0.112737341F,
                                       -0.376119295F, 1.12837909F);
  const Vec far = 1 - 2 * normal_tail(at_most(abs(x) * 1.41421356F, splat(5.7F)));
  return abs(x) < 0.75F ? near_zero : with_sign_of(far, x);
}

// 2 atanh(s) = ln((1 + s) / (1 - s)), for |s| < 0.172.
SKIFF_INLINE Vec log_of_ratio(Vec s) {
  return s * polynomial(s * s, 0.29927031F, 0.399747377F, 0.666668165F, 2.0F);
}

SKIFF_INLINE Vec log(Vec x) {
  // x = m 2^n, with m between the square roots of 1/2 and 2. A denormal is scaled up first.
  const IntVec is_denormal = x < 0x1p-126F;
  const IntVec bits = bits_of(is_denormal ? x * 0x1p24F : x) & INT32_MAX;
  const IntVec n = (bits - 0x3f3504f3) >> 23;
  const Vec m = from_bits(bits - n * (1 << 23));
  const Vec y =
      fma(to_float(n - (is_denormal & 24)), splat(0.693147181F), log_of_ratio((m - 1) / (m + 1)));
  const Vec infinity = splat(__builtin_inff());
  const Vec not_positive = x == 0 ? -infinity : splat(__builtin_nanf(""));
  return x > 0 ? (x < infinity ? y : x) : not_positive;
}

// ln(1 + e^x)
SKIFF_INLINE Vec softplus(Vec x) {
  const Vec e = exp_below_88(-abs(x));
  const auto high = e > 0.41421356F;
  const Vec y = log_of_ratio((high ? e - 1 : e) / (high ? e + 3 : e + 2));
  return at_least(x, Vec{}) + (high ? y + 0.693147181F : y);
}

// Up to here, the multiple of pi below has at most 15 bits.
inline constexpr float kLargestAngle = 32768;

// sin(x + half_turns pi), where half_turns is 0 or 1/2, and |x| is at most kLargestAngle.
SKIFF_INLINE Vec sine(Vec x, float half_turns) {
  const Vec shifted = fma(x, splat(0.318309886F), splat(half_turns)) + 0x1.8p23F;
  const Vec n = shifted - 0x1.8p23F - half_turns;
  // Cody and Waite's reduction: pi in parts of 9 bits, whose products with n are exact.
  Vec r = fma(n, splat(-0x1.fbp-11F), fma(n, splat(-0x1.92p1F), x));
  r = fma(n, splat(-1.21542010e-10F), fma(n, splat(-0x1.51p-21F), r));
  const Vec y =
      r * polynomial(r * r, 2.60387108e-6F, -0.000198087814F, 0.00833305569F, -0.166666592F, 1.0F);
  return from_bits(bits_of(clamp(y, splat(-1), splat(1))) ^ (bits_of(shifted) << 31));
}

// To the nearest integer, ties to even.
SKIFF_INLINE Vec round(Vec x) {
  return abs(x) < 0x1p23F ? with_sign_of(abs(x) + 0x1p23F - 0x1p23F, x) : x;
}

}  // namespace skiff::SKIFF_ISA
