// Reads what precedes the values of a block of encoded weights.
#pragma once

#include "kernels/encoded_matrix.h"
#include "kernels/simd/halves.h"

namespace skiff::SKIFF_ISA {

inline constexpr size_t kEncodedColumns = encoded_columns(Isa::SKIFF_ISA);
inline constexpr size_t kEncodedVectors = kEncodedColumns / kLanes;

SKIFF_INLINE Vec block_scales(size_t scale_bytes, const std::byte* block, size_t vector) {
  if (scale_bytes == 2)
    return widen_halves(reinterpret_cast<const uint16_t*>(block) + vector * kLanes);
  return load(reinterpret_cast<const float*>(block) + vector * kLanes);
}

SKIFF_INLINE Vec block_zero_points(size_t scale_bytes, const std::byte* block, size_t vector) {
  return block_scales(2, block + scale_bytes * kEncodedColumns, vector);
}

}  // namespace skiff::SKIFF_ISA
