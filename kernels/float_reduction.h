// Kernels that combine many floats into one. For the types of stored_types.h, which have only sum
// and max, they compute in float32 too.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

enum class Fold { sum, sum_square, sum_abs, log_sum_exp, max, min };

struct ReductionKernels {
  // y[row] = scale * fold of x[row][0..length)
  void (*fold_rows)(Fold, const void* x, size_t rows, size_t length, float scale, void* y);
  // y[column] = scale * fold of x[0..length)[column], where rows are `pitch` apart
  void (*fold_columns)(Fold, const void* x, size_t length, size_t columns, size_t pitch,
                       float scale, void* y);
};

}  // namespace skiff
