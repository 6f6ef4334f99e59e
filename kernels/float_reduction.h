// float32 kernels that combine many values into one.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

enum class Fold { sum, sum_square, sum_abs, log_sum_exp, max, min };

struct ReductionKernels {
  // y[row] = scale * fold of x[row][0..length)
  void (*fold_rows)(Fold, const float* x, size_t rows, size_t length, float scale, float* y);
  // y[column] = scale * fold of x[0..length)[column], where rows are `pitch` apart
  void (*fold_columns)(Fold, const float* x, size_t length, size_t columns, size_t pitch,
                       float scale, float* y);
};

}  // namespace skiff
