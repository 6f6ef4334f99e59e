// The primitives of simd/vector.h for AVX2 with FMA.
#pragma once

#include <immintrin.h>

#include "kernels/simd/quad.h"

namespace skiff::SKIFF_ISA {

inline constexpr size_t kLanes = 8;
inline constexpr size_t kRegisters = 16;
using Vec = float __attribute__((vector_size(32)));
using IntVec = int32_t __attribute__((vector_size(32)));

SKIFF_INLINE Vec splat(float value) { return _mm256_set1_ps(value); }
SKIFF_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
SKIFF_INLINE Vec at_least(Vec x, Vec low) { return _mm256_max_ps(low, x); }
SKIFF_INLINE Vec at_most(Vec x, Vec high) { return _mm256_min_ps(high, x); }
SKIFF_INLINE Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }

// In pieces, because masked moves are slow on AMD cores.
SKIFF_INLINE Vec load_first(const float* from, size_t count) {
  if (count >= kLanes) return _mm256_loadu_ps(from);
  const Quad high = count > 4 ? load_quad(from + 4, count - 4) : Quad{};
  return _mm256_set_m128(high, load_quad(from, count));
}

SKIFF_INLINE void store_first(float* to, Vec x, size_t count) {
  if (count >= kLanes) return _mm256_storeu_ps(to, x);
  store_quad(to, _mm256_castps256_ps128(x), count);
  if (count > 4) store_quad(to + 4, _mm256_extractf128_ps(x, 1), count - 4);
}

}  // namespace skiff::SKIFF_ISA
