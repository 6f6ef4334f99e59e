// Activations in a kernel's store.
#pragma once

#include "kernels/float_elementwise.h"
#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {

// Any kind, on memory. Defined in elementwise.cpp.
void apply_unary(const Activation& function, const void* x, void* y, size_t count);

// A clamp is applied in registers. Any other activation follows on the stored values while they
// are still in the first-level cache, which keeps one copy of its code.
struct StoreActivation {
  SKIFF_INLINE explicit StoreActivation(const Activation& activation)
      : function(activation),
        follows(activation.kind > UnaryKind::clamp),
        low(activation.kind == UnaryKind::clamp ? activation.alpha : -__builtin_inff()),
        high(activation.kind == UnaryKind::clamp ? activation.beta : __builtin_inff()) {}

  SKIFF_INLINE void after_store(Stored* y, size_t count) const {
    if (follows) apply_unary(function, y, y, count);
  }

  Activation function;
  bool follows;
  float low, high;
};

}  // namespace skiff::SKIFF_ISA
