// A Tile for simd/tiles/integer_strip.h from the loops of lane_tile.h.
#pragma once

#include "kernels/arm/lane_tile.h"
#include "kernels/simd/integer_vector.h"
#include "kernels/simd/tiles/integer_strip.h"

namespace skiff::SKIFF_ISA {

template <class Multiply, Core kCore>
struct IntegerLaneTile {
  using Short = IntegerLaneTile<Multiply, Core::any>;
  static constexpr bool kRequantizes = Multiply::kOperands == Operands::i8_i8;
  static constexpr size_t tallest(size_t vectors) { return vectors > 2 ? 6 : 8; }
  static constexpr size_t after(size_t rows) { return rows > 4 ? 4 : rows / 2; }

  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE static void sum(const IntegerStrip& strip, const Words* starts,
                               Words (&sums)[kRows][kVectors]) {
    start_rows<kCore>(starts, sums);
    const size_t steps = strip.steps;
    LaneTile<Multiply, Words, kRows, kVectors> tile(sums, strip.a,
                                                    static_cast<ptrdiff_t>(strip.a_row), strip.b);
    Ahead none;
    if constexpr (kCore == Core::any) {
      tile.template four_steps<false>(steps / 4, none);
    } else if (steps >= 2) {
      tile.template two_steps<kCore, false, false>(steps / 2, 4, none);
    }
    tile.single_terms(steps % (kCore == Core::any ? 4 : 2), 4);
  }
};

template <class Multiply, Core kCore>
constexpr MicroKernel lane_row(const MicroKernel* variant) {
  constexpr bool kOfBytes = Multiply::kOperands == Operands::i8_i8;
  return {.name = "lane",
          .operands = Multiply::kOperands,
          .needs = Isa::SKIFF_ISA,
          .core = kCore,
          .variant = variant,
          .rows = 6,
          .vectors = 4,
          .lanes = kLanes,
          .group = kOfBytes ? 4 : 2,
          .run = kOfBytes ? 4 : 1,
          .multiply_integers = multiply_integers<IntegerLaneTile<Multiply, kCore>>};
}

}  // namespace skiff::SKIFF_ISA
