// Loads of float16.
#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

SKIFF_INLINE Vec widen_halves(const uint16_t* from) {
#if defined(SKIFF_ISA_AVX512) || defined(SKIFF_ISA_AVX512VNNI)
  return _mm512_maskz_cvtph_ps(kAllLanes, load_as<__m256i>(from));
#elif defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVXVNNI)
  return _mm256_cvtph_ps(load_as<__m128i>(from));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
  // Without a denormal float on the way, since a run flushes those.
  const IntVec half{from[0], from[1], from[2], from[3]};
  const IntVec size = half & 0x7fff;
  const IntVec normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
  const Vec value = size < 0x400 ? to_float(size) * 0x1p-24F : from_bits(normal);
  return half == size ? value : -value;
#endif
}

}  // namespace skiff::SKIFF_ISA
