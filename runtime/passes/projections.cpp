// The matrix products of a transformer: those of Q, K and V, which as one read their input and wake
// the threads once, and those that exporters flatten to two axes.
#include <algorithm>
#include <set>

#include "runtime/ops/attention.h"
#include "runtime/ops/elementwise.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

constexpr size_t kProjections = 3;

// A product with a constant matrix, which only the attention reads.
const Node* projection_behind(Rewriter& graph, TensorId id) {
  const Node* node = graph.private_producer(id, "MatMul");
  if (node == nullptr || node->attributes.has("activation") ||
      node->attributes.flag("transpose_a") || node->input(kResidualInput) != kAbsent) {
    return nullptr;
  }
  const Tensor& weights = graph[node->input(1)];
  const TensorId bias = node->input(kBiasInput);
  // Joining would lose the small form in which weights are stored.
  const bool is_plain = weights.is_constant() && !weights.encoding && weights.shape.rank() == 2;
  return is_plain && (bias == kAbsent || graph[bias].is_constant()) ? node : nullptr;
}

// Restates an operand's strides, for when its rows of `width` become columns [column, column +
// width) of rows of `total`. False where it reads from the end of one row into the next.
bool widen(Symbols& symbols, Attributes& attributes, size_t role, int64_t width, int64_t column,
           int64_t total) {
  const Shape sizes = attributes.shape("sizes");
  Shape extents{2, sizes[role == AttentionLayout::q ? 0 : 1]};  // the offset counts as one step
  extents.append(attributes.shape("grid"));
  Shape numbers = attributes.shape(AttentionLayout::kNames[role]);
  int64_t reach = sizes[role == AttentionLayout::v ? 3 : 2];
  if (is_symbolic(reach)) return false;
  for (int at = 0; at < numbers.rank(); ++at) {
    const Extent rest = is_symbolic(numbers[at]) ? 0 : numbers[at] % width;
    const bool is_whole = symbols.common_factor(numbers[at], width) == width;
    if (symbols.example(numbers[at]) < 0 ||
        (!is_whole && (is_symbolic(numbers[at]) || is_symbolic(extents[at])))) {
      return false;
    }
    if (rest != 0) reach += rest * (extents[at] - 1);
    numbers[at] = symbols.add(symbols.multiply(symbols.divide(numbers[at], width), total), rest);
  }
  numbers[0] = symbols.add(numbers[0], column);
  attributes.set({AttentionLayout::kNames[role], numbers});
  return reach <= width;
}

bool merge_projections(Rewriter& graph, const Node& node) {
  const Node* products[kProjections];
  int64_t total = 0;
  for (size_t role = 0; role < kProjections; ++role) {
    const Node* product = products[role] = projection_behind(graph, node.input(role));
    if (product == nullptr || product->input(0) != products[0]->input(0) ||
        product->attributes.flag("transpose_b") != products[0]->attributes.flag("transpose_b")) {
      return false;
    }
    total += graph[node.input(role)].shape.back();
  }
  Node attention = node;
  int64_t column = 0;
  for (size_t role = 0; role < kProjections; ++role) {
    const int64_t width = graph[node.input(role)].shape.back();
    if (!widen(graph.symbols(), attention.attributes, role, width, column, total)) return false;
    column += width;
  }
  std::vector<TensorId> weights;
  std::vector<TensorId> biases;
  for (const Node* product : products) {
    const TensorId bias = product->input(kBiasInput);
    const Shape width{graph[product->output()].shape.back()};
    weights.push_back(product->input(1));
    biases.push_back(bias != kAbsent
                         ? graph.cast(graph.reshape(bias, width), DType::f32)
                         : graph.op("Expand", {graph.scalar(0), graph.integers(width)}));
  }
  const Node& first = *products[0];
  graph.begin_node(first.name, first.policy);
  const TensorId joined = graph.concat(weights, first.attributes.flag("transpose_b") ? 0 : 1);
  const TensorId all =
      graph.op("MatMul", {first.input(0), joined, graph.concat(biases, 0)}, first.attributes);
  std::fill_n(attention.inputs.begin(), kProjections, all);
  graph.add(attention);
  return true;
}

// The node's result before the reshape of its input `side`, or kAbsent.
TensorId before_reshape(Rewriter& graph, const Node& node, size_t side, TensorId source) {
  const Shape& shape = graph[node.output()].shape;
  const Shape& flat = graph[source].shape;
  if (graph[node.input(side)].shape != shape || shape.empty() || flat.empty()) return kAbsent;
  std::vector<TensorId> inputs = node.inputs;
  inputs[side] = source;
  if (node.op == "Binary") {
    TensorId& other = inputs[1 - side];
    const Shape& given = graph[other].shape;
    const bool per_column =
        given.elements() == 1 || (given.elements() == given.back() && given.back() == flat.back());
    if (graph[other].is_constant() && per_column) {
      other = graph.reshape(other, {-1});
    } else if (given == shape && binary_kind(node) == BinaryKind::add) {
      other = graph.reshape(other, flat);
    } else {
      return kAbsent;
    }
  }
  return graph.op(node.op, inputs, node.attributes);
}

}  // namespace

void move_epilogues_before_reshapes(Rewriter& graph) {
  std::set<TensorId> moved;
  const bool changed = graph.sweep([&](const Node& node) {
    if ((node.op != "Unary" && node.op != "Binary") || graph[node.output()].type != DType::f32 ||
        graph.is_empty(node.output())) {
      return false;
    }
    for (size_t side = 0; side < node.inputs.size(); ++side) {
      const Node* reshape = graph.private_producer(node.input(side), "Reshape");
      const Node* before = reshape != nullptr ? graph.private_producer(reshape->input(0)) : nullptr;
      if (before == nullptr || (before->op != "MatMul" && !moved.contains(before->output())))
        continue;
      const TensorId result = before_reshape(graph, node, side, before->output());
      if (result == kAbsent) continue;
      moved.insert(result);
      graph.op_into(node.outputs, "Reshape", {result, graph.integers(graph[node.output()].shape)});
      return true;
    }
    return false;
  });
  if (changed) simplify(graph);
}

void merge_attention_projections(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    return node.op == "StridedAttention" && merge_projections(graph, node);
  });
}

}  // namespace skiff
