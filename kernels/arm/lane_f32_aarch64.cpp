// The float32 micro-kernels of aarch64.
#include "kernels/arm/lane_tile.h"
#include "kernels/simd/tiles/float_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

struct Fmla {
  template <int kLane>
  SKIFF_INLINE static void by_lane(Vec& sum, Vec b, Vec a) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(kLane));
  }
};

constexpr int tallest(int vectors) { return vectors > 2 ? 6 : 8; }

template <Core kCore, int kRows, int kVectors>
[[gnu::noinline]] void multiply_tiles(FloatStrip& strip, size_t tiles) {
  constexpr ptrdiff_t kFloat = sizeof(float);
  const size_t k = strip.k;
  const ptrdiff_t a_row = strip.a_row * kFloat, a_step = strip.a_column * kFloat;
  Ahead next_panel{strip.prefetch,
                   static_cast<ptrdiff_t>(strip.prefetch_step) * (kCore == Core::any ? 4 : 2)};
  do {
    Vec sums[kRows][kVectors];
    if (strip.start == nullptr) {
      start_rows<kCore>(strip.bias, sums);
    } else {
      start_sums(strip, sums);
    }
    LaneTile<Fmla, Vec, kRows, kVectors> tile(sums, strip.a, a_row, strip.b);
    strip.a += kRows * strip.a_row;
    size_t rest = k;
    if (a_step == kFloat) {
      constexpr size_t kAtOnce = kCore == Core::any ? 4 : 2;
      if constexpr (kCore == Core::any) tile.template four_steps<kRows == 6>(k / 4, next_panel);
      if constexpr (kCore != Core::any) {
        if (k >= 2) tile.template two_steps<kCore, false, true>(k / 2, a_step, next_panel);
      }
      rest = k % kAtOnce;
    } else if constexpr (kRows > 4) {
      if (a_row == kFloat && k >= 2) {
        if constexpr (kCore == Core::any) tile.transposed_steps(k, a_step);
        if constexpr (kCore != Core::any)
          tile.template two_steps<kCore, true, false>(k / 2, a_step, next_panel);
        rest = kCore == Core::any ? 0 : k % 2;
      }
    }
    tile.single_steps(rest, a_step);
    store_sums(strip, sums);
  } while (--tiles != 0);
  strip.prefetch = next_panel.next;
}

template <Core kCore, int kVectors = 4>
void multiply(FloatStrip& strip) {
  if constexpr (kVectors > 1) {
    if (strip.vectors != kVectors) return multiply<kCore, kVectors - 1>(strip);
  }
  constexpr int kRows = tallest(kVectors);
  size_t tall = strip.rows / kRows;
  // Two rows would wait for their loads, so eight are four and four.
  if (kRows == 6 && tall != 0 && strip.rows - tall * kRows == 2) --tall;
  const size_t rest = strip.rows - tall * kRows;
  if (tall != 0) multiply_tiles<kCore, kRows, kVectors>(strip, tall);
  if (rest >= 4) multiply_tiles<kCore, 4, kVectors>(strip, rest / 4);
  if ((rest & 2) != 0) multiply_tiles<Core::any, 2, kVectors>(strip, 1);
  if ((rest & 1) != 0) multiply_tiles<Core::any, 1, kVectors>(strip, 1);
}

template <Core kCore>
constexpr MicroKernel row_for(const MicroKernel* variant) {
  return {.name = "lane",
          .operands = Operands::f32,
          .needs = Isa::neon,
          .core = kCore,
          .variant = variant,
          .rows = 6,
          .vectors = 4,
          .lanes = kLanes,
          .multiply_floats = multiply<kCore>,
          .multiply_one_row = multiply_one_row<4>};
}

}  // namespace

extern const MicroKernel kLaneF32ForA55 = row_for<Core::cortex_a55>(nullptr);
extern const MicroKernel kLaneF32ForA53 = row_for<Core::cortex_a53>(&kLaneF32ForA55);
extern const MicroKernel kLaneF32 = row_for<Core::any>(&kLaneF32ForA53);

}  // namespace skiff::SKIFF_ISA
