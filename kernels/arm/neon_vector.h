// The primitives of simd/vector.h for NEON, on aarch64 and on armv7.
#pragma once

#include <arm_neon.h>

#include "kernels/simd/quad.h"

namespace skiff::SKIFF_ISA {

inline constexpr size_t kLanes = 4;
using Vec = Quad;
using IntVec = int32_t __attribute__((vector_size(16)));

SKIFF_INLINE Vec splat(float value) { return vdupq_n_f32(value); }
SKIFF_INLINE Vec at_least(Vec x, Vec low) { return vmaxq_f32(x, low); }
SKIFF_INLINE Vec at_most(Vec x, Vec high) { return vminq_f32(x, high); }
SKIFF_INLINE Vec load_first(const float* from, size_t count) { return load_quad(from, count); }
SKIFF_INLINE void store_first(float* to, Vec x, size_t count) { store_quad(to, x, count); }

#ifdef __aarch64__
inline constexpr size_t kRegisters = 32;
SKIFF_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
SKIFF_INLINE Vec sqrt(Vec x) { return vsqrtq_f32(x); }
#else
inline constexpr size_t kRegisters = 16;
SKIFF_INLINE Vec fma(Vec a, Vec b, Vec c) { return vmlaq_f32(c, a, b); }
SKIFF_INLINE Vec sqrt(Vec x) {
  for (size_t lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}
#endif

}  // namespace skiff::SKIFF_ISA
