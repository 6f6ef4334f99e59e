// A double for each lane of a Vec, for the few steps that need more digits than a float has.
#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Only for arithmetic: compilers compare vectors wider than a register lane by lane.
using Doubles = double __attribute__((vector_size(2 * sizeof(Vec))));

SKIFF_INLINE Doubles widen(Vec x) { return __builtin_convertvector(x, Doubles); }
SKIFF_INLINE Vec narrow(Doubles x) { return __builtin_convertvector(x, Vec); }

}  // namespace skiff::SKIFF_ISA
