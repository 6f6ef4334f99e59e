// The table of all ONNX operators that have a handler.
#pragma once

#include "converter/onnx/node.h"

namespace skiff::onnx {

inline constexpr int64_t kNewestOpset = 27;

// Sorted by domain and operator.
const std::vector<const Handler*>& all_handlers();
// Null where there is none.
const Handler* find_handler(std::string_view domain, std::string_view op_type);

}  // namespace skiff::onnx
