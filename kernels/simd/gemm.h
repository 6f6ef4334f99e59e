// The matrix product, for other kernels of the same instruction set.
#pragma once

#include "kernels/gemm.h"
#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {

// A tile's sums take three quarters of the registers. Of the shapes that fit, the main one loads
// least for each product, which counts where two hardware threads share a core's issue slots. A
// third vector leaves no register for a product, so it needs a fused multiply-add.
inline constexpr size_t kTileSums = kRegisters / 4 * 3;
inline constexpr size_t kPanelVectors = kRegisters == 32 ? 4 : (kLanes == 8 ? 3 : 2);
// For the products that need more registers beside their sums.
inline constexpr size_t kNarrowPanelVectors = kRegisters / 8;

// sum += a b. Left to itself, GCC reorders these until the sums spill, or moves them between
// registers, and the loops have no issue slot to spare.
SKIFF_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#ifdef SKIFF_ISA_AVX512BF16  // see x86/bfloat16_gemm.cpp
  sum = _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
#elif defined(__FMA__) && (defined(SKIFF_ISA_AVX2) || defined(__AVX512F__))
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = fma(a, b, sum);
#endif
}

// The same for a number that serves one vector only. AVX-512 broadcasts it within the instruction.
SKIFF_INLINE void accumulate_once(Vec& sum, const float& a, Vec b) {
#if defined(__AVX512F__) && !defined(SKIFF_ISA_AVX512BF16)
  asm volatile("vfmadd231ps %1%{1to16%}, %2, %0" : "+v"(sum) : "m"(a), "v"(b));
#else
  accumulate(sum, splat(a), b);
#endif
}

size_t gemm_packed_floats(size_t n, size_t k);
void gemm_pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
               float* packed, size_t first_panel = 0, size_t last_panel = SIZE_MAX);
void gemm(const Gemm& product);

}  // namespace skiff::SKIFF_ISA
