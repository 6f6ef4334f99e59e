#pragma once

#include "runtime/graph/builder.h"

namespace skiff::onnx {

// The last three may be absent.
struct ScaledProduct {
  TensorId a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias;
};

// The real product of two matrices of bytes, which are multiplied as integers.
TensorId scaled_product(GraphBuilder& graph, const ScaledProduct& in);

}  // namespace skiff::onnx
