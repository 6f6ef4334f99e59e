// The micro-kernel for block-quantized operands with smmla, which multiplies two rows by two
// columns over a group. A single row would leave half of it idle, and goes by sdot.
#include "kernels/arm/lane_blocks.h"

namespace skiff::SKIFF_ISA {
namespace {

struct MatrixBlocks : LaneBlocks {
  // From two quads of four columns to a group of two columns, and one of the other two.
  SKIFF_INLINE static void arrange(BlockWeights& weights) {
    SKIFF_UNROLL
    for (size_t at = 0; at < kQuads; at += 2) {
      const Words even = weights[at], odd = weights[at + 1];
      weights[at] = __builtin_shufflevector(even, odd, 0, 4, 1, 5);
      weights[at + 1] = __builtin_shufflevector(even, odd, 2, 6, 3, 7);
    }
  }

  SKIFF_INLINE static void sum_tile(const BlockWeights (&weights)[kVectors],
                                    const ActivationBlock* a, size_t /*start*/,
                                    Words (&results)[kRows][kVectors]) {
    Words squares[kVectors][2];
    unrolled<2 * kVectors>(SKIFF_AT(i) { squares[i / 2][i % 2] = origin(); });
    unrolled<kQuads / 2>(SKIFF_AT(group) {
      const auto upper = load_as<Words>(a[0].values + group / 2 * 16);
      const auto lower = load_as<Words>(a[1].values + group / 2 * 16);
      const auto rows = __builtin_bit_cast(int8x16_t, in_order::halves_of<group % 2>(upper, lower));
      unrolled<2 * kVectors>(SKIFF_AT(i) {
        Words& square = squares[i / 2][i % 2];
        square = words(vmmlaq_s32(
            sums(square), rows, __builtin_bit_cast(int8x16_t, weights[i / 2][2 * group + i % 2])));
      });
    });
    SKIFF_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      results[0][v] = in_order::halves_of<0>(squares[v][0], squares[v][1]);
      results[1][v] = in_order::halves_of<1>(squares[v][0], squares[v][1]);
    }
  }
};

}  // namespace

extern const MicroKernel kMatrixBlocks = block_row<MatrixBlocks>("matrix");

}  // namespace skiff::SKIFF_ISA
