// The default float micro-kernel, which broadcasts each element of A. That suits x86, where a
// broadcast is a plain load. A pair of bfloat16 has the size of a float, so the same code serves
// them with a dot product in place of the multiply-add.
#include "kernels/simd/tiles/float_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

// A tile's sums take three quarters of the registers. Of the shapes that fit, the main one loads
// least for each product, which counts where two hardware threads share a core's issue slots. A
// third vector leaves no register for a product, so it needs a fused multiply-add.
constexpr size_t kTileSums = kRegisters / 4 * 3;
constexpr size_t kPanelVectors = kRegisters == 32 ? 4 : (kLanes == 8 ? 3 : 2);
constexpr size_t kMostRows = 8;
// Steps along K in a turn of the innermost loop, which then has 48 products in the main tile.
constexpr size_t kSteps = 48 / kTileSums;

constexpr size_t rows_for(size_t vectors) { return smaller(kMostRows, kTileSums / vectors); }

// With kDense, a_column is 1, which saves an addition in each step.
template <size_t kRows, size_t kVectors, bool kDense>
void multiply_strip(FloatStrip& strip, size_t tiles) {
  const ptrdiff_t a_column = strip.a_column;
  const size_t prefetch_step = kSteps * strip.prefetch_step;
  for (size_t tile = 0; tile < tiles; ++tile) {
    Vec sums[kRows][kVectors];
    start_sums(strip, sums);
    const float* rows[kRows];
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      rows[r] = stored(strip.a);
      strip.a = rows[r] + strip.a_row;
      asm("" : "+r"(rows[r]));  // one register a row, and one offset for all
    }
    const float* b = stored(strip.b);
    ptrdiff_t offset = 0;
    const auto step = [&]() __attribute__((always_inline)) {
      Vec weights[kVectors];
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v, b += kLanes) weights[v] = load(b);
      SKIFF_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        if constexpr (kVectors == 1) {
          accumulate_once(sums[r][0], rows[r][offset], weights[0]);
        } else {
          const Vec x = splat(rows[r][offset]);
          SKIFF_UNROLL
          for (size_t v = 0; v < kVectors; ++v) accumulate(sums[r][v], x, weights[v]);
        }
      }
      offset += kDense ? 1 : a_column;
      if (!kDense) asm("" : "+r"(offset));
    };
    const char* prefetch = strip.prefetch;
    const float* const end = b + strip.k / kSteps * kSteps * kVectors * kLanes;
    while (b != end) {
      SKIFF_UNROLL
      for (size_t i = 0; i < kSteps / 2; ++i) step();
      __builtin_prefetch(prefetch, 0, 2);
      if (kVectors * kLanes > 16) __builtin_prefetch(prefetch + 64, 0, 2);
      prefetch += prefetch_step;
      SKIFF_UNROLL
      for (size_t i = 0; i < kSteps / 2; ++i) step();
      asm("" : "+r"(offset));
    }
    strip.prefetch = prefetch;
#pragma GCC unroll 1
    for (size_t rest = strip.k % kSteps; rest != 0; --rest) step();

    store_sums(strip, sums);
  }
}

template <size_t kVectors, size_t kRows = rows_for(kVectors)>
SKIFF_INLINE void multiply_tiles(size_t rows, FloatStrip& strip, size_t tiles) {
  if constexpr (kRows * kVectors == kTileSums) {
    if (rows == kRows && strip.a_column == 1)
      return multiply_strip<kRows, kVectors, true>(strip, tiles);
  }
  if (rows == kRows) return multiply_strip<kRows, kVectors, false>(strip, tiles);
  if constexpr (kRows > 1) multiply_tiles<kVectors, kRows - 1>(rows, strip, tiles);
}

// Rows are spread evenly, since a tile of one or two rows would wait for its own sums.
template <size_t kVectors = kPanelVectors>
void multiply_rows(FloatStrip& strip) {
  if constexpr (kVectors > 1) {
    if (strip.vectors != kVectors) return multiply_rows<kVectors - 1>(strip);
  }
  constexpr size_t kRows = rows_for(kVectors);
  const size_t m = strip.rows, tiles = (m + kRows - 1) / kRows;
  size_t rows = kRows;
  while (tiles * (rows - 1) >= m) --rows;
  const size_t short_tiles = tiles * rows - m;
  const size_t counts[] = {tiles - short_tiles, short_tiles};
  for (const size_t count : counts) {
    if (count != 0) multiply_tiles<kVectors>(rows, strip, count);
    --rows;
  }
}

}  // namespace

extern const MicroKernel kBroadcastFloats{.name = "broadcast",
#ifdef SKIFF_ISA_AVX512BF16
                                          .operands = Operands::bf16,
#else
                                          .operands = Operands::f32,
#endif
                                          .needs = Isa::SKIFF_ISA,
                                          .rows = rows_for(kPanelVectors),
                                          .vectors = kPanelVectors,
                                          .lanes = kLanes,
#ifdef SKIFF_ISA_AVX512BF16
                                          .group = 2,
                                          .run = 2,
#endif
                                          .multiply_floats = multiply_rows,
                                          .multiply_one_row = multiply_one_row<kPanelVectors>};

}  // namespace skiff::SKIFF_ISA
