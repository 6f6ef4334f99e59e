#pragma once

#include <utility>

#include "runtime/graph/graph.h"

namespace skiff {

// Every node that one is lowered to repeats its name, so longer names are cut.
inline constexpr size_t kLongestNodeName = 1024;

// Checks what needs no knowledge of operators: indices, one producer for each tensor, the sizes
// of constants, quantization parameters and the absence of cycles. Then puts producers first.
void check_and_sort(Graph& graph, const Limits& limits);

// The node that makes a tensor, or null. It searches, so passes ask their Rewriter instead.
const Node* writer_of(const Graph& graph, TensorId id);
inline Node* writer_of(Graph& graph, TensorId id) {
  return const_cast<Node*>(writer_of(std::as_const(graph), id));
}

// `tensor "name"`, or `tensor 7` where it has none.
std::string describe_tensor(const Graph& graph, TensorId id);

}  // namespace skiff
