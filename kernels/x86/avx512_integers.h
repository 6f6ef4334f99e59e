// The primitives of simd/integer_vector.h for AVX-512, with and without VNNI.
#pragma once

namespace skiff::SKIFF_ISA {

inline constexpr bool kPlanarPairs = false;

SKIFF_INLINE __m512i native(Words x) { return __builtin_bit_cast(__m512i, x); }

SKIFF_INLINE Words widen_bytes(const uint8_t* from, size_t count = kLanes) {
  const __m128i loaded =
      count >= kLanes ? load_as<__m128i>(from) : _mm_maskz_loadu_epi8(first_lanes(count), from);
  return words(_mm512_maskz_cvtepu8_epi32(kAllLanes, loaded));
}

SKIFF_INLINE Words widen_to_halves(const uint8_t* from) {
  return words(_mm512_cvtepu8_epi16(load_as<__m256i>(from)));
}

SKIFF_INLINE Words widen_to_halves(const int8_t* from) {
  return words(_mm512_cvtepi8_epi16(load_as<__m256i>(from)));
}

SKIFF_INLINE Words pairs_of(const uint8_t* first, const uint8_t* second, size_t count) {
  return widen_bytes(first, count) | widen_bytes(second, count) << 16;
}

SKIFF_INLINE Words singles_of(const uint8_t* first, size_t count) {
  return widen_bytes(first, count);
}

#ifdef SKIFF_ISA_AVX512VNNI
#define SKIFF_HAS_QUADS
inline constexpr uint8_t kQuadFlip = 0;

// GCC copies the sum to another register and back around each of these intrinsics, and so spills
// a large tile. The emulation defines them as macros.
#ifdef _mm512_dpbusd_epi32
SKIFF_INLINE Words dot_quads(Words sum, Words a, Words b) {
  return words(_mm512_dpbusd_epi32(native(sum), native(a), native(b)));
}
SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
  return sum + words(_mm512_madd_epi16(native(a), native(b)));
}
#else
SKIFF_INLINE Words dot_quads(Words sum, Words a, Words b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
#endif
#else
SKIFF_INLINE HalfVec byte_pairs(Words a, Words b) {
  return __builtin_bit_cast(HalfVec, _mm512_maddubs_epi16(native(a), native(b)));
}
SKIFF_INLINE HalfVec add_byte_pairs(HalfVec sum, Words a, Words b) {
  return sum + byte_pairs(a, b);
}

#define SKIFF_HAS_OCTETS
SKIFF_INLINE Words dot_octets(Words sum, const Words (&a)[2], const Words (&b)[2]) {
  const HalfVec pairs = add_byte_pairs(byte_pairs(a[0], b[0]), a[1], b[1]);
  return sum + words(_mm512_madd_epi16(native(words(pairs)), native(words(HalfVec{} + 1))));
}

SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
  return sum + words(_mm512_madd_epi16(native(a), native(b)));
}
#endif

SKIFF_INLINE Words sum_bytes(Words sum, Words x) {
  return sum + words(_mm512_sad_epu8(native(x), native(Words{})));
}

SKIFF_INLINE IntVec nearest(Vec x) {
  return __builtin_bit_cast(IntVec, _mm512_maskz_cvtps_epi32(kAllLanes, x));
}

#ifdef __AVX512F__  // the emulation lacks this instruction
#define SKIFF_HAS_NEAREST_FLOAT
SKIFF_INLINE Vec nearest_float(Vec x) {
  return _mm512_maskz_roundscale_ps(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
#endif

SKIFF_INLINE ByteVec narrow(const IntVec (&x)[4], HalfVec zero) {
  const auto half = [&](IntVec a, IntVec b) {
    return _mm512_adds_epi16(_mm512_packs_epi32(native(words(a)), native(words(b))),
                             native(words(zero)));
  };
  const Words mixed = words(_mm512_packus_epi16(half(x[0], x[1]), half(x[2], x[3])));
  return bytes(
      __builtin_shufflevector(mixed, mixed, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
}

SKIFF_INLINE ByteVec look_up(const uint8_t* table, ByteVec x) {
  Words result{};
  SKIFF_UNROLL
  for (size_t part = 0; part < 16; ++part, x -= 16) {
    // An index beyond this part gets its top bit set, which selects zero.
    const __m512i index = _mm512_adds_epu8(native(words(x)), native(Words{} + 0x70707070));
    const __m512i entries =
        _mm512_maskz_broadcast_i32x4(kAllLanes, load_as<__m128i>(table + 16 * part));
    result |= words(_mm512_shuffle_epi8(entries, index));
  }
  return bytes(result);
}

}  // namespace skiff::SKIFF_ISA
