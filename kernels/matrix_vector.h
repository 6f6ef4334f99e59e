// Products of a vector with a matrix that is read where it lies. Packing it would cost as much as
// the product.
#pragma once

#include <cstddef>

namespace skiff {

struct MatrixVector {
  size_t rows = 0, columns = 0, row_stride = 0;
  float scale = 1;
  const float* matrix = nullptr;
  const float* x = nullptr;
  float* y = nullptr;
};

struct MatrixVectorKernels {
  void (*matrix_times_vector)(const MatrixVector&);  // y = scale M x
  void (*vector_times_matrix)(const MatrixVector&);  // y = scale x M
};

}  // namespace skiff
