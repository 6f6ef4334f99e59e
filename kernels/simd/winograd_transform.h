// The transforms of Winograd's F(kTile, 3) along one axis.
#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Points are ordered 0, +p0, -p0, +p1, ..., infinity.
template <size_t kTile>
struct Transform {
  static constexpr size_t kPairs = kTile / 2;
  static constexpr size_t kPoints = kTile + 2;

  // Near 1 and each other's reciprocals, which keeps the rounding error small.
  static constexpr double point(size_t pair) {
    if (kTile == 4) return pair == 0 ? 0.75 : 1.5;
    if (kTile == 8) return pair < 2 ? (pair == 0 ? 0.75 : 4.0 / 3) : (pair == 2 ? 0.5 : 2);
    return pair == 0 ? 1 : (pair == 1 ? 0.5 : 2);
  }

  // The coefficient of x^power in the product of (x - p^2) over all pairs but `skipped`.
  static constexpr float coefficient(size_t skipped, size_t power) {
    double product[kPairs + 1] = {1};
    for (size_t pair = 0; pair < kPairs; ++pair) {
      if (pair == skipped) continue;
      for (size_t i = kPairs + 1; i-- != 0;) {
        product[i] = (i != 0 ? product[i - 1] : 0) - point(pair) * point(pair) * product[i];
      }
    }
    return static_cast<float>(product[power]);
  }

  struct Constants {
    float input[kPairs + 1][kPairs + 1], output[kPairs][kTile], weight[kPoints][3];
  };
  static constexpr Constants constants() {
    Constants c{};
    for (size_t pair = 0; pair <= kPairs; ++pair) {
      for (size_t power = 0; power <= kPairs; ++power)
        c.input[pair][power] = coefficient(pair, power);
    }
    c.weight[0][0] = 1 / coefficient(kPairs, 0);
    c.weight[kPoints - 1][2] = 1;
    for (size_t pair = 0; pair < kPairs; ++pair) {
      const double p = point(pair);
      double slope = 2 * p * p;
      for (size_t other = 0; other < kPairs; ++other) {
        if (other != pair) slope *= p * p - point(other) * point(other);
      }
      double power = 1;
      for (size_t i = 0; i < larger<size_t>(kTile, 3); ++i, power *= p) {
        if (i < kTile) c.output[pair][i] = static_cast<float>(power);
        if (i >= 3) continue;
        c.weight[1 + 2 * pair][i] = static_cast<float>(power / slope);
        c.weight[2 + 2 * pair][i] = static_cast<float>((i == 1 ? -power : power) / slope);
      }
    }
    return c;
  }
  static constexpr Constants k = constants();

  // The monic polynomial that skips a pair, applied to every other element.
  SKIFF_INLINE static Vec every_other(const Vec* d, size_t skipped) {
    const size_t degree = skipped < kPairs ? kPairs - 1 : kPairs;
    Vec sum = d[2 * degree];
    SKIFF_UNROLL
    for (size_t i = 0; i < degree; ++i) sum = fma(d[2 * i], splat(k.input[skipped][i]), sum);
    return sum;
  }

  template <class Put>
  SKIFF_INLINE static void input(const Vec* d, const Put& put) {
    put(0, every_other(d, kPairs));
    SKIFF_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      const Vec odd = every_other(d + 1, pair);
      const Vec even = every_other(d + 2, pair);
      const float p = k.output[pair][1];
      put(1 + 2 * pair, p == 1 ? even + odd : fma(odd, splat(p), even));
      put(2 + 2 * pair, p == 1 ? even - odd : fma(odd, splat(-p), even));
    }
    put(kPoints - 1, every_other(d + 1, kPairs));
  }

  template <class Put>
  SKIFF_INLINE static void output(const Vec* m, const Put& put) {
    Vec halves[2][kPairs];  // sums, differences
    SKIFF_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      halves[0][pair] = m[1 + 2 * pair] + m[2 + 2 * pair];
      halves[1][pair] = m[1 + 2 * pair] - m[2 + 2 * pair];
    }
    SKIFF_UNROLL
    for (size_t i = 0; i < kTile; ++i) {
      const bool at_end = i == 0 || i == kTile - 1;
      Vec y = m[i == 0 ? 0 : kPoints - 1];
      SKIFF_UNROLL
      for (size_t pair = 0; pair < kPairs; ++pair) {
        const Vec term = halves[i % 2][pair];
        const float factor = k.output[pair][i];
        if (pair == 0 && !at_end) {
          y = term * splat(factor);
        } else {
          y = factor == 1 ? y + term : fma(term, splat(factor), y);
        }
      }
      put(i, y);
    }
  }

  SKIFF_INLINE static Vec weight(size_t at, Vec g0, Vec g1, Vec g2) {
    return fma(g0, splat(k.weight[at][0]),
               fma(g1, splat(k.weight[at][1]), g2 * splat(k.weight[at][2])));
  }
};

}  // namespace skiff::SKIFF_ISA
