// ONNX Runtime packs unsigned fields of 2, 4 or 8 bits into bytes along the last axis.
#pragma once

#include "runtime/graph/builder.h"

namespace skiff::onnx {

TensorId unpack_rows(GraphBuilder& graph, TensorId bytes, int64_t bits);

// One for each scale: from `packed`, or where that is absent the middle of the fields' range.
TensorId block_zero_points(GraphBuilder& graph, TensorId packed, TensorId scales, int64_t bits);

}  // namespace skiff::onnx
