// The integer counterpart of vector.h. Each 32-bit lane of a product's operand holds a pair of
// int16 or, with a dot-product extension, a quad of bytes. The instruction set's header adds:
//
//   widen_bytes(p, n)          min(n, kLanes) unsigned bytes, one in each lane
//   widen_to_halves(p)         2 kLanes bytes as int16, in order
//   pairs_of(p, q, n)          p[i] and q[i] as the pair of lane i; singles_of leaves q undefined
//   dot_pairs(sum, a, b)       adds to each lane the products of its two pairs; dot_quads likewise
//   sum_bytes(sum, x)          adds the unsigned bytes of x to any lanes of sum
//   dot_octets(sum, a, b)      x86 only: two quads at once, summed in int16 halfway (see Octets)
//   byte_pairs(a, b)           x86 only: the int16 sums of two products of bytes; add_byte_pairs
//   nearest(x)                 ties to even below 2^22; a smaller x gives some very small number
//   nearest_float(x)           x86 only: the same as a float, in place of the one below
//   narrow(x, zero)            four vectors plus `zero`, saturated to uint8, in order
//   look_up(table, x)          in a table of 256 bytes
//
// With kPlanarPairs a vector holds the first members of all pairs and then the second ones.
// dot_quads takes signed bytes on its right, and on its left unsigned ones xor kQuadFlip.
#pragma once

#include "kernels/integer_rule.h"
#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Unsigned, so that sums may wrap on their way to a result that fits.
using Words = uint32_t __attribute__((vector_size(sizeof(Vec))));
using HalfVec = int16_t __attribute__((vector_size(sizeof(Vec))));
using ByteVec = uint8_t __attribute__((vector_size(sizeof(Vec))));

template <class V>
SKIFF_INLINE Words words(V x) {
  return __builtin_bit_cast(Words, x);
}
template <class V>
SKIFF_INLINE ByteVec bytes(V x) {
  return __builtin_bit_cast(ByteVec, x);
}
SKIFF_INLINE IntVec integers(Words x) { return __builtin_bit_cast(IntVec, x); }
SKIFF_INLINE Words splat_word(uint32_t value) { return Words{} + value; }
SKIFF_INLINE ByteVec splat_byte(int32_t value) { return ByteVec{} + static_cast<uint8_t>(value); }

// From one to seven bytes, lowest first.
SKIFF_INLINE uint64_t few_bytes(const uint8_t* from, size_t count) {
  if (count >= 4) {
    return load_as<uint32_t>(from) | uint64_t{load_as<uint32_t>(from + count - 4)}
                                         << 8 * (count - 4);
  }
  return from[0] | uint32_t{from[count / 2]} << 8 * (count / 2) |
         uint32_t{from[count - 1]} << 8 * (count - 1);
}

}  // namespace skiff::SKIFF_ISA

#if defined(SKIFF_ISA_AVX512) || defined(SKIFF_ISA_AVX512VNNI)
#include "kernels/x86/avx512_integers.h"
#elif defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVXVNNI)
#include "kernels/x86/avx2_integers.h"
#elif defined(SKIFF_ISA_NEON) || defined(SKIFF_ISA_NEONDOT) || defined(SKIFF_ISA_NEONI8MM)
#include "kernels/arm/neon_integers.h"
#else
#include "kernels/simd/portable_integers.h"
#endif

namespace skiff::SKIFF_ISA {

#ifdef SKIFF_HAS_QUADS
inline constexpr bool kHasQuads = true;
#else
inline constexpr bool kHasQuads = false;
inline constexpr uint8_t kQuadFlip = 0;
Words dot_quads(Words sum, Words a, Words b);  // named only in discarded branches
#endif

#ifdef __aarch64__
inline constexpr bool kNearestSaturates = true;
#else
inline constexpr bool kNearestSaturates = false;
#endif

#ifdef __x86_64__
inline constexpr bool kIsX86 = true;
#else
inline constexpr bool kIsX86 = false;
#endif

#ifndef SKIFF_HAS_NEAREST_FLOAT
// Ties to even, below 2^22.
SKIFF_INLINE Vec nearest_float(Vec x) {
#ifdef __aarch64__
  return vrndnq_f32(x);
#else
  return x + 0x1.8p23F - 0x1.8p23F;
#endif
}
#endif

SKIFF_INLINE constexpr size_t vectors_for(size_t count) { return (count + kLanes - 1) / kLanes; }

// A memcpy for short runs, of moves that overlap.
SKIFF_INLINE void copy_bytes(uint8_t* to, const uint8_t* from, size_t count) {
  const auto in_pieces = [&](auto piece) __attribute__((always_inline)) {
    using Piece = decltype(piece);
    const size_t last = count - sizeof piece;
    store_as(to, load_as<Piece>(from));
    if constexpr (sizeof piece == sizeof(ByteVec) || sizeof piece == sizeof(Quad)) {
      for (size_t at = sizeof piece; at < last; at += sizeof piece) {
        store_as(to + at, load_as<Piece>(from + at));
      }
    }
    store_as(to + last, load_as<Piece>(from + last));
  };
  if (count >= sizeof(ByteVec)) return in_pieces(ByteVec{});
  if (count >= 16) return in_pieces(Quad{});
  if (count >= 8) return in_pieces(uint64_t{});
  if (count >= 4) return in_pieces(uint32_t{});
  if (count >= 2) return in_pieces(uint16_t{});
  if (count == 1) *to = *from;
}

SKIFF_INLINE ByteVec load_bytes(const uint8_t* from, size_t count) {
  if (count >= sizeof(ByteVec)) return load_as<ByteVec>(from);
  uint8_t part[sizeof(ByteVec)] = {};
  copy_bytes(part, from, count);
  return load_as<ByteVec>(part);
}

SKIFF_INLINE void store_bytes(uint8_t* to, ByteVec x, size_t count) {
  if (count >= sizeof x) return store_as(to, x);
  uint8_t part[sizeof x];
  store_as(part, x);
  copy_bytes(to, part, count);
}

// ByteCoding::decode.
struct Decoder {
  // A byte in the low bits of the float 2^23 adds its value to it, so the xor that flips the byte
  // can also convert it. On armv7 the subtraction that follows would be scalar.
  static constexpr uint32_t kBase = kIsX86 ? __builtin_bit_cast(uint32_t, 0x1p23F) : 0;

  SKIFF_INLINE explicit Decoder(const ByteCoding& coding)
      : flip(splat_word(kBase + coding.flip)), zero(splat_word(kBase + coding.zero)) {}
  SKIFF_INLINE Vec operator()(Words x) const {
    if constexpr (kIsX86) return from_bits(integers(x ^ flip)) - from_bits(integers(zero));
    return to_float(integers((x ^ flip) - zero));
  }

  // Vector number `part` of four.
  SKIFF_INLINE Vec operator()(const uint8_t* four, size_t part) const {
#ifdef __aarch64__
    // The compiler shares what the parts have in common.
    const uint8x16_t x = vld1q_u8(four) ^ vdupq_n_u8(static_cast<uint8_t>(flip[0]));
    const uint8x16_t zeros = vdupq_n_u8(static_cast<uint8_t>(zero[0]));
    const int16x8_t steps = vreinterpretq_s16_u16(
        part < 2 ? vsubl_u8(vget_low_u8(x), vget_low_u8(zeros)) : vsubl_high_u8(x, zeros));
    return vcvtq_f32_s32(part % 2 == 0 ? vmovl_s16(vget_low_s16(steps)) : vmovl_high_s16(steps));
#else
    return (*this)(widen_bytes(four + part * kLanes));
#endif
  }

  Words flip, zero;
};

// ByteCoding::encode, for four vectors without a NaN.
struct Encoder {
  SKIFF_INLINE explicit Encoder(const ByteCoding& coding)
      : most(splat(static_cast<float>(coding.high - coding.zero))),
        zero(HalfVec{} + static_cast<int16_t>(coding.zero)),
        low(splat_byte(coding.low)),
        high(splat_byte(coding.high)),
        flip(splat_byte(coding.flip)) {}

  SKIFF_INLINE ByteVec operator()(const Vec (&steps)[4]) const {
    IntVec rounded[4];
    SKIFF_UNROLL
    for (size_t part = 0; part < 4; ++part)
      rounded[part] = nearest(kNearestSaturates ? steps[part] : at_most(steps[part], most));
    ByteVec result = narrow(rounded, zero);
    if (kNearestSaturates) result = result < high ? result : high;
    return (result < low ? low : result) ^ flip;
  }

  // The same without the clamps, for steps below 2^22 and a coding that has all 256 values.
  SKIFF_INLINE ByteVec saturated(const Vec (&steps)[4]) const {
    const IntVec rounded[4] = {nearest(steps[0]), nearest(steps[1]), nearest(steps[2]),
                               nearest(steps[3])};
    return narrow(rounded, zero) ^ flip;
  }

  Vec most;
  HalfVec zero;
  ByteVec low, high, flip;
};

}  // namespace skiff::SKIFF_ISA
