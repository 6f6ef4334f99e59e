// The Requantizer of simd/requantize.h for aarch64.
//
// Large cores convert between integers and floats at a quarter of the rate at which they add.
// Modest sums need neither conversion: an integer below 2^22, added to the bits of 1.5 * 2^23,
// gives the bits of that float plus the integer. Adding that float to a small one rounds it to
// even, and leaves the result in the low bits. The bits are those of the long way.
#pragma once

namespace skiff::SKIFF_ISA {

inline constexpr bool kHasModestWay = true;
inline constexpr float kMagic = 0x1.8p23F;
inline constexpr uint32_t kMagicBits = __builtin_bit_cast(uint32_t, kMagic);

// It counts in int8, and leaves out each stage that the coding does not need.
class Requantizer {
 public:
  SKIFF_INLINE explicit Requantizer(const Requantization& how) : how_(how) {}

  SKIFF_INLINE static uint32_t bias_of(const Requantization& how) {
    return how.is_modest ? kMagicBits : 0;
  }

  // The rows are an even number.
  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE void store(const Words (&sums)[kRows][kVectors], uint8_t* y, size_t y_stride) const {
    constexpr size_t kCount = kRows * kVectors, kHalves = kCount / 2, kPacks = (kHalves + 1) / 2;
    const ByteCoding& coding = how_.coding;
    Vec factors[kVectors], offsets[kVectors];
    unrolled<kVectors>(SKIFF_AT(v) {
      factors[v] = load(how_.factors + v * kLanes);
      offsets[v] = load(how_.offsets + v * kLanes);
    });
    int16x8_t steps[kHalves];
    int32_t zero = coding.zero - 128;
    if (how_.is_modest) {
      // An even part of the zero point leaves ties as they are.
      const Vec rounder = from_bits(IntVec{} + static_cast<int32_t>(kMagicBits + (zero & ~1)));
      zero &= 1;
      const auto rounded = [&](Words sum, size_t v) __attribute__((always_inline)) {
        return vreinterpretq_s16_f32((from_bits(integers(sum)) - kMagic) * factors[v] + offsets[v] +
                                     rounder);
      };
      unrolled<kHalves>(SKIFF_AT(i) {
        constexpr size_t kFirst = 2 * i % kVectors, kSecond = (2 * i + 1) % kVectors;
        steps[i] = vuzp1q_s16(rounded(sums[2 * i / kVectors][kFirst], kFirst),
                              rounded(sums[(2 * i + 1) / kVectors][kSecond], kSecond));
      });
    } else {
      const auto rounded = [&](Words sum, size_t v) __attribute__((always_inline)) {
        return vcvtnq_s32_f32(to_float(integers(sum)) * factors[v] + offsets[v]);
      };
      unrolled<kHalves>(SKIFF_AT(i) {
        constexpr size_t kFirst = 2 * i % kVectors, kSecond = (2 * i + 1) % kVectors;
        steps[i] = vqmovn_high_s32(vqmovn_s32(rounded(sums[2 * i / kVectors][kFirst], kFirst)),
                                   rounded(sums[(2 * i + 1) / kVectors][kSecond], kSecond));
      });
    }
    if (zero != 0) {
      SKIFF_UNROLL
      for (int16x8_t& each : steps)
        each = vqaddq_s16(each, vdupq_n_s16(static_cast<int16_t>(zero)));
    }
    int8x16_t packs[kPacks];
    SKIFF_UNROLL
    for (size_t i = 0; i < kPacks; ++i)
      packs[i] = vqmovn_high_s16(vqmovn_s16(steps[2 * i]), steps[smaller(2 * i + 1, kHalves - 1)]);
    if (coding.high - coding.low != 255) {
      const int8x16_t low = vdupq_n_s8(static_cast<int8_t>(coding.low - 128));
      const int8x16_t high = vdupq_n_s8(static_cast<int8_t>(coding.high - 128));
      SKIFF_UNROLL
      for (int8x16_t& each : packs) each = vminq_s8(vmaxq_s8(each, low), high);
    }
    if (coding.flip == 0) {
      SKIFF_UNROLL
      for (int8x16_t& each : packs) each = veorq_s8(each, vdupq_n_s8(-128));
    }
    // As many vectors as lie next to each other in the output go in one store.
    constexpr size_t kRun = kVectors % 4 == 0 ? 4 : (kVectors % 2 == 0 ? 2 : 1);
    SKIFF_UNROLL
    for (size_t i = 0; i < kCount; i += kRun) {
      uint8_t* const to = y + i / kVectors * y_stride + i % kVectors * kLanes;
      if constexpr (kRun == 4) store_as(to, packs[i / 4]);
      if constexpr (kRun == 2)
        store_as<uint64_t>(to, vreinterpretq_u64_s8(packs[i / 4])[i % 4 / 2]);
      if constexpr (kRun == 1) store_as<uint32_t>(to, vreinterpretq_u32_s8(packs[i / 4])[i % 4]);
    }
  }

 private:
  Requantization how_;
};

}  // namespace skiff::SKIFF_ISA
