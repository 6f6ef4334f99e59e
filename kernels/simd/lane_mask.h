// The result of a comparison as an integer, to branch on or to walk through.
#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Bit i is set where lane i of `mask` is. Each lane has all of its bits set, or none.
SKIFF_INLINE uint32_t lane_bits(IntVec mask) {
  uint32_t bits = 0;
#if defined(__SSE__)
#if defined(SKIFF_ISA_PORTABLE)
  using Part = Quad;
  const auto signs = [](Part part) { return __builtin_ia32_movmskps(part); };
#else
  using Part = __m256;
  const auto signs = [](Part part) { return _mm256_movemask_ps(part); };
#endif
  constexpr size_t kPartLanes = sizeof(Part) / sizeof(float);
  struct Parts {
    Part part[kLanes / kPartLanes];
  };
  const auto parts = __builtin_bit_cast(Parts, mask);
  SKIFF_UNROLL
  for (size_t index = 0; index < kLanes / kPartLanes; ++index)
    bits |= static_cast<uint32_t>(signs(parts.part[index])) << (index * kPartLanes);
#elif defined(__aarch64__)
  bits = static_cast<uint32_t>(vaddvq_s32(mask & IntVec{1, 2, 4, 8}));
#else
  for (size_t lane = 0; lane < kLanes; ++lane)
    bits |= static_cast<uint32_t>(mask[lane]) & (1U << lane);
#endif
  return bits;
}

// The bits of the first `count` lanes.
SKIFF_INLINE uint32_t first_lane_bits(size_t count) { return (1U << smaller(count, kLanes)) - 1; }

}  // namespace skiff::SKIFF_ISA
