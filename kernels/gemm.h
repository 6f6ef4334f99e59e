// The float matrix product, on which convolution and attention are built too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/float_elementwise.h"
#include "kernels/micro_kernel.h"
#include "kernels/stored_types.h"

namespace skiff {

// c = activation(a b + bias + residual), on one thread. Strides count elements. Each element is
// summed in the same order however the rows and panels are divided among calls.
struct Gemm {
  size_t m = 0, n = 0, k = 0;
  const void* a = nullptr;
  ptrdiff_t a_row = 0, a_column = 1;  // one of them is 1
  const void* b = nullptr;            // packed
  const void* bias = nullptr;         // n values, or null
  const void* residual = nullptr;     // laid out as c, which it may be; or null
  void* c = nullptr;
  ptrdiff_t c_row = 0;
  Activation activation;
  // Unless 0, the residual is dense and has only this many columns.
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
  // `count` runs of `length` bytes
  void (*copy_bytes)(const uint8_t* from, size_t from_step, uint8_t* to, size_t to_step,
                     size_t length, size_t count);
};

// Packs B for a micro-kernel, and cuts a product into its strips. Its functions are compiled for
// every CPU, so the code in simd/ may call them.
class GemmDriver {
 public:
  // All matrices are of `type`. `operands` is what the micro-kernel multiplies: f32, or that type
  // if `isa` has a row for it. With bf16, the rows of A must be contiguous.
  explicit GemmDriver(Isa isa, DType type = DType::f32, Operands operands = Operands::f32);

  // In elements of its type.
  size_t packed_floats(size_t n, size_t k) const;
  // Element (i, j) of the k x n matrix is b[i * b_row + j * b_column]. Writes only the given
  // panels, of which there are n / panel_columns, rounded up.
  void pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column, void* packed,
            size_t first_panel = 0, size_t last_panel = SIZE_MAX) const;
  // The two halves of pack(): the order, and the rounding to its type.
  void lay_out(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
               float* to) const;
  void store(const float* from, size_t count, void* to) const;
  // Reads one column of a packed float32 matrix back.
  void read_column(size_t n, size_t k, const float* packed, size_t column, float* to) const;

  void multiply(const Gemm& product) const;
  // The first column of a panel, or n.
  size_t panel_start(size_t n, size_t panel) const;
  Operands operands() const { return kernel_.operands; }

  DType type;
  ElementSize element;
  size_t lanes, panel_columns;
  const MatrixCopyKernels& copies;

 private:
  class Run;
  class Staged;

  static constexpr ptrdiff_t times(size_t count, ptrdiff_t stride) {
    return static_cast<ptrdiff_t>(count) * stride;
  }
  // Blocks of about equal size, in multiples of `granule`.
  static size_t even_block(size_t total, size_t most, size_t granule);

  size_t whole_vectors(size_t count) const { return (count + lanes - 1) & (0 - lanes); }
  size_t block_k(size_t k) const;
  size_t prefetch_step(size_t rows) const;
  void copy(size_t rows, size_t columns, const void* from, ptrdiff_t from_row, void* to,
            ptrdiff_t to_row) const;
  void multiply_staged(const Gemm& product) const;

  void pack_as(bool rounds, size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
               void* packed, size_t first_panel, size_t last_panel) const;
  void lay_out_panel(size_t rows, size_t columns, const float* from, ptrdiff_t b_row,
                     ptrdiff_t b_column, float* to) const;
  void round_panel(size_t rows, size_t columns, const float* from, ptrdiff_t b_row,
                   ptrdiff_t b_column, void* to) const;

  const MicroKernel& kernel_;
  bool is_staged_;                        // 16 bits, with sums in float32
  const ConversionKernels* conversions_;  // null for float32
  const UnaryKernels& elementwise_;       // for the type of the sums
};

// What `isa` multiplies fastest for matrices of this type.
Operands native_operands(Isa isa, DType type);

inline constexpr size_t kMostPanelColumns = 64;
// Bias for a panel that has none.
alignas(64) inline constexpr float kNoBias[kMostPanelColumns] = {};

}  // namespace skiff
