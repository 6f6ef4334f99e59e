// Kernels on 8-bit tensors that have no weights.
#pragma once

#include <cstddef>

#include "kernels/integer_rule.h"
#include "kernels/rows.h"
#include "kernels/window.h"

namespace skiff {

// Output rows [first_row, last_row) of planar pooling. An average is sum * (factor / divisor).
struct IntegerPoolJob {
  const PoolGeometry* geometry = nullptr;
  ByteCoding in, out;
  float factor = 1;
  Rows x, y;
  int64_t first_row = 0, last_row = 0;
};

// The taps of a window along one axis that lie in the input, and how many an average counts.
struct PoolTaps {
  int64_t first, count, counted;
};
PoolTaps pool_taps(const WindowAxis& axis, int64_t output, bool count_padding);

// Two input positions and their weights.
struct LinearTaps {
  int32_t index[2];
  float weight[2];
};

struct IntegerElementwiseKernels {
  void (*quantize)(const float* x, size_t count, float scale, const ByteCoding&, uint8_t* y);
  void (*dequantize)(const uint8_t* x, size_t count, float scale, const ByteCoding&, float* y);
  // Widens [*low, *high] to the finite values of x.
  void (*widen_range)(const float* x, size_t count, float* low, float* high);

  // In these, y may be a dense operand.
  void (*look_up)(const uint8_t* table, const uint8_t* x, size_t count, uint8_t* y);
  void (*add_wrapping)(uint8_t addend, const uint8_t* x, size_t count, uint8_t* y);
  // An operand whose step is 0 repeats its first value; any other step is 1.
  void (*binary)(const BinaryRule&, const uint8_t* a, size_t a_step, const uint8_t* b,
                 size_t b_step, size_t count, uint8_t* y);

  void (*pool)(const IntegerPoolJob&);

  // The two passes of bilinear resizing. The first may write 16 floats past its end.
  void (*blend_columns)(const uint8_t* x, const ByteCoding&, const LinearTaps* taps, size_t pixels,
                        size_t channels, float* y);
  void (*blend_rows)(const float* a, float a_weight, const float* b, float b_weight, size_t count,
                     const ByteCoding&, uint8_t* y);

  // The first position of the largest x ^ flip in [outer, length, inner]; length is below 2^23.
  void (*arg_max)(const uint8_t* x, int32_t flip, size_t outer, size_t length, size_t inner,
                  int64_t* y);
};

}  // namespace skiff
