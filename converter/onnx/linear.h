#pragma once

#include "converter/onnx/node.h"

namespace skiff::onnx {

// The result of a Conv or a Gemm with this node's first three inputs and its attributes.
TensorId convolution(OnnxNode& node);
TensorId general_product(OnnxNode& node);

}  // namespace skiff::onnx
