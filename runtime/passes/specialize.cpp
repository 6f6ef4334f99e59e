#include "runtime/passes/specialize.h"

#include <algorithm>

#include "runtime/ops/registry.h"
#include "runtime/passes/quantized_tensors.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

std::vector<bool> inputs_that_decide_shapes(const Graph& plain) {
  std::vector<bool> decides(plain.tensors.size());
  for (auto node = plain.nodes.rbegin(); node != plain.nodes.rend(); ++node) {
    const OpDef& def = op_def(node->op);
    const bool result_decides =
        !def.never_fold && std::any_of(node->outputs.begin(), node->outputs.end(),
                                       [&](TensorId id) { return id != kAbsent && decides[id]; });
    for (size_t index = 0; index < node->inputs.size(); ++index) {
      if (node->inputs[index] == kAbsent || contains(def.metadata_only, index)) continue;
      if (result_decides || contains(def.shape_values, index)) decides[node->inputs[index]] = true;
    }
  }
  std::vector<bool> result;
  for (const TensorId id : plain.inputs) result.push_back(decides[id]);
  return result;
}

Graph specialize(const Graph& plain, std::span<const InputFacts> inputs, const Options& options) {
  Graph graph = plain;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Tensor& input = graph[graph.inputs[index]];
    input.shape = inputs[index].shape;
    input.has_shape = true;
    input.dynamic = inputs[index].dynamic;
    input.value = inputs[index].value.transient();
  }
  spell_out_quantization(graph);
  Rewriter rewriter(graph, options);
  rewriter.sweep(
      [&](const Node& node) {
        rewriter.add(node);
        return true;
      },
      Rewriter::Scope::all_nodes);
  return graph;
}

}  // namespace skiff
