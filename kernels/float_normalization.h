// Softmax of float32, and normalization of that or a type of stored_types.h. The result may
// overwrite an input.
#pragma once

#include <cstddef>

namespace skiff {

// Rows that each have their own statistics.
struct NormalizedRows {
  size_t length = 0;
  // With 0, scale and bias have a value for each element of a row. Otherwise they have one for each
  // run of this many elements, and start again after `period` rows.
  size_t run = 0;
  size_t period = 1;
  bool centers = true;
  float epsilon = 0;
};

struct NormalizeData {
  const void* x;
  const void* scale;  // these three may be null
  const void* bias;
  const void* residual;
  void* y;
};

struct SoftmaxKernels {
  void (*softmax_rows)(const float* x, float* y, size_t rows, size_t length, bool logarithm);
  // Down each of the first `columns` columns of a matrix.
  void (*softmax_columns)(const float* x, float* y, size_t length, size_t columns, size_t stride,
                          bool logarithm);
};

struct NormalizationKernels {
  void (*normalize_rows)(const NormalizedRows& rows, const NormalizeData& data, size_t begin,
                         size_t end);
  // Of each column: its mean, or 0 unless `centers`, and the sum of squares around that.
  void (*column_moments)(const void* x, size_t rows, size_t columns, bool centers, float* means,
                         float* squares);
  // y = (x - means) * factors + shifts, where those have a value for each column.
  void (*normalize_columns)(const void* x, void* y, size_t rows, size_t columns, const float* means,
                            const float* factors, const float* shifts);
};

}  // namespace skiff
