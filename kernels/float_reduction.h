// float32 kernels that combine many values into one: reductions and resizing.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

enum class Fold { sum, sum_square, sum_abs, log_sum_exp, max, min };

// An output row's or column's `taps` sources, with their weights.
struct Blend {
  const int32_t* indices;
  const float* weights;
  size_t taps;
};

struct ReductionKernels {
  // y[row] = scale * fold of x[row][0..length)
  void (*fold_rows)(Fold, const float* x, size_t rows, size_t length, float scale, float* y);
  // y[column] = scale * fold of x[0..length)[column], where rows are `pitch` apart
  void (*fold_columns)(Fold, const float* x, size_t length, size_t columns, size_t pitch,
                       float scale, float* y);
  // y = the sum of weights[i] * rows[i]
  void (*blend_rows)(const float* const* rows, const float* weights, size_t taps, size_t length,
                     float* y);
  // `blend` has the tables of all `pixels` outputs.
  void (*blend_pixels)(const float* row, const Blend& blend, size_t pixels, size_t channels,
                       float* y);
};

}  // namespace skiff
