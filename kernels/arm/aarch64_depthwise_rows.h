// The inner loops of simd/integer_depthwise.cpp on aarch64, for eight channels at once.
#pragma once

#include "kernels/simd/integer_store.h"

namespace skiff::SKIFF_ISA {

// One column of kTaps rows, as that file stages it. A tap that is not there has weights of 0.
template <bool kPairs, size_t kTaps>
SKIFF_INLINE void interleave_eight(const uint8_t* const (&rows)[kTaps], Words flip, Words* to) {
  uint8x16_t x[4];
  unrolled<4>(SKIFF_AT(tap) {
    x[tap] = tap < kTaps ? vcombine_u8(vld1_u8(rows[tap % kTaps]), vdup_n_u8(0)) : x[0];
  });
  if constexpr (kPairs) {
    unrolled<(kTaps + 1) / 2>(SKIFF_AT(pair) {
      const uint8x16_t both =
          vreinterpretq_u8_u32(vzip1q_u32(vreinterpretq_u32_u8(x[2 * pair]),
                                          vreinterpretq_u32_u8(x[2 * pair + 1]))) ^
          vdupq_n_u8(static_cast<uint8_t>(flip[0]));
      to[2 * pair] = words(vmovl_u8(vget_low_u8(both)));
      to[2 * pair + 1] = words(vmovl_high_u8(both));
    });
  } else {
    const auto upper =
        vreinterpretq_u16_u8(vzip1q_u8(x[0], x[1]) ^ __builtin_bit_cast(uint8x16_t, flip));
    const auto lower =
        kTaps > 2
            ? vreinterpretq_u16_u8(vzip1q_u8(x[2], x[3]) ^ __builtin_bit_cast(uint8x16_t, flip))
            : upper;
    to[0] = words(vzip1q_u16(upper, lower));
    to[1] = words(vzip2q_u16(upper, lower));
  }
}

// One row of at least four outputs, of a window five wide. Neighbours share what they load, and the
// last tile overlaps the one before. `staged` is [columns][groups][2], and so is `weights`.
template <bool kPairs, int kStride>
[[gnu::noinline]] void convolve_five_wide(const Words* staged, const Words* weights, size_t groups,
                                          const uint32_t* starts, const Requantization& how,
                                          size_t width, uint8_t* y, size_t y_stride) {
  constexpr int kTaps = 5, kPixels = 4;
  const Requantizer requantizer(how);
  const size_t step = 2 * groups;
  const Words first[] = {load_as<Words>(starts) + Requantizer::bias_of(how),
                         load_as<Words>(starts + kLanes) + Requantizer::bias_of(how)};
  for (size_t next = 0; next < width; next += kPixels) {
    const size_t pixel = smaller(next, width - kPixels);
    Words sums[kPixels][2];
    unrolled<2 * kPixels>(SKIFF_AT(i) { sums[i / 2][i % 2] = first[i % 2]; });
    for (size_t group = 0; group < step; group += 2) {
      Words taps[kTaps][2];
      unrolled<2 * kTaps>(
          SKIFF_AT(i) { taps[i / 2][i % 2] = weights[i / 2 * step + group + i % 2]; });
      const Words* from = staged + pixel * kStride * step + group;
      unrolled<(kPixels - 1) * kStride + kTaps>(SKIFF_AT(column) {
        constexpr int kColumn = column;
        const Words x[] = {from[0], from[1]};
        from += step;
        unrolled<2 * kPixels>(SKIFF_AT(i) {
          constexpr int kTap = kColumn - i / 2 * kStride;
          if constexpr (kTap >= 0 && kTap < kTaps) {
            Words& sum = sums[i / 2][i % 2];
            if constexpr (kPairs) sum = dot_pairs(sum, x[i % 2], taps[kTap][i % 2]);
            if constexpr (!kPairs) sum = dot_quads(sum, x[i % 2], taps[kTap][i % 2]);
          }
        });
      });
    }
    requantizer.store(sums, y + pixel * y_stride, y_stride);
  }
}

}  // namespace skiff::SKIFF_ISA
