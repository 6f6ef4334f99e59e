// The primitives of simd/vector.h for eight lanes of float16, on aarch64.
#pragma once

#include <arm_neon.h>

#include "kernels/simd/quad.h"

namespace skiff::SKIFF_ISA {

inline constexpr size_t kLanes = 8;
inline constexpr size_t kRegisters = 32;
using Vec = float16x8_t;
using IntVec = int16_t __attribute__((vector_size(16)));

SKIFF_INLINE Vec splat(float value) { return vdupq_n_f16(static_cast<float16_t>(value)); }
SKIFF_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f16(c, a, b); }
SKIFF_INLINE Vec at_least(Vec x, Vec low) { return vmaxq_f16(x, low); }
SKIFF_INLINE Vec at_most(Vec x, Vec high) { return vminq_f16(x, high); }

}  // namespace skiff::SKIFF_ISA
