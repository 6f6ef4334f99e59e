#pragma once

#include "converter/onnx/scope.h"

namespace skiff::onnx {

// Writes the node as a Custom one of the operator `name`, with all its attributes.
void import_custom(Scope& scope, const NodeProto& proto, std::string_view name, int64_t opset);

}  // namespace skiff::onnx
