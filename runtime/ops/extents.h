// Shape rules on expressions. An operator needs one only if passes look through it, or if it is so
// common that applying infer() for each new shape would show.
#pragma once

#include "platform/function_ref.h"
#include "runtime/ops/operator.h"

namespace skiff {

// infer() has accepted the examples, so a rule need not check. It guards what it has relied on.
class ExtentCall {
 public:
  const Graph& graph;
  const Node& node;
  Symbols& symbols;
  // They start as the examples. kUnknownExtent asks for a symbol that the step computes.
  std::span<Shape> outputs;
  FunctionRef<void()> by_trial;  // does what is done for an operator without a rule

  const Shape& in(size_t index = 0) const { return graph[node.input(index)].shape; }
  Shape values(size_t index) const;
  Shape& out() const { return outputs[0]; }
};

// The elements of a tensor that has a value.
std::vector<Extent> elements_of(const Graph& graph, TensorId id);
// The same for extents or axes; none where it is absent.
Shape integers_of(const Graph& graph, TensorId id);

// NumPy's rule. Guards which extents are 1, and that the others are equal.
Shape broadcast(Symbols& symbols, const Shape& a, const Shape& b);

// Those that a Shape node with these attributes gives.
Shape measured_extents(const Attributes& attributes, const Shape& shape);

// Output 0 has the shape of input 0, or that of all inputs together.
void same_extents(const ExtentCall& call);
void broadcast_extents(const ExtentCall& call);

// The latest stage whose symbols the node's operands depend on: -1 if they are all fixed. What the
// node itself computes does not count.
int stage_of(const Graph& graph, const Node& node);
inline bool has_dynamic_operand(const Graph& graph, const Node& node) {
  return node.begins_stage != 0 || stage_of(graph, node) >= 0;
}

}  // namespace skiff
