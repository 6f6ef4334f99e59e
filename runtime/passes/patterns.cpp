#include "runtime/passes/patterns.h"

#include <cmath>

#include "runtime/ops/elementwise.h"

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

bool is_about(double value, double exact, double tolerance) {
  return std::abs(value - exact) <= tolerance * std::abs(exact);
}

}  // namespace skiff
