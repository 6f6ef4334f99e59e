// The float32 matrix product, on which convolution and attention are built too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/float_elementwise.h"
#include "kernels/micro_kernel.h"

namespace skiff {

// c = activation(a b + bias + residual), on one thread. Strides count floats. Each element is
// summed in the same order however the rows and panels are divided among calls.
struct Gemm {
  size_t m = 0, n = 0, k = 0;
  const float* a = nullptr;
  ptrdiff_t a_row = 0, a_column = 1;
  const float* b = nullptr;         // packed
  const float* bias = nullptr;      // n values, or null
  const float* residual = nullptr;  // laid out as c, which it may be; or null
  float* c = nullptr;
  ptrdiff_t c_row = 0;
  Activation activation;
  // Unless 0, the residual is dense and has only this many columns. In float32 only.
  size_t residual_columns = 0;
  // The share of the columns to compute.
  size_t first_panel = 0, last_panel = SIZE_MAX;
};

// For elements of four bytes.
struct MatrixCopyKernels {
  void (*copy)(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, float* to,
               ptrdiff_t to_row);
  // to[j * to_row + i] = from[i * from_row + j]
  void (*transpose)(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, float* to,
                    ptrdiff_t to_row);
};

// Packs B for a micro-kernel, and cuts a product into its strips. Its functions are compiled for
// every CPU, so the code in simd/ may call them.
class GemmDriver {
 public:
  // With bf16 it rounds A and B to that, which `isa` must have.
  explicit GemmDriver(Isa isa, Operands operands = Operands::f32);

  size_t packed_floats(size_t n, size_t k) const;
  // Element (i, j) of the k x n matrix is b[i * b_row + j * b_column]. Writes only the given
  // panels, of which there are n / panel_columns, rounded up.
  void pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column, float* packed,
            size_t first_panel = 0, size_t last_panel = SIZE_MAX) const;
  // Reads one column of a packed float32 matrix back.
  void read_column(size_t n, size_t k, const float* packed, size_t column, float* to) const;
  void multiply(const Gemm& product) const;
  // The first column of a panel, or n.
  size_t panel_start(size_t n, size_t panel) const;

  size_t lanes, panel_columns;
  const MatrixCopyKernels& copies;

 private:
  class Run;

  size_t whole_vectors(size_t count) const;
  void pack_floats(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
                   float* packed, size_t first_panel, size_t last_panel) const;
  void multiply_pairs(const Gemm& product) const;

  const MicroKernel& kernel_;
  const ElementwiseKernels& elementwise_;
};

// Bias for a panel that has none.
alignas(64) inline constexpr float kNoBias[64] = {};

}  // namespace skiff
