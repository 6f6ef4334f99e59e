#pragma once

#include <cstdint>

#include "kernels/tensor_view.h"

namespace skiff {

// On bool, max is "any" and min is "all".
enum class ReduceKind { sum, mean, max, min, prod, sum_square, l1, l2, log_sum, log_sum_exp };
inline constexpr char kReduceWords[] = "sum mean max min prod sum_square l1 l2 log_sum log_sum_exp";

// A tensor seen as [outer, length, inner], around the axes that an operator works along.
struct AxisSplit {
  int64_t outer = 1, length = 1, inner = 1;

  static AxisSplit of(const Shape& shape, int first, int last) {
    return {shape.product(0, first), shape.product(first, last), shape.product(last, shape.rank())};
  }
};

namespace reference {

// `axes` is a bit set.
void reduce(ReduceKind kind, uint32_t axes, const TensorView& x, const TensorView& y);
void softmax(const AxisSplit& split, bool logarithm, const TensorView& x, const TensorView& y);

}  // namespace reference
}  // namespace skiff
