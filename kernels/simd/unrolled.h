// Loops whose index is a constant of the language, for lanes and for arrays that must stay in
// registers.
#pragma once

#include <utility>

#include "kernels/simd/vector.h"

#define SKIFF_AT(index) [&](auto index) __attribute__((always_inline))

namespace skiff::SKIFF_ISA {

// Calls visit(i) for each i below kCount, as a constant.
template <int kCount, class Visit>
SKIFF_INLINE void unrolled(const Visit& visit) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    (visit(std::integral_constant<int, kIndex>()), ...);
  }
  (std::make_integer_sequence<int, kCount>());
}

}  // namespace skiff::SKIFF_ISA
