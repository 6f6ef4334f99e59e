// The members of ConvKernels, each in a file of its own.
#pragma once

#include "kernels/convolution.h"
#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {

using StoredBand = BandOf<Stored>;

void depthwise(const ConvGeometry& g, const AnyBand& given);
// The loops in assembly load whole vectors as they are stored.
#if defined(__aarch64__) && (!defined(SKIFF_STORAGE) || defined(SKIFF_ISA_NEONFP16))
#define SKIFF_SLIDES_IN_ASSEMBLY
inline constexpr int64_t kSlidingRows = 2;
#else
inline constexpr int64_t kSlidingRows = 1;
#endif

size_t depthwise_scratch_bytes(const ConvGeometry& g);

// Positions [first, last) along an axis.
struct Span {
  int64_t first, last;
};

// The i in [0, count) for which start + i * step lies in [0, extent).
SKIFF_INLINE Span inside(int64_t start, int64_t step, int64_t count, int64_t extent) {
  if (start >= 0 && start + (count - 1) * step < extent) return {0, count};
  const auto before = [&](int64_t position) {
    const int64_t distance = larger<int64_t>(position - start, 0);
    return smaller(step == 1 ? distance : (distance + step - 1) / step, count);
  };
  return {before(0), before(extent)};
}

}  // namespace skiff::SKIFF_ISA
