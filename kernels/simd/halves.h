// Conversions between float32 and the two types of 16 bits. They round to the nearest.
#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using UnsignedVec = uint32_t __attribute__((vector_size(4 * kLanes)));

// GCC's own conversions between vectors of two widths take several instructions.
SKIFF_INLINE UnsignedVec zero_extend(Halves x) {
#if defined(SKIFF_ISA_AVX512) || defined(SKIFF_ISA_AVX512VNNI)
  return __builtin_bit_cast(UnsignedVec,
                            _mm512_maskz_cvtepu16_epi32(kAllLanes, __builtin_bit_cast(__m256i, x)));
#elif defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVXVNNI)
  return __builtin_bit_cast(UnsignedVec, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, x)));
#elif defined(SKIFF_ISA_PORTABLE)
  return __builtin_convertvector(x, UnsignedVec);
#else
  return vmovl_u16(x);
#endif
}

SKIFF_INLINE Vec widen_halves(Halves x) {
#if defined(SKIFF_ISA_AVX512) || defined(SKIFF_ISA_AVX512VNNI)
  return _mm512_maskz_cvtph_ps(kAllLanes, __builtin_bit_cast(__m256i, x));
#elif defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVXVNNI)
  return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, x));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(x));
#else
  // Without a denormal float on the way, since a run flushes those.
  const auto half = __builtin_bit_cast(IntVec, zero_extend(x));
  const IntVec size = half & 0x7fff;
  const IntVec normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
  const Vec value = size < 0x400 ? to_float(size) * 0x1p-24F : from_bits(normal);
  return half == size ? value : -value;
#endif
}

SKIFF_INLINE Vec widen_halves(const uint16_t* from) { return widen_halves(load_as<Halves>(from)); }

SKIFF_INLINE Halves narrow_to_halves(Vec x) {
#if defined(SKIFF_ISA_AVX512) || defined(SKIFF_ISA_AVX512VNNI)
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVXVNNI)
  return __builtin_bit_cast(Halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return __builtin_bit_cast(Halves, vcvt_f16_f32(x));
#else
  const IntVec size = bits_of(abs(x));
  // Adding a half leaves the multiples of 2^-24 in the low bits.
  const IntVec denormal = bits_of(abs(x) + 0.5F) - bits_of(splat(0.5F));
  const IntVec normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const IntVec special = ((size > 0x7f800000) & 0x200) | 0x7c00;
  const IntVec half = size < 113 << 23 ? denormal : (size < 143 << 23 ? normal : special);
  return __builtin_convertvector(half | (bits_of(x) >> 16 & 0x8000), Halves);
#endif
}

SKIFF_INLINE Vec widen_bfloats(Halves x) {
#ifdef SKIFF_ISA_AVX2  // the broadcast is a plain load, so this takes one instruction for two
  const __m256i spread = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908,
                                           -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
  const __m256i twice = _mm256_broadcastsi128_si256(__builtin_bit_cast(__m128i, x));
  return __builtin_bit_cast(Vec, _mm256_shuffle_epi8(twice, spread));
#else
  return __builtin_bit_cast(Vec, zero_extend(x) << 16);
#endif
}

SKIFF_INLINE Halves narrow_to_bfloats(Vec x) {
#ifdef SKIFF_ISA_AVX512BF16
  return __builtin_bit_cast(Halves, _mm512_cvtneps_pbh(x));
#else
  const auto bits = __builtin_bit_cast(UnsignedVec, x);
  // Rounding could carry a NaN into infinity or zero, so all its bits are set.
  const UnsignedVec rounded =
      (bits + 0x7fff + (bits >> 16 & 1)) | __builtin_bit_cast(UnsignedVec, x != x);
#ifdef SKIFF_ISA_AVX2
  const auto words = __builtin_bit_cast(__m256i, rounded >> 16);
  return __builtin_bit_cast(
      Halves, _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
#else
  return __builtin_convertvector(rounded >> 16, Halves);
#endif
#endif
}

}  // namespace skiff::SKIFF_ISA
