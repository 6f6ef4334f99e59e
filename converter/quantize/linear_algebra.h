// The quantizer's arithmetic on large float32 matrices, all of it on the runtime's GEMM. No result
// depends on the number of threads.
#pragma once

#include <cstddef>
#include <vector>

#include "platform/thread_pool.h"

namespace skiff {

struct MatrixView {
  const float* data = nullptr;
  size_t rows = 0, columns = 0;
  size_t row_step = 0, column_step = 1;

  float operator()(size_t row, size_t column) const {
    return data[row * row_step + column * column_step];
  }
  MatrixView transposed() const { return {data, columns, rows, column_step, row_step}; }
  MatrixView part(size_t row, size_t row_count, size_t column, size_t column_count) const {
    return {data + row * row_step + column * column_step, row_count, column_count, row_step,
            column_step};
  }
};

inline MatrixView dense(const float* data, size_t rows, size_t columns) {
  return {data, rows, columns, columns, 1};
}

// c += a b, on this thread. `scratch` is kept for the next call.
void add_product(const MatrixView& a, const MatrixView& b, float* c, size_t c_row,
                 std::vector<float>& scratch);

// c += a b, where that is symmetric: it covers the lower triangle and a little more.
void add_lower_product(const MatrixView& a, const MatrixView& b, float* c, size_t c_row,
                       const ThreadPool& pool);

// Replaces the lower triangle of a symmetric matrix with L, such that the matrix was L L'. Returns
// false if it was not positive definite.
bool factor_cholesky(float* matrix, size_t size, const ThreadPool& pool);

}  // namespace skiff
