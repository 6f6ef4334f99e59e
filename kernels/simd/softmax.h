#pragma once

#include "kernels/simd/math.h"

#define SKIFF_LAMBDA __attribute__((always_inline))

namespace skiff::SKIFF_ISA {

inline constexpr float kMinusInfinity = -__builtin_inff();

// Calls visit(at, count) for each vector of a row. The count is a constant in all but the last.
template <class Visitor>
SKIFF_INLINE void for_each_vector(size_t length, const Visitor& visit) {
  size_t at = 0;
  for (; at + kLanes <= length; at += kLanes) visit(at, kLanes);
  if (at < length) visit(at, length - at);
}

SKIFF_INLINE Vec first_or(Vec x, size_t count, float rest) {
  return count == kLanes ? x : keep_first(x, count, splat(rest));
}

// Ignores NaNs.
SKIFF_INLINE float row_maximum(const float* x, size_t length) {
  Vec peak = splat(kMinusInfinity);
  Vec other = peak;
  size_t at = 0;
  for (; at + 2 * kLanes <= length; at += 2 * kLanes) {
    peak = at_least(peak, load(x + at));
    other = at_least(other, load(x + at + kLanes));
  }
  for (; at < length; at += kLanes) {
    const size_t count = smaller(length - at, kLanes);
    peak = at_least(peak, first_or(load_first(x + at, count), count, kMinusInfinity));
  }
  return max_lanes(at_least(peak, other));
}

// Returns the sum of e^(x - peak), and stores the terms unless `y` is null.
SKIFF_INLINE float exponentiate_row(const float* x, float* y, size_t length, float peak) {
  constexpr size_t kBlock = 512;  // a long sum of floats would drift
  double total = 0;
  for (size_t first = 0; first < length; first += kBlock) {
    Vec sum{};
    for_each_vector(smaller(length - first, kBlock), [&](size_t at, size_t count) SKIFF_LAMBDA {
      const Vec term =
          exp_below_88(first_or(load_first(x + first + at, count) - peak, count, kMinusInfinity));
      if (y != nullptr) store_first(y + first + at, term, count);
      sum += term;
    });
    total += sum_lanes(sum);
  }
  return static_cast<float>(total);
}

}  // namespace skiff::SKIFF_ISA
