// A micro-kernel that rounds every partial sum to float16, as a core with that arithmetic does. It
// is slow, and lets `verify` show on any CPU what a phone computes.
#include "kernels/micro_kernel.h"
#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kVectors = 4;

void multiply(FloatStrip& strip) {
  const size_t width = strip.vectors * kLanes;
  for (size_t row = 0; row < strip.rows; ++row) {
    Vec sums[kVectors] = {};
    for (size_t v = 0; v < strip.vectors; ++v) sums[v] = load(stored(strip.bias) + v * kLanes);
    const Stored *a = stored(strip.a), *b = stored(strip.b);
    for (size_t rest = strip.k; rest != 0; --rest, a += strip.a_column, b += width) {
      for (size_t v = 0; v < strip.vectors; ++v)
        sums[v] = widen(narrow(fma(load_one(a), load(b + v * kLanes), sums[v])));
    }
    for (size_t at = 0; at < width; at += kLanes) {
      Vec sum = sums[at / kLanes];
      if (strip.start != nullptr && at < strip.start_columns)
        sum += load_first(stored(strip.start) + at, strip.start_columns - at);
      store(stored(strip.c) + at,
            strip.clamps ? clamp(sum, splat(strip.low), splat(strip.high)) : sum);
    }
    strip.a = stored(strip.a) + strip.a_row;
    strip.c = stored(strip.c) + strip.c_row;
    if (strip.start != nullptr) strip.start = stored(strip.start) + strip.start_row;
  }
}

}  // namespace

extern const MicroKernel kRoundedSums{.name = "rounded",
                                      .operands = Operands::f16,
                                      .needs = kFeatures,
                                      .rows = 1,
                                      .vectors = kVectors,
                                      .lanes = kLanes,
                                      .multiply_floats = multiply};

}  // namespace skiff::SKIFF_ISA
