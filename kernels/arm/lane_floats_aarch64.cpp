// The micro-kernels of aarch64 for float32, and in a second build for float16.
#include "kernels/arm/lane_tile.h"
#include "kernels/simd/tiles/float_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

// Terms of a sum in 32 bits of A.
constexpr int kParts = 4 / sizeof(Stored);

struct Fmla {
  template <int kLane>
  SKIFF_INLINE static void by_lane(Vec& sum, Vec b, Vec a) {
#ifdef SKIFF_ISA_NEONFP16  // the lane must be in one of the first 16 registers
    asm volatile("fmla %0.8h, %1.8h, %2.h[%3]" : "+w"(sum) : "w"(b), "x"(a), "i"(kLane));
#else
    asm volatile("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(kLane));
#endif
  }
};

constexpr int tallest(int vectors) { return vectors > 2 ? 6 : 8; }

template <Core kCore, int kRows, int kVectors>
[[gnu::noinline]] void multiply_tiles(FloatStrip& strip, size_t tiles) {
  constexpr ptrdiff_t kElement = sizeof(Stored);
  constexpr size_t kAtOnce = kParts * (kCore == Core::any ? 4 : 2);
  const size_t k = strip.k;
  const ptrdiff_t a_row = strip.a_row * kElement, a_step = strip.a_column * kElement;
  Ahead next_panel{strip.prefetch, static_cast<ptrdiff_t>(strip.prefetch_step * kAtOnce)};
  do {
    Vec sums[kRows][kVectors];
    [[maybe_unused]] alignas(sizeof(Vec)) Stored room[kRows * kVectors * kLanes];
    TileStart late{};
    if constexpr (kComputesNarrow) late = next_start<kRows, kVectors>(strip, room);
    if (kComputesNarrow || strip.start == nullptr) {
      start_rows<kCore>(strip.bias, sums);
    } else {
      start_sums(strip, sums);
    }
    LaneTile<Fmla, Vec, kRows, kVectors, kParts> tile(sums, strip.a, a_row, strip.b);
    strip.a = stored(strip.a) + kRows * strip.a_row;
    size_t rest = k;
    if (a_step == kElement) {
      if constexpr (kCore == Core::any) {
        tile.template four_steps<kRows == 6>(k / kAtOnce, next_panel);
      } else if (k >= kAtOnce) {
        tile.template two_steps<kCore, false, true>(k / kAtOnce, a_step, next_panel);
      }
      rest = k % kAtOnce;
    } else if constexpr (kRows > 4) {
      constexpr bool kIsPlain = kCore == Core::any || kComputesNarrow;
      if (a_row == kElement && k >= 2) {
        if constexpr (kIsPlain) tile.transposed_terms(k, a_step);
        if constexpr (!kIsPlain)
          tile.template two_steps<kCore, true, false>(k / 2, a_step, next_panel);
        rest = kIsPlain ? 0 : k % 2;
      }
    }
    tile.single_terms(rest, a_step);
    add_start(late, sums);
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
          .operands = kComputesNarrow ? Operands::f16 : Operands::f32,
          .needs = kFeatures,
          .core = kCore,
          .variant = variant,
          .rows = 6,
          .vectors = 4,
          .lanes = kLanes,
          .multiply_floats = multiply<kCore>,
          .multiply_one_row = multiply_one_row<4>};
}

}  // namespace

extern const MicroKernel kLaneFloatsForA55 = row_for<Core::cortex_a55>(nullptr);
#ifdef SKIFF_ISA_NEONFP16  // the A53 has no float16
extern const MicroKernel kLaneFloats = row_for<Core::any>(&kLaneFloatsForA55);
#else
extern const MicroKernel kLaneFloatsForA53 = row_for<Core::cortex_a53>(&kLaneFloatsForA55);
extern const MicroKernel kLaneFloats = row_for<Core::any>(&kLaneFloatsForA53);
#endif

}  // namespace skiff::SKIFF_ISA
