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
  Prefetcher next_panel{strip.prefetch, strip.prefetch_step * (kCore == Core::any ? 4 : 2)};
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
    if constexpr (kCore == Core::any) {
      if (a_step == kFloat) {
        tile.four_steps(
            k / 4, [&]() __attribute__((always_inline)) {
              if constexpr (kRows == 6) unrolled<2>(SKIFF_AT(i) { next_panel.part<2, i>(); });
            });
        rest = k % 4;
      } else if constexpr (kRows > 4) {
        rest = a_row == kFloat ? 0 : k;
        tile.transposed_steps(k - rest, a_step);
      }
    } else if (k >= 2) {
      // These cores wait out every miss, and follow few streams on their own.
      Prefetcher next_rows{reinterpret_cast<const char*>(strip.a), 8 * kRows};
      const auto prefetch = SKIFF_AT(part) {
        if constexpr (part < 2 && kVectors > 1) next_rows.part<1, part>();
        if constexpr (part >= 2 && kVectors > 2) next_panel.part<2, part - 2>();
      };
      if (a_step == kFloat) {
        tile.template two_steps<kCore, false>(k / 2, a_step, prefetch);
        rest = k % 2;
      } else if constexpr (kRows > 4) {
        if (a_row == kFloat) tile.template two_steps<kCore, true>(k / 2, a_step, prefetch);
        if (a_row == kFloat) rest = k % 2;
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
