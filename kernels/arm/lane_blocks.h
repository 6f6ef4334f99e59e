// Products of block-quantized operands with sdot. A nibble is moved to the top of its byte, which
// keeps its sign and makes it 16 times as large.
#pragma once

#include "kernels/arm/aarch64_instructions.h"
#include "kernels/simd/tiles/block_strip.h"

namespace skiff::SKIFF_ISA {

struct LaneBlocks {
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

  // A sum starts as the bits of a float whose last place is 1, so that a subtraction converts it.
  // The Cortex-A76 does four of those in the time of one scvtf.
  static constexpr float kOrigin = 0x1.8p23F;
  SKIFF_INLINE static Words origin() { return words(splat(kOrigin)); }
  SKIFF_INLINE static Vec real(Words sum) { return from_bits(integers(sum)) - kOrigin; }

  SKIFF_INLINE static void arrange(BlockWeights& /*weights*/) {}

  // The sums take turns, since each instruction waits for the one before it on the same sum.
  SKIFF_INLINE static void sum_tile(const BlockWeights (&weights)[kVectors],
                                    const ActivationBlock* a, size_t /*start*/,
                                    Words (&sums)[kRows][kVectors]) {
    Words halves[kRows][2];
    unrolled<2 * kRows>(SKIFF_AT(i) {
      halves[i / 2][i % 2] = load_as<Words>(a[i / 2].values + i % 2 * sizeof(Words));
    });
    unrolled<kRows * kVectors>(SKIFF_AT(i) { sums[i / kVectors][i % kVectors] = origin(); });
    unrolled<kQuads * kRows * kVectors>(SKIFF_AT(i) {
      constexpr int kQuad = i / (kRows * kVectors), kRow = i / kVectors % kRows,
                    kVector = i % kVectors;
      in_order::sdot_by_lane<kQuad % 4>(sums[kRow][kVector], weights[kVector][kQuad],
                                        halves[kRow][kQuad / 4]);
    });
  }

  // These two are no lambdas, since Clang fails to capture the operands of assembly there.
  template <int kAt>
  SKIFF_INLINE static void load_pair_at(Words& first, Words& second, const std::byte* values) {
    asm volatile("ldp %q0, %q1, [%2, %3]"
                 : "=w"(first), "=w"(second)
                 : "r"(values), "i"(kAt * sizeof(Words)));
  }

  SKIFF_INLINE static void split_nibbles(Words& even, Words& odd, const Words& both) {
    asm volatile("shl %0.16b, %2.16b, #4\n\tand %1.16b, %2.16b, %3.16b"
                 : "=&w"(even), "=w"(odd)
                 : "w"(both), "w"(splat_byte(0xf0)));
  }

  // Each vector of weights is loaded a group before it is needed.
  template <size_t kBits>
  SKIFF_INLINE static void sum_row(const std::byte* values, const ActivationBlock& a,
                                   Words (&sums)[kEncodedVectors]) {
    constexpr int kWidth = kEncodedVectors, kLoads = kBits * kWidth;
    const Words halves[] = {load_as<Words>(a.values), load_as<Words>(a.values + sizeof(Words))};
    Words loaded[kLoads];
    const auto load_pair = SKIFF_AT(at) {
      if constexpr (at < kLoads) load_pair_at<at>(loaded[at], loaded[at + 1], values);
    };
    unrolled<kWidth / 2>(SKIFF_AT(i) { load_pair(std::integral_constant<int, 2 * i>()); });
    unrolled<kWidth>(SKIFF_AT(v) { sums[v] = origin(); });
    unrolled<kLoads / 2>(SKIFF_AT(pair) {
      constexpr int kAt = 2 * pair, kStep = kAt / kWidth, kVector = kAt % kWidth;
      load_pair(std::integral_constant<int, kAt + kWidth>());
      if constexpr (kBits == 8) {
        unrolled<2>(SKIFF_AT(v) {
          in_order::sdot_by_lane<kStep % 4>(sums[kVector + v], loaded[kAt + v], halves[kStep / 4]);
        });
      } else {
        Words even[2], odd[2];
        unrolled<2>(SKIFF_AT(v) { split_nibbles(even[v], odd[v], loaded[kAt + v]); });
        unrolled<4>(SKIFF_AT(i) {
          in_order::sdot_by_lane<kStep % 2 * 2 + i / 2>(
              sums[kVector + i % 2], (i < 2 ? even : odd)[i % 2], halves[kStep / 2]);
        });
      }
    });
  }
};

}  // namespace skiff::SKIFF_ISA
