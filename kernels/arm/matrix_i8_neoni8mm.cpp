// The int8 micro-kernel for smmla, which multiplies two rows by two columns over eight steps of K.
// An accumulator holds those four sums, so the tile is unzipped into rows at its end.
#include "kernels/arm/aarch64_instructions.h"
#include "kernels/simd/tiles/integer_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

// These are in assembly so that they stay in order: a tile has no register to spare.
SKIFF_INLINE void multiply_blocks(Words& sums, Words rows, Words columns) {
  asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
}

// Sixteen bytes of two rows, as the first eight of both and the second eight of both.
SKIFF_INLINE void load_pair(const uint8_t* upper, const uint8_t* lower, size_t at, Words& first,
                            Words& second) {
  Words spare;
  asm volatile(
      "ldr %q1, [%3, %5]\n\tldr %q2, [%4, %5]\n\tzip1 %0.2d, %1.2d, %2.2d\n\tzip2 %1.2d, %1.2d, "
      "%2.2d"
      : "=&w"(first), "=&w"(second), "=&w"(spare)
      : "r"(upper), "r"(lower), "r"(at));
}

struct MatrixTile {
  using Short = MatrixTile;
  static constexpr bool kRequantizes = true;
  static constexpr size_t tallest(size_t vectors) { return vectors > 2 ? 6 : 8; }
  static constexpr size_t after(size_t rows) { return rows > 4 ? 4 : rows / 2; }

  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE static void sum(const IntegerStrip& strip, const Words* starts,
                               Words (&sums)[kRows][kVectors]) {
    constexpr int kPairs = (kRows + 1) / 2;
    Words blocks[kPairs][2 * kVectors];
    unrolled<2 * kVectors>(SKIFF_AT(i) {
      const Words start = in_order::halves_of<i % 2>(starts[i / 2], starts[i / 2]);
      constexpr int kAt = i;
      unrolled<kPairs>(SKIFF_AT(j) { blocks[j][kAt] = start; });
    });
    const uint8_t* rows[2 * kPairs];
    unrolled<2 * kPairs>(SKIFF_AT(r) {
      rows[r] = in_order::apart(strip.a + smaller<size_t>(r, kRows - 1) * strip.a_row);
    });
    const int8_t* b = strip.b;
    const auto multiply = [&](const Words(&a)[kPairs]) __attribute__((always_inline)) {
      unrolled<2 * kVectors>(SKIFF_AT(i) {
        Words columns;
        in_order::load_whole<i * 16>(columns, b);
        constexpr int kAt = i;
        unrolled<kPairs>(SKIFF_AT(j) { multiply_blocks(blocks[j][kAt], a[j], columns); });
      });
      b += 32 * kVectors;
    };
    size_t at = 0;
    for (const size_t end = strip.steps / 4 * 16; at != end; at += 16) {
      Words first[kPairs], second[kPairs];
      unrolled<kPairs>(
          SKIFF_AT(j) { load_pair(rows[2 * j], rows[2 * j + 1], at, first[j], second[j]); });
      multiply(first);
      multiply(second);
    }
    if (strip.steps % 4 != 0) {
      Words last[kPairs];
      unrolled<kPairs>(SKIFF_AT(j) {
        last[j] = words(vcombine_u8(vld1_u8(rows[2 * j] + at), vld1_u8(rows[2 * j + 1] + at)));
      });
      multiply(last);
    }
    unrolled<kRows * kVectors>(SKIFF_AT(i) {
      constexpr int kRow = i / kVectors, kVector = i % kVectors;
      sums[kRow][kVector] = in_order::halves_of<kRow % 2>(blocks[kRow / 2][2 * kVector],
                                                          blocks[kRow / 2][2 * kVector + 1]);
    });
  }
};

}  // namespace

extern const MicroKernel kMatrixI8{.name = "matrix",
                                   .operands = Operands::i8_i8,
                                   .needs = Isa::neoni8mm,
                                   .rows = 6,
                                   .vectors = 4,
                                   .lanes = kLanes,
                                   .group = 8,
                                   .run = 8,
                                   .multiply_integers = multiply_integers<MatrixTile>};

}  // namespace skiff::SKIFF_ISA
