#include "runtime/passes/patterns.h"

#include <cmath>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/reduction.h"
#include "runtime/ops/window.h"

namespace skiff {

const Node* unary_producer(Rewriter& graph, TensorId id, UnaryKind kind) {
  const Node* node = graph.producer(id, "Unary");
  return node != nullptr && read_function(node->attributes, "kind").kind == kind ? node : nullptr;
}

const Node* binary_producer(Rewriter& graph, TensorId id, BinaryKind kind) {
  const Node* node = graph.producer(id, "Binary");
  if (node == nullptr || node->attributes.has("activation")) return nullptr;
  return binary_kind(*node) == kind ? node : nullptr;
}

std::optional<Affine> affine_step(Rewriter& graph, const Node& node) {
  if (node.op == "Unary" && read_function(node.attributes, "kind").kind == UnaryKind::neg) {
    return Affine{node.input(0), -1, 0};
  }
  if (node.op != "Binary" || node.attributes.has("activation")) return {};
  const bool number_first = graph[node.input(0)].is_constant();
  const TensorId source = node.input(number_first ? 1 : 0);
  const std::optional<double> number = graph.scalar_value(node.input(number_first ? 0 : 1));
  if (!number || !std::isfinite(*number) || !is_float(graph[source].type) ||
      graph[source].shape != graph[node.output()].shape) {
    return {};
  }
  switch (binary_kind(node)) {
    case BinaryKind::add: return Affine{source, 1, *number};
    case BinaryKind::sub:
      return number_first ? Affine{source, -1, *number} : Affine{source, 1, -*number};
    case BinaryKind::mul: return Affine{source, *number, 0};
    case BinaryKind::div:
      if (number_first || *number == 0) return {};
      return Affine{source, 1 / *number, 0};
    default: return {};
  }
}

Affine affine_chain(Rewriter& graph, TensorId id) {
  constexpr int kLongestChain = 4;
  Affine chain{id};
  for (int length = 0; length < kLongestChain; ++length) {
    const Node* node = graph.private_producer(chain.source);
    const std::optional<Affine> step = node != nullptr ? affine_step(graph, *node) : std::nullopt;
    if (!step) break;
    chain = {step->source, chain.scale * step->scale, chain.scale * step->shift + chain.shift};
  }
  return chain;
}

uint32_t reduced_axes_of(Rewriter& graph, const Node& reduce) {
  return Reduce(reduce).reduced_axes(integers_of(graph.graph(), reduce.input(1)),
                                     graph[reduce.input(0)].shape.rank());
}

std::vector<int64_t> constant_pads(Rewriter& graph, const Node& pad, double filling) {
  const TensorId value = pad.input(2);
  if (pad.attributes.word("mode", "constant") != "constant" || !graph[pad.input(1)].is_constant() ||
      (value != kAbsent ? graph.scalar_value(value) : 0.0) != filling) {
    return {};
  }
  const int rank = graph[pad.output()].shape.rank();
  const Shape axes = pad.input(3) != kAbsent ? LoadedConstant(graph[pad.input(3)]).integers()
                                             : identity_order(rank);
  const LoadedConstant given(graph[pad.input(1)]);
  if (given.elements() != 2 * int64_t{axes.rank()}) return {};
  std::vector<int64_t> pads(2 * static_cast<size_t>(rank));
  for (int index = 0; index < axes.rank(); ++index) {
    const int axis = resolve_axis(axes[index], rank);
    pads[axis] = given.integer(index);
    pads[rank + axis] = given.integer(axes.rank() + index);
  }
  return pads;
}

bool is_pointwise(Rewriter& graph, const Node& conv) {
  const Tensor& weights = graph[conv.input(1)];
  return !weights.is_dynamic() &&
         WindowAttributes(conv.attributes)
             .forward(graph.example(conv.input(0)), weights.shape.slice(1, 3))
             .is_pointwise() &&
         graph[conv.input(0)].shape.slice(0, 3) == graph[conv.output()].shape.slice(0, 3);
}

bool is_about(double value, double exact, double tolerance) {
  return std::abs(value - exact) <= tolerance * std::abs(exact);
}

}  // namespace skiff
