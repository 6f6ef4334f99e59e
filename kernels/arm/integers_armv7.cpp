// The integer micro-kernels of armv7: those of widening_i8_aarch64.cpp and lane_i16_aarch64.cpp,
// for half as many registers.
#include "kernels/simd/tiles/integer_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

template <Operands kOperands>
struct Steps {
  using Short = Steps;
  static constexpr bool kRequantizes = kOperands == Operands::i8_i8;
  static constexpr size_t tallest(size_t /*vectors*/) { return 4; }
  static constexpr size_t after(size_t /*rows*/) { return 1; }

  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE static void sum(const IntegerStrip& strip, const Words* starts,
                               Words (&sums)[kRows][kVectors]) {
    start_columns(starts, sums);
    const uint8_t* rows[kRows];
    unrolled<kRows>(SKIFF_AT(r) { rows[r] = strip.a + r * strip.a_row; });
    const int8_t* b = strip.b;
    for (size_t left = strip.steps; left != 0; --left, b += 16 * kVectors) {
      int8x16_t columns[kVectors];
      unrolled<kVectors>(SKIFF_AT(v) { columns[v] = vld1q_s8(b + 16 * v); });
      unrolled<kRows>(SKIFF_AT(r) { add_step(rows[r], columns, sums[r]); });
    }
  }

  template <size_t kVectors>
  SKIFF_INLINE static void add_step(const uint8_t*& row, const int8x16_t (&columns)[kVectors],
                                    Words (&sums)[kVectors]) {
    if constexpr (kOperands == Operands::i8_i8) {
      int8x16_t a;  // elements 0 and 1 in its lower half, and 2 and 3 in the upper
      asm volatile("vld2.16 {%e0[], %f0[]}, [%1]!" : "=w"(a), "+r"(row));
      int16x8_t products[kVectors];
      unrolled<kVectors>(
          SKIFF_AT(v) { products[v] = vmull_s8(vget_low_s8(columns[v]), vget_low_s8(a)); });
      unrolled<kVectors>(SKIFF_AT(v) {
        products[v] = vmlal_s8(products[v], vget_high_s8(columns[v]), vget_high_s8(a));
      });
      unrolled<kVectors>(SKIFF_AT(v) {
        sums[v] = words(vpadalq_s16(vreinterpretq_s32_u32(sums[v]), products[v]));
      });
    } else {
      const int16x4_t pair = vreinterpret_s16_u32(vdup_n_u32(load_as<uint32_t>(row)));
      row += 4;
      unrolled<kVectors>(SKIFF_AT(v) {
        const int16x8_t weights = vreinterpretq_s16_s8(columns[v]);
        const int32x4_t first =
            vmlal_lane_s16(vreinterpretq_s32_u32(sums[v]), vget_low_s16(weights), pair, 0);
        sums[v] = words(vmlal_lane_s16(first, vget_high_s16(weights), pair, 1));
      });
    }
  }
};

template <Operands kOperands>
constexpr MicroKernel row_of(const char* name, uint8_t group, WeightLimit limit) {
  return {.name = name,
          .operands = kOperands,
          .needs = Isa::neon,
          .rows = 4,
          .vectors = kNarrowPanelVectors,
          .lanes = kLanes,
          .group = group,
          .run = static_cast<uint8_t>(group / 2),
          .limit = limit,
          .multiply_integers = multiply_integers<Steps<kOperands>>};
}

}  // namespace

extern const MicroKernel kWideningI8 =
    row_of<Operands::i8_i8>("widening", 4, WeightLimit::no_two_lowest);
extern const MicroKernel kLaneI16 = row_of<Operands::i16_i16>("lane", 2, WeightLimit::none);

}  // namespace skiff::SKIFF_ISA
