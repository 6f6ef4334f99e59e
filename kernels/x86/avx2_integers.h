// The primitives of simd/integer_vector.h for AVX2, with and without AVX-VNNI.
#pragma once

namespace skiff::SKIFF_ISA {

inline constexpr bool kPlanarPairs = false;

SKIFF_INLINE __m256i native(Words x) { return __builtin_bit_cast(__m256i, x); }

SKIFF_INLINE Words widen_bytes(const uint8_t* from, size_t count = kLanes) {
  if (count >= kLanes) {
    return words(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
  }
  return words(
      _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<int64_t>(few_bytes(from, count)))));
}

SKIFF_INLINE Words widen_to_halves(const uint8_t* from) {
  return words(_mm256_cvtepu8_epi16(load_as<__m128i>(from)));
}

SKIFF_INLINE Words widen_to_halves(const int8_t* from) {
  return words(_mm256_cvtepi8_epi16(load_as<__m128i>(from)));
}

SKIFF_INLINE Words pairs_of(const uint8_t* first, const uint8_t* second, size_t count) {
  if (count < kLanes) return widen_bytes(first, count) | widen_bytes(second, count) << 16;
  // Broadcasts from memory take no vector unit.
  const __m256i both = _mm256_blend_epi32(_mm256_set1_epi64x(load_as<int64_t>(first)),
                                          _mm256_set1_epi64x(load_as<int64_t>(second)), 0xcc);
  const Words order = Words{0, 1, 2, 3, 4, 5, 6, 7} * 0x10001 + 0x80088000;
  return words(_mm256_shuffle_epi8(both, native(order)));
}

SKIFF_INLINE Words singles_of(const uint8_t* first, size_t count) {
  return widen_bytes(first, count);
}

// These are in assembly, since compilers spill a tile that needs all sixteen registers.
#ifdef SKIFF_ISA_AVXVNNI
#define SKIFF_HAS_QUADS
inline constexpr uint8_t kQuadFlip = 0;

#ifdef _mm512_dpbusd_epi32  // the emulation defines it as a macro
SKIFF_INLINE Words dot_quads(Words sum, Words a, Words b) {
  const auto twice = [](Words x) {
    return __builtin_shufflevector(native(x), native(x), 0, 1, 2, 3, 0, 1, 2, 3);
  };
  const __m512i wide = _mm512_dpbusd_epi32(twice(sum), twice(a), twice(b));
  return words(__builtin_shufflevector(wide, wide, 0, 1, 2, 3));
}
SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
  return sum + words(_mm256_madd_epi16(native(a), native(b)));
}
#else
SKIFF_INLINE Words dot_quads(Words sum, Words a, Words b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
#endif
#else
SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
  Words product;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(a), "x"(b));
  return sum;
}

SKIFF_INLINE HalfVec byte_pairs(Words a, Words b) {
  return __builtin_bit_cast(HalfVec, _mm256_maddubs_epi16(native(a), native(b)));
}
SKIFF_INLINE HalfVec add_byte_pairs(HalfVec sum, Words a, Words b) {
  asm("vpmaddubsw %1, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(sum), "+x"(b) : "x"(a));
  return sum;
}

#define SKIFF_HAS_OCTETS
SKIFF_INLINE Words dot_octets(Words sum, const Words (&a)[2], const Words (&b)[2]) {
  static constexpr HalfVec kOnes = HalfVec{} + 1;
  Words first, second;
  asm("vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\tvpaddw %2, %1, %1\n\t"
      "vpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sum), "=&x"(first), "=&x"(second)
      : "x"(a[0]), "x"(a[1]), "x"(b[0]), "x"(b[1]), "m"(kOnes));
  return sum;
}
#endif

SKIFF_INLINE Words sum_bytes(Words sum, Words x) {
  return sum + words(_mm256_sad_epu8(native(x), _mm256_setzero_si256()));
}

SKIFF_INLINE IntVec nearest(Vec x) { return __builtin_bit_cast(IntVec, _mm256_cvtps_epi32(x)); }

#define SKIFF_HAS_NEAREST_FLOAT
SKIFF_INLINE Vec nearest_float(Vec x) {
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

SKIFF_INLINE ByteVec narrow(const IntVec (&x)[4], HalfVec zero) {
  const auto half = [&](IntVec a, IntVec b) {
    return _mm256_adds_epi16(_mm256_packs_epi32(native(words(a)), native(words(b))),
                             native(words(zero)));
  };
  const __m256i mixed = _mm256_packus_epi16(half(x[0], x[1]), half(x[2], x[3]));
  return bytes(_mm256_permutevar8x32_epi32(mixed, native(Words{0, 4, 1, 5, 2, 6, 3, 7})));
}

SKIFF_INLINE ByteVec look_up(const uint8_t* table, ByteVec x) {
  __m256i result = _mm256_setzero_si256();
  SKIFF_UNROLL
  for (size_t part = 0; part < 16; ++part, x -= 16) {
    // An index beyond this part gets its top bit set, which selects zero.
    const __m256i index = _mm256_adds_epu8(native(words(x)), _mm256_set1_epi8(0x70));
    const __m256i entries = _mm256_broadcastsi128_si256(load_as<__m128i>(table + 16 * part));
    result |= _mm256_shuffle_epi8(entries, index);
  }
  return bytes(result);
}

}  // namespace skiff::SKIFF_ISA
