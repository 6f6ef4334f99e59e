// The primitives of vector.h for the compiler's baseline: SSE2 on x86-64, scalar code elsewhere.
#pragma once

#include "kernels/simd/quad.h"

namespace skiff::SKIFF_ISA {

inline constexpr size_t kLanes = 4;
inline constexpr size_t kRegisters = 16;
using Vec = Quad;
using IntVec = int32_t __attribute__((vector_size(16)));

SKIFF_INLINE Vec splat(float value) { return Vec{value, value, value, value}; }
SKIFF_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
SKIFF_INLINE Vec at_least(Vec x, Vec low) { return low > x ? low : x; }
SKIFF_INLINE Vec at_most(Vec x, Vec high) { return high < x ? high : x; }
SKIFF_INLINE Vec load_first(const float* from, size_t count) { return load_quad(from, count); }
SKIFF_INLINE void store_first(float* to, Vec x, size_t count) { store_quad(to, x, count); }

SKIFF_INLINE Vec sqrt(Vec x) {
  for (size_t lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

}  // namespace skiff::SKIFF_ISA
