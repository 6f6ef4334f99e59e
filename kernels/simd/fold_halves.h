#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Combines the two halves of a vector of any type until four lanes are left. Unlike fold_lanes(),
// it gives GCC no reason to keep x in memory, which matters where x is a loop's accumulator.
template <class V, class Combine>
SKIFF_INLINE auto fold_halves(V x, const Combine& combine) {
  if constexpr (sizeof(V) == 64) {
    return fold_halves(combine(__builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7),
                               __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15)),
                       combine);
  } else if constexpr (sizeof(V) == 32) {
    return combine(__builtin_shufflevector(x, x, 0, 1, 2, 3),
                   __builtin_shufflevector(x, x, 4, 5, 6, 7));
  } else {
    return x;
  }
}

}  // namespace skiff::SKIFF_ISA
