// The primitives of simd/integer_vector.h for any CPU.
#pragma once

namespace skiff::SKIFF_ISA {

inline constexpr bool kPlanarPairs = false;

SKIFF_INLINE Words widen_bytes(const uint8_t* from, size_t count = kLanes) {
  const auto at = [&](size_t lane) { return lane < count ? uint32_t{from[lane]} : 0; };
  return Words{at(0), at(1), at(2), at(3)};
}

SKIFF_INLINE Words widen_to_halves(const uint8_t* from) {
  using Narrow = uint8_t __attribute__((vector_size(8)));
  return words(__builtin_convertvector(load_as<Narrow>(from), HalfVec));
}

SKIFF_INLINE Words widen_to_halves(const int8_t* from) {
  using Narrow = int8_t __attribute__((vector_size(8)));
  return words(__builtin_convertvector(load_as<Narrow>(from), HalfVec));
}

SKIFF_INLINE Words pairs_of(const uint8_t* first, const uint8_t* second, size_t count) {
  return widen_bytes(first, count) | widen_bytes(second, count) << 16;
}

SKIFF_INLINE Words singles_of(const uint8_t* first, size_t count) {
  return widen_bytes(first, count);
}

SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
#ifdef __SSE2__
  using Shorts = short __attribute__((vector_size(16)));
  return sum + words(__builtin_ia32_pmaddwd128(__builtin_bit_cast(Shorts, a),
                                               __builtin_bit_cast(Shorts, b)));
#else
  const auto upper = [](Words x) { return words(integers(x) >> 16); };
  return sum + upper(a) * upper(b) + upper(a << 16) * upper(b << 16);
#endif
}

SKIFF_INLINE Words sum_bytes(Words sum, Words x) {
  return sum + (x & 255) + (x >> 8 & 255) + (x >> 16 & 255) + (x >> 24);
}

SKIFF_INLINE IntVec nearest(Vec x) {
  return bits_of(at_least(x, splat(-0x1p22F)) + 0x1.8p23F) - bits_of(splat(0x1.8p23F));
}

SKIFF_INLINE ByteVec narrow(const IntVec (&x)[4], HalfVec zero) {
  ByteVec result{};
  for (size_t part = 0; part < 4; ++part) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      result[part * kLanes + lane] =
          static_cast<uint8_t>(smaller(larger(x[part][lane] + zero[0], 0), 255));
    }
  }
  return result;
}

SKIFF_INLINE ByteVec look_up(const uint8_t* table, ByteVec x) {
  for (size_t lane = 0; lane < sizeof x; ++lane) x[lane] = table[x[lane]];
  return x;
}

}  // namespace skiff::SKIFF_ISA
