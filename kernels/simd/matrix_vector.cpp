#include "kernels/matrix_vector.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

template <size_t kRows>
SKIFF_INLINE void dot_rows(const MatrixVector& p, size_t first) {
  const float* matrix = p.matrix + first * p.row_stride;
  Vec sums[kRows] = {};
  for (size_t column = 0; column < p.columns; column += kLanes) {
    const Vec x = load_first(p.x + column, p.columns - column);
    SKIFF_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      sums[row] =
          fma(x, load_first(matrix + row * p.row_stride + column, p.columns - column), sums[row]);
    }
  }
  SKIFF_UNROLL
  for (size_t row = 0; row < kRows; ++row) p.y[first + row] = sum_lanes(sums[row]) * p.scale;
}

void matrix_times_vector(const MatrixVector& p) {
  size_t row = 0;
  for (; row + 4 <= p.rows; row += 4) dot_rows<4>(p, row);
  for (; row < p.rows; ++row) dot_rows<1>(p, row);
}

// `last` is the number of columns in each vector.
template <size_t kVectors>
SKIFF_INLINE void sum_columns(const MatrixVector& p, size_t first, size_t last = kLanes) {
  Vec sums[kVectors] = {};
  const float* matrix = p.matrix + first;
  for (size_t row = 0; row < p.rows; ++row, matrix += p.row_stride) {
    const Vec x = splat(p.x[row]);
    SKIFF_UNROLL
    for (size_t v = 0; v < kVectors; ++v)
      sums[v] = fma(x, load_first(matrix + v * kLanes, last), sums[v]);
  }
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v)
    store_first(p.y + first + v * kLanes, sums[v] * p.scale, last);
}

void vector_times_matrix(const MatrixVector& p) {
  size_t column = 0;
  for (; column + 8 * kLanes <= p.columns; column += 8 * kLanes) sum_columns<8>(p, column);
  for (; column + 4 * kLanes <= p.columns; column += 4 * kLanes) sum_columns<4>(p, column);
  for (; column < p.columns; column += kLanes) sum_columns<1>(p, column, p.columns - column);
}

constexpr MatrixVectorKernels kMatrixVector = {matrix_times_vector, vector_times_matrix};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(MatrixVectorKernels, kMatrixVector)
