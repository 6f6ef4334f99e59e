#include "runtime/passes/specialize.h"

#include "runtime/graph/mask_rules.h"
#include "runtime/passes/quantized_tensors.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

Graph ready_to_specialize(const Graph& plain, std::span<const InputFacts> inputs,
                          const Options& options) {
  Graph graph = plain;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Tensor& input = graph[graph.inputs[index]];
    input.shape = inputs[index].shape;
    input.has_shape = true;
    input.dynamic = inputs[index].dynamic;
    input.value = inputs[index].value.transient();
  }
  spell_out_quantization(graph);
  make_masks_explicit(graph, options.limits);
  return graph;
}

Graph specialize(const Graph& plain, std::span<const InputFacts> inputs, const Options& options) {
  Graph graph = ready_to_specialize(plain, inputs, options);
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
