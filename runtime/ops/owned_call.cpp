#include "runtime/ops/owned_call.h"

namespace skiff {
namespace {

TensorId operand_of(const Node& node, size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : node.outputs[index - node.inputs.size()];
}

}  // namespace

OwnedCall::OwnedCall(const Node& node, const ThreadPool& threads, const RunControl* run_control)
    : views(node.inputs.size() + node.outputs.size()), operands_(views.size()) {
  for (size_t index = 0; index < views.size(); ++index) {
    if (operand_of(node, index) != kAbsent) operands_[index] = &views[index];
  }
  inputs = std::span(operands_).first(node.inputs.size());
  outputs = std::span(operands_).last(node.outputs.size());
  pool = &threads;
  control = run_control;
}

void OwnedCall::describe(const Graph& graph, const Node& node) {
  for (size_t index = 0; index < views.size(); ++index) {
    const TensorId id = operand_of(node, index);
    if (id != kAbsent) views[index] = example_of(graph, id);
  }
  symbols = graph.symbols.get();
}

}  // namespace skiff
