// What the importers of loops need of sequences.
#pragma once

#include "converter/onnx/scope.h"

namespace skiff::onnx {

// How a body's input is marked until its loop takes it away. Only a shape has names otherwise.
inline void mark_as_sequence(Tensor& input) { input.extent_names = {"sequence"}; }
inline bool stands_for_sequence(const Tensor& input) {
  return !input.has_shape && !input.extent_names.empty();
}

// The items along a new first axis.
TensorId stack(GraphBuilder& graph, std::vector<TensorId> items);

// The sequence `start` with more items, which lie along the first two axes of `appended`.
Value extended(GraphBuilder& graph, const Value& start, TensorId appended);

}  // namespace skiff::onnx
