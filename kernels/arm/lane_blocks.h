// Products of block-quantized operands with sdot. A nibble is moved to the top of its byte, which
// keeps its sign and makes it 16 times as large.
#pragma once

#include "kernels/simd/tiles/block_strip.h"

namespace skiff::SKIFF_ISA {

struct LaneBlocks : RowByRow<LaneBlocks> {
  static constexpr size_t kRows = 2, kVectors = 2;
  static constexpr float kUnit = 0x1p-4F;

  SKIFF_INLINE static constexpr size_t planes(size_t /*bits*/) { return 1; }
  SKIFF_INLINE static constexpr size_t start(size_t /*bits*/, size_t /*plane*/) { return 0; }

  template <size_t kBits>
  SKIFF_INLINE static void unpack(size_t /*plane*/, const std::byte* from, Words& even,
                                  Words& odd) {
    if constexpr (kBits == 4) {
      const auto both = load_as<ByteVec>(from);
      even = words(both << 4);
      odd = words(both & 0xf0);
    } else {
      even = load_as<Words>(from);
      odd = load_as<Words>(from + kEncodedVectors * sizeof(Words));
    }
  }

  SKIFF_INLINE static Words sum(const BlockWeights& weights, const ActivationBlock& a,
                                size_t /*start*/) {
    const int8x16_t halves[] = {vld1q_s8(a.values), vld1q_s8(a.values + 16)};
    int32x4_t sum = vdupq_n_s32(0);
    unrolled<kQuads>(SKIFF_AT(i) {
      sum = vdotq_laneq_s32(sum, __builtin_bit_cast(int8x16_t, weights[i]), halves[i / 4], i % 4);
    });
    return words(sum);
  }
};

}  // namespace skiff::SKIFF_ISA
