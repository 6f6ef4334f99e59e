#include "kernels/rotation.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

void rotate(const Rotation& rotation, const float* x, const float* cos, const float* sin,
            float* y) {
  const size_t half = rotation.half, second = rotation.second;
  size_t at = 0;
  for (; !rotation.interleaved && at + kLanes <= half; at += kLanes) {
    const Vec a = load(x + at), b = load(x + half + at);
    store(y + at, a * load(cos + at) - b * load(sin + at));
    store(y + half + at, b * load(cos + second + at) + a * load(sin + second + at));
  }
  for (; at < half; ++at) {
    const size_t i = rotation.interleaved ? 2 * at : at, j = i + (rotation.interleaved ? 1 : half);
    y[i] = x[i] * cos[at] - x[j] * sin[at];
    y[j] = x[j] * cos[second + at] + x[i] * sin[second + at];
  }
  for (at = 2 * half; at < rotation.depth; ++at) y[at] = x[at];
}

constexpr RotationKernels kKernels{rotate};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(RotationKernels, kKernels)
