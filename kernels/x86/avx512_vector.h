// The primitives of simd/vector.h for AVX-512.
#pragma once

#include <immintrin.h>

#include "kernels/simd/quad.h"

namespace skiff::SKIFF_ISA {

inline constexpr size_t kLanes = 16;
inline constexpr size_t kRegisters = 32;
using Vec = float __attribute__((vector_size(64)));
using IntVec = int32_t __attribute__((vector_size(64)));

// The zero-masking forms are used with all lanes, because GCC 12 warns about the plain ones.
inline constexpr __mmask16 kAllLanes = 0xffff;

SKIFF_INLINE __mmask16 first_lanes(size_t count) {
  return count >= kLanes ? kAllLanes : static_cast<__mmask16>((1U << count) - 1);
}

SKIFF_INLINE Vec splat(float value) { return _mm512_set1_ps(value); }
SKIFF_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
SKIFF_INLINE Vec at_least(Vec x, Vec low) { return _mm512_maskz_max_ps(kAllLanes, low, x); }
SKIFF_INLINE Vec at_most(Vec x, Vec high) { return _mm512_maskz_min_ps(kAllLanes, high, x); }
SKIFF_INLINE Vec sqrt(Vec x) { return _mm512_maskz_sqrt_ps(kAllLanes, x); }

SKIFF_INLINE Vec load_first(const float* from, size_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

SKIFF_INLINE void store_first(float* to, Vec x, size_t count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

}  // namespace skiff::SKIFF_ISA
