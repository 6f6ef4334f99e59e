#include "kernels/peak.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

double multiply_add(size_t rounds, float* sink) {
  // Enough independent sums to hide the latency, and few enough to stay in 16 registers.
  constexpr size_t kSums = 12;
  const Vec factor = splat(*sink + 0.5F);
  Vec sums[kSums];
  SKIFF_UNROLL
  for (size_t index = 0; index < kSums; ++index) sums[index] = splat(static_cast<float>(index));
  for (size_t round = 0; round < rounds; ++round) {
    SKIFF_UNROLL
    for (Vec& sum : sums) sum = fma(sum, factor, factor);
  }
  // Taking each sum apart on its own makes GCC keep them all on the stack.
  Vec total = splat(0);
  SKIFF_UNROLL
  for (const Vec sum : sums) total += sum;
  *sink += sum_lanes(total);
  return static_cast<double>(rounds) * kSums * kLanes;
}

constexpr PeakKernels kPeak{&multiply_add};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(PeakKernels, kPeak)
