// The matrix product, for other kernels of the same instruction set.
#pragma once

#include "kernels/gemm.h"
#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// The main tile has 6 rows of this many vectors: three quarters of the registers.
inline constexpr size_t kPanelVectors = kRegisters == 32 ? 4 : 2;
inline constexpr size_t kTileRows = 6;

size_t gemm_panels(size_t n);
size_t gemm_packed_floats(size_t n, size_t k);
void gemm_pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
               float* packed);
void gemm(const Gemm& product);

}  // namespace skiff::SKIFF_ISA
