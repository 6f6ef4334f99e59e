// Stores of float16.
#pragma once

#include "kernels/element_type.h"
#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

SKIFF_INLINE Halves narrow_to_halves(Vec x) {
#if defined(SKIFF_ISA_AVX512)
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(SKIFF_ISA_AVX2)
  return __builtin_bit_cast(Halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return __builtin_bit_cast(Halves, vcvt_f16_f32(x));
#else
  return Halves{float_to_half(x[0]), float_to_half(x[1]), float_to_half(x[2]), float_to_half(x[3])};
#endif
}

}  // namespace skiff::SKIFF_ISA
