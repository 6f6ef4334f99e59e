#include "runtime/ops/convolution.h"
#include "runtime/ops/reduction.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

bool is_affine_per_pixel(Rewriter& graph, const Node& conv) {
  const Shape& input = graph[conv.input(0)].shape;
  return input.rank() == 4 && !conv.attributes.has("activation") &&
         conv.input(kResidualInput) == kAbsent && is_pointwise(graph, conv);
}

bool average_first(Rewriter& graph, const Node& mean) {
  const Node* conv = graph.producer(mean.input(0), "Conv");
  const Tensor& averaged = graph[mean.input(0)];
  if (conv == nullptr || Reduce(mean).kind() != ReduceKind::mean || averaged.type != DType::f32 ||
      !is_affine_per_pixel(graph, *conv) || averaged.bytes() == 0 ||
      graph[mean.output()].shape != Shape{averaged.shape[0], 1, 1, averaged.shape[3]} ||
      graph[conv->input(0)].bytes() >= averaged.bytes()) {
    return false;
  }
  Node small = *conv;
  small.inputs[0] = graph.reduce("mean", conv->input(0), {1, 2}, true);
  small.outputs = mean.outputs;
  graph.add(small);
  return true;
}

}  // namespace

void average_before_widening(Rewriter& graph) {
  graph.sweep([&](const Node& node) { return node.op == "Reduce" && average_first(graph, node); });
}

}  // namespace skiff
