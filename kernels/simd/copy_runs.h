#pragma once

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// Copies `count` runs of `length` bytes, which is how windows become rows of a matrix.
void copy_runs(const uint8_t* from, size_t from_step, uint8_t* to, size_t to_step, size_t length,
               size_t count);

}  // namespace skiff::SKIFF_ISA
