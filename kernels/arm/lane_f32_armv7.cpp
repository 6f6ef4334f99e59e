// The float32 micro-kernel of armv7, which loads A as vectors and multiplies by lane.
#include "kernels/simd/tiles/float_strip.h"
#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA {
namespace {

// In assembly, since compilers turn the intrinsic into a broadcast. A lane can only come from the
// first half of the registers.
template <int kLane>
SKIFF_INLINE void by_lane(Vec& sum, Vec b, float32x2_t a) {
  asm volatile("vmla.f32 %q0, %q1, %P2[%c3]" : "+w"(sum) : "w"(b), "t"(a), "i"(kLane));
}

template <int kRows, int kVectors>
[[gnu::noinline]] void multiply_tiles(FloatStrip& strip, size_t tiles) {
  const ptrdiff_t a_column = strip.a_column;
  do {
    Vec sums[kRows][kVectors];
    start_sums(strip, sums);
    const float* rows[kRows];
    unrolled<kRows>(SKIFF_AT(r) { rows[r] = stored(strip.a) + r * strip.a_row; });
    strip.a = stored(strip.a) + kRows * strip.a_row;
    const float* b = stored(strip.b);
    float32x2_t a[kRows];
    const auto step = SKIFF_AT(lane) {
      constexpr int kLane = lane;
      Vec columns[kVectors];
      unrolled<kVectors>(SKIFF_AT(v) { columns[v] = vld1q_f32(b + v * kLanes); });
      b += kVectors * kLanes;
      unrolled<kRows * kVectors>(SKIFF_AT(i) {
        by_lane<kLane>(sums[i % kRows][i / kRows], columns[i / kRows], a[i % kRows]);
      });
    };
    size_t left = strip.k;
    for (; left >= 2 && a_column == 1; left -= 2) {
      unrolled<kRows>(SKIFF_AT(r) {
        a[r] = vld1_f32(rows[r]);
        rows[r] += 2;
      });
      unrolled<2>(step);
    }
    for (; left != 0; --left) {
      unrolled<kRows>(SKIFF_AT(r) {
        a[r] = vld1_dup_f32(rows[r]);
        rows[r] += a_column;
      });
      unrolled<1>(step);
    }
    store_sums(strip, sums);
  } while (--tiles != 0);
}

template <int kVectors = 2>
void multiply(FloatStrip& strip) {
  if constexpr (kVectors > 1) {
    if (strip.vectors != kVectors) return multiply<kVectors - 1>(strip);
  }
  if (strip.rows >= 4) multiply_tiles<4, kVectors>(strip, strip.rows / 4);
  if (strip.rows % 4 != 0) multiply_tiles<1, kVectors>(strip, strip.rows % 4);
}

}  // namespace

extern const MicroKernel kLaneF32{.name = "lane",
                                  .operands = Operands::f32,
                                  .needs = Isa::neon,
                                  .rows = 4,
                                  .vectors = 2,
                                  .lanes = kLanes,
                                  .multiply_floats = multiply,
                                  .multiply_one_row = multiply_one_row<2>};

}  // namespace skiff::SKIFF_ISA
