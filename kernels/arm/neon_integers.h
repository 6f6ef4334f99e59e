// The primitives of simd/integer_vector.h for NEON, with and without the dot product.
#pragma once

namespace skiff::SKIFF_ISA {

inline constexpr bool kPlanarPairs = true;

SKIFF_INLINE int16x8_t halves(Words x) { return __builtin_bit_cast(int16x8_t, x); }
SKIFF_INLINE int32x4_t sums(Words x) { return __builtin_bit_cast(int32x4_t, x); }

SKIFF_INLINE uint32_t four_bytes(const uint8_t* from, size_t count) {
  return count >= kLanes ? load_as<uint32_t>(from) : static_cast<uint32_t>(few_bytes(from, count));
}

SKIFF_INLINE Words widen_bytes(const uint8_t* from, size_t count = kLanes) {
  const uint8x8_t loaded = vreinterpret_u8_u32(vdup_n_u32(four_bytes(from, count)));
  return words(vmovl_u16(vget_low_u16(vmovl_u8(loaded))));
}

SKIFF_INLINE Words widen_to_halves(const uint8_t* from) { return words(vmovl_u8(vld1_u8(from))); }
SKIFF_INLINE Words widen_to_halves(const int8_t* from) { return words(vmovl_s8(vld1_s8(from))); }

SKIFF_INLINE Words pairs_of(const uint8_t* first, const uint8_t* second, size_t count) {
  const uint32x2_t both =
      vset_lane_u32(four_bytes(second, count), vdup_n_u32(four_bytes(first, count)), 1);
  return words(vmovl_u8(vreinterpret_u8_u32(both)));
}

SKIFF_INLINE Words singles_of(const uint8_t* first, size_t count) {
  return pairs_of(first, first, count);
}

SKIFF_INLINE Words dot_pairs(Words sum, Words a, Words b) {
  const int32x4_t low = vmlal_s16(sums(sum), vget_low_s16(halves(a)), vget_low_s16(halves(b)));
  return words(vmlal_s16(low, vget_high_s16(halves(a)), vget_high_s16(halves(b))));
}

SKIFF_INLINE Words sum_bytes(Words sum, Words x) {
  return words(vpadalq_u16(__builtin_bit_cast(uint32x4_t, sum),
                           vpaddlq_u8(__builtin_bit_cast(uint8x16_t, x))));
}

#ifdef SKIFF_ISA_NEONDOT
#define SKIFF_HAS_QUADS
inline constexpr uint8_t kQuadFlip = 0x80;

SKIFF_INLINE Words dot_quads(Words sum, Words a, Words b) {
  return words(
      vdotq_s32(sums(sum), __builtin_bit_cast(int8x16_t, a), __builtin_bit_cast(int8x16_t, b)));
}
#endif

#ifdef __aarch64__
SKIFF_INLINE IntVec nearest(Vec x) { return __builtin_bit_cast(IntVec, vcvtnq_s32_f32(x)); }

SKIFF_INLINE ByteVec look_up(const uint8_t* table, ByteVec x) {
  uint8x16_t result = vdupq_n_u8(0);
  SKIFF_UNROLL
  for (size_t part = 0; part < 4; ++part, x -= 64) {
    result = vqtbx4q_u8(result, vld1q_u8_x4(table + 64 * part), __builtin_bit_cast(uint8x16_t, x));
  }
  return bytes(result);
}
#else
SKIFF_INLINE IntVec nearest(Vec x) {
  return bits_of(vaddq_f32(at_least(x, splat(-0x1p22F)), splat(0x1.8p23F))) -
         bits_of(splat(0x1.8p23F));
}

SKIFF_INLINE ByteVec look_up(const uint8_t* table, ByteVec x) {
  for (size_t lane = 0; lane < sizeof x; ++lane) x[lane] = table[x[lane]];
  return x;
}
#endif

SKIFF_INLINE ByteVec narrow(const IntVec (&x)[4], HalfVec zero) {
  const auto half = [&](IntVec a, IntVec b) {
    const int16x8_t both = vcombine_s16(vqmovn_s32(sums(words(a))), vqmovn_s32(sums(words(b))));
    return vqmovun_s16(vqaddq_s16(both, halves(words(zero))));
  };
  return bytes(vcombine_u8(half(x[0], x[1]), half(x[2], x[3])));
}

}  // namespace skiff::SKIFF_ISA
