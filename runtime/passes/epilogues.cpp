#include <cmath>
#include <limits>

#include "runtime/ops/elementwise.h"
#include "runtime/passes/optimize.h"

namespace skiff {
namespace {

bool is_linear(const Node& node) {
  return node.op == "Conv" || node.op == "ConvTranspose" || node.op == "MatMul";
}

// The producer of `id`, if nothing else reads it and it still has room for an activation.
const Node* open_producer(Rewriter& graph, TensorId id) {
  const Node* node = graph.private_producer(id);
  if (node == nullptr || node->attributes.has("activation") || !is_float(graph[id].type)) {
    return nullptr;
  }
  return is_linear(*node) || node->op == "Binary" ? node : nullptr;
}

// A constant that varies along the last axis at most, as a vector of `channels`; else kAbsent.
TensorId per_channel(Rewriter& graph, TensorId id, int64_t channels) {
  const Shape& shape = graph[id].shape;
  if (!graph[id].is_constant() || is_symbolic(channels) ||
      shape.elements() != (shape.empty() ? 1 : shape.back())) {
    return kAbsent;
  }
  return graph.op("Expand", {graph.reshape(id, {-1}), graph.integers(Shape{channels})});
}

bool is_finite_constant(const Tensor& tensor) {
  if (!tensor.is_constant()) return false;
  const LoadedConstant values(tensor);
  for (int64_t index = 0; index < values.elements(); ++index) {
    if (!std::isfinite(values.real(index))) return false;
  }
  return true;
}

bool is_denormal(double value) {
  return value != 0 && std::abs(value) < std::numeric_limits<float>::min();
}

// A guard such as x + 1e-40 would be flushed to zero within a product, so it stays a step.
bool is_denormal_guard(Rewriter& graph, TensorId addend) {
  if (!graph[addend].is_constant() || !graph.afford(static_cast<double>(graph[addend].bytes())))
    return false;
  const LoadedConstant values(graph[addend]);
  for (int64_t index = 0, count = values.elements(); index < count; ++index) {
    if (is_denormal(values.real(index))) return true;
  }
  return false;
}

// The weights with each output channel multiplied by its factor, or kAbsent.
TensorId scaled_weights(Rewriter& graph, const Node& linear, TensorId factors) {
  const TensorId weights = linear.input(1);
  // Scaling would lose the small form in which these are stored.
  const bool stays_encoded = linear.op == "MatMul" && graph[weights].encoding;
  if (!graph[weights].is_constant() || stays_encoded || !is_finite_constant(graph[factors]))
    return kAbsent;
  if (linear.op == "ConvTranspose" && linear.attributes.integer("groups", 1) != 1) return kAbsent;
  const int rank = graph[weights].shape.rank();
  int axis = rank - 1;
  if (linear.op == "Conv") axis = 0;
  if (linear.attributes.flag("transpose_b")) axis = rank - 2;
  Shape shape = Shape::filled(rank, 1);
  shape[axis] = -1;
  return graph.binary("mul", weights, graph.reshape(factors, shape));
}

// Folds `linear kind other` into a copy of the linear node.
bool fold_operand(Rewriter& graph, Node& linear, BinaryKind kind, TensorId other) {
  const bool adds = kind == BinaryKind::add || kind == BinaryKind::sub;
  if (adds && is_denormal_guard(graph, other)) return false;
  const Shape& shape = graph[linear.output()].shape;
  linear.inputs.resize(4, kAbsent);
  TensorId& bias = linear.inputs[kBiasInput];
  TensorId& residual = linear.inputs[kResidualInput];
  const bool has_channels =
      graph[linear.input(1)].shape.rank() > 1 && (bias == kAbsent || graph[bias].is_constant());
  TensorId vector = has_channels ? per_channel(graph, other, shape.back()) : kAbsent;
  if (vector == kAbsent) {
    if (kind != BinaryKind::add || residual != kAbsent) return false;
    residual = other;
    return graph.symbols().elements(graph[other].shape) == graph.symbols().elements(shape);
  }
  const TensorId old_bias =
      bias == kAbsent ? kAbsent : graph.cast(graph.reshape(bias, {-1}), graph[vector].type);
  if (adds) {
    if (kind == BinaryKind::sub) vector = graph.unary("neg", vector);
    bias = bias == kAbsent ? vector : graph.binary("add", old_bias, vector);
    return true;
  }
  if ((kind != BinaryKind::mul && kind != BinaryKind::div) || residual != kAbsent) return false;
  if (kind == BinaryKind::div) vector = graph.unary("reciprocal", vector);
  linear.inputs[1] = scaled_weights(graph, linear, vector);
  if (bias != kAbsent) bias = graph.binary("mul", old_bias, vector);
  return linear.inputs[1] != kAbsent;
}

bool fuse_binary(Rewriter& graph, const Node& node) {
  const BinaryKind kind = binary_kind(node);
  if (kind > BinaryKind::div || node.attributes.has("activation")) return false;
  const bool commutes = kind == BinaryKind::add || kind == BinaryKind::mul;
  for (size_t side = 0; side < (commutes ? 2 : 1); ++side) {
    const Node* producer = open_producer(graph, node.input(side));
    if (producer == nullptr || !is_linear(*producer) ||
        graph[node.input(side)].shape != graph[node.output()].shape) {
      continue;
    }
    Node fused = *producer;
    if (!fold_operand(graph, fused, kind, node.input(1 - side))) continue;
    fused.outputs = node.outputs;
    graph.add(fused);
    return true;
  }
  return false;
}

bool fuse_activation(Rewriter& graph, const Node& node) {
  const Node* producer = open_producer(graph, node.input(0));
  const UnaryFunction function = read_function(node.attributes, "kind");
  if (producer == nullptr || function.kind > UnaryKind::tanh) return false;
  if (is_denormal(function.alpha) || is_denormal(function.beta)) return false;
  Node fused = *producer;
  write_function(fused.attributes, "activation", function);
  fused.outputs = node.outputs;
  graph.add(fused);
  return true;
}

}  // namespace

void fuse_epilogues(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    if (node.op == "Binary") return fuse_binary(graph, node);
    return node.op == "Unary" && fuse_activation(graph, node);
  });
}

}  // namespace skiff
