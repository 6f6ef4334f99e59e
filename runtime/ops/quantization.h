// The operators in which a plain graph says what is quantized. docs/quantizing.md explains them.
#pragma once

#include "kernels/reference/quantization.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Quantize and Dequantize, whose inputs are x, scale and optionally zero point. There is one scale,
// a vector along "axis", or a tensor of x's rank with one for every "block_size" positions along
// that axis (by default, all of them).
class ScaledConversion : public Operator {
 public:
  const ScaleLayout& layout() const { return layout_; }
  // Of the result of Quantize, which "bits" narrows.
  IntegerRange range() const { return range_; }

 protected:
  explicit ScaledConversion(const Node& node);
  void infer_layout(const Call& call);

  int64_t axis_, block_size_;
  DType to_;
  ScaleLayout layout_;
  IntegerRange range_;
};

// Writes x quantized to 8 bits with parameters found in each run, one pair for each row along the
// last axis, and dequantized again. A matrix product of that with int8 weights runs in integers.
TensorId dynamically_quantized(GraphBuilder& graph, TensorId x);

}  // namespace skiff
