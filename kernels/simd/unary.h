// The loops of UnaryKernels::unary.
#pragma once

#include "kernels/float_elementwise.h"
#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {

// Of whole vectors. It is in unary.cpp for float32, and in narrow/unary.cpp for 16 bits.
void apply_to_vectors(const Activation& function, const Stored* x, Stored* y, size_t count);

template <size_t kVectors = 1, class Function>
SKIFF_INLINE void map(const Stored* x, Stored* y, size_t count, const Function& function) {
  const auto value = [&](size_t at) __attribute__((always_inline)) {
    return function(load(x + at));
  };
  size_t at = kVectors > 1 ? fill_turns<kVectors>(y, count, value) : 0;
  for (; at < count; at += kLanes) store(y + at, value(at));
}

}  // namespace skiff::SKIFF_ISA
