#include <algorithm>
#include <map>

#include "runtime/ops/movement.h"
#include "runtime/ops/normalization.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// A tensor that is `source` transposed by `order`.
struct Transposed {
  TensorId source = kAbsent;
  Shape order;
};

Transposed as_transposed(Rewriter& graph, TensorId id) {
  const Node* node = graph.producer(id, "Transpose");
  if (node == nullptr) return {};
  return {node->input(0), transpose_order(node->attributes, graph[id].shape.rank())};
}

bool moves_data(const Shape& shape, const Shape& order) {
  int64_t previous = -1;
  for (const int64_t axis : order) {
    if (shape[static_cast<int>(axis)] == 1) continue;
    if (axis < previous) return true;
    previous = axis;
  }
  return false;
}

// Whether a convolution is among the nearest nodes that lead to `id` and keep its layout.
bool follows_convolution(Rewriter& graph, TensorId id, int& nodes_left) {
  const Node* node = id != kAbsent ? graph.producer(id) : nullptr;
  if (node == nullptr || --nodes_left < 0) return false;
  if (node->op == "Conv" || node->op == "ConvTranspose") return true;
  if (word_index("Unary Binary Normalize Concat Slice Pad Resize", node->op) < 0) return false;
  return std::any_of(node->inputs.begin(), node->inputs.end(),
                     [&](TensorId input) { return follows_convolution(graph, input, nodes_left); });
}

// The order after a convolution, which another is likely to undo. With three axes the order alone
// does not tell, since it also transposes a batch of matrices.
bool restores_channels_first(Rewriter& graph, const Transposed& tensor) {
  const Shape& order = tensor.order;
  if (order.rank() < 3 || order[0] != 0) return false;
  for (int axis = 2; axis < order.rank(); ++axis) {
    if (order[axis] != axis - 1) return false;
  }
  int nodes_left = 32;
  return order.rank() > 3 || follows_convolution(graph, tensor.source, nodes_left);
}

// Gives the node's output as a transpose of `result`.
void finish(Rewriter& graph, const Node& node, TensorId result, const Shape& order) {
  graph[result].origin = node.output();
  graph[result].origin_order = order;
  if (graph[result].name.empty()) graph[result].name = graph[node.output()].name;
  graph.op_into(node.outputs, "Transpose", {result}, {{"order", order}});
}

bool merge_transposes(Rewriter& graph, const Node& node) {
  const int rank = graph[node.output()].shape.rank();
  Transposed merged{node.input(0), transpose_order(node.attributes, rank)};
  const Transposed before = as_transposed(graph, node.input(0));
  if (before.source != kAbsent) merged = {before.source, permuted(before.order, merged.order)};
  if (merged.order == identity_order(rank)) {
    graph.assign(node.output(), merged.source);
    return true;
  }
  if (before.source == kAbsent) return false;
  graph.op_into(node.outputs, "Transpose", {merged.source}, {{"order", merged.order}});
  return true;
}

// For operators that treat all inputs alike, along every axis but perhaps the attribute "axis".
bool sink_through_all_inputs(Rewriter& graph, const Node& node) {
  const int rank = graph[node.output()].shape.rank();
  Transposed lead;
  for (const TensorId id : node.inputs) {
    const Transposed candidate = as_transposed(graph, id);
    if (candidate.source == kAbsent || candidate.order.rank() != rank) continue;
    if (lead.source == kAbsent || graph[id].bytes() > graph[lead.source].bytes()) lead = candidate;
  }
  if (lead.source == kAbsent) return false;
  const Shape undo = inverse_order(lead.order);
  const auto full_shape = [&](TensorId id) {
    Shape shape = Shape::filled(rank - graph[id].shape.rank(), 1);
    shape.append(graph[id].shape);
    return shape;
  };
  const bool is_free = std::all_of(node.inputs.begin(), node.inputs.end(), [&](TensorId id) {
    return graph[id].is_constant() || as_transposed(graph, id).order == lead.order ||
           !moves_data(full_shape(id), undo);
  });
  if (!is_free && !restores_channels_first(graph, lead)) return false;

  const auto undone = [&](TensorId id) {
    const Transposed input = as_transposed(graph, id);
    if (input.order == lead.order) return input.source;
    if (graph[id].shape.rank() == rank) return graph.transpose(id, undo);
    if (graph[id].shape.elements() == 1) return id;
    return graph.transpose(graph.reshape(id, full_shape(id)), undo);
  };
  std::map<TensorId, TensorId> made;  // a Concat may name one tensor very often
  std::vector<TensorId> inputs = node.inputs;
  for (TensorId& id : inputs) {
    const auto [entry, is_new] = made.try_emplace(id);
    if (is_new) entry->second = undone(id);
    id = entry->second;
  }
  Attributes attributes = node.attributes;
  if (node.op == "Concat" || node.op == "Softmax") {
    const int axis = resolve_axis(attributes.integer("axis", node.op == "Concat" ? 0 : -1), rank);
    attributes.set({"axis", lead.order[axis]});
  }
  finish(graph, node, graph.op(node.op, inputs, attributes), lead.order);
  return true;
}

// For operators on input 0 whose input `axes_input` lists the axes that the others speak of.
bool sink_through_axes(Rewriter& graph, const Node& node, size_t axes_input, int64_t count) {
  const Transposed input = as_transposed(graph, node.input(0));
  if (input.source == kAbsent) return false;
  const TensorId given = node.input(axes_input);
  if (given != kAbsent && !graph[given].is_constant()) return false;
  Shape axes = integers_of(graph.graph(), given);
  if (axes.empty()) axes = identity_order(static_cast<int>(count));
  for (int64_t& axis : axes) axis = input.order[resolve_axis(axis, input.order.rank())];
  std::vector<TensorId> inputs = node.inputs;
  inputs.resize(std::max(inputs.size(), axes_input + 1), kAbsent);
  inputs[0] = input.source;
  inputs[axes_input] = graph.integers(axes);
  finish(graph, node, graph.op(node.op, inputs, node.attributes), input.order);
  return true;
}

// Only for a list of channels, since a shuffle is one.
bool sink_through_gather(Rewriter& graph, const Node& node) {
  const Transposed input = as_transposed(graph, node.input(0));
  if (input.source == kAbsent || !restores_channels_first(graph, input) ||
      graph[node.input(1)].shape.rank() != 1 || node.attributes.has("batch_dims") ||
      resolve_axis(node.attributes.integer("axis", 0), input.order.rank()) != 1) {
    return false;
  }
  Attributes attributes = node.attributes;
  attributes.set({"axis", input.order[1]});
  finish(graph, node, graph.op("Gather", {input.source, node.input(1)}, attributes), input.order);
  return true;
}

bool sink_through_reduce(Rewriter& graph, const Node& node) {
  const Transposed input = as_transposed(graph, node.input(0));
  if (input.source == kAbsent) return false;
  const int rank = input.order.rank();
  const uint32_t reduced = reduced_axes_of(graph, node);
  if (reduced == 0) return false;
  Shape axes;
  for (int axis = 0; axis < rank; ++axis) {
    if ((reduced >> axis & 1) != 0) axes.push_back(input.order[axis]);
  }
  const TensorId result =
      graph.reduce(node.attributes.word("kind", "sum"), input.source, axes, true);
  if (graph[node.output()].shape.rank() == rank) {
    finish(graph, node, result, input.order);
  } else {
    const TensorId shape = graph.integers(graph[node.output()].shape);
    graph.op_into(node.outputs, "Reshape", {graph.transpose(result, input.order), shape});
  }
  return true;
}

// For Quantize and Dequantize, unless their scales are blocked.
bool sink_through_scaling(Rewriter& graph, const Node& node) {
  const Transposed input = as_transposed(graph, node.input(0));
  const Shape& scales = graph[node.input(1)].shape;
  if (input.source == kAbsent || (scales.rank() > 1 && scales.elements() != 1)) return false;
  Attributes attributes = node.attributes;
  if (scales.elements() != 1) {
    const int axis = resolve_axis(attributes.integer("axis", 1), input.order.rank());
    attributes.set({"axis", input.order[axis]});
  }
  std::vector<TensorId> inputs = node.inputs;
  inputs[0] = input.source;
  finish(graph, node, graph.op(node.op, inputs, attributes), input.order);
  return true;
}

// Where that makes the channels last, or the axis of a layer normalization.
bool sink_through_normalize(Rewriter& graph, const Node& node) {
  const Transposed input = as_transposed(graph, node.input(0));
  if (input.source == kAbsent) return false;
  const int rank = input.order.rank();
  const Normalization given = Normalize(node).normalization_of(graph[node.output()].shape);
  Normalization how = given;
  how.axes = 0;
  for (int axis = 0; axis < rank; ++axis) how.axes |= (given.axes >> axis & 1) << input.order[axis];
  how.channel_axis = static_cast<int>(input.order[given.channel_axis]);
  const bool has_channels = node.attributes.has("channel_axis");
  const bool gains =
      has_channels ? how.channel_axis == rank - 1 : how.axes == uint32_t{1} << (rank - 1);
  if (!gains &&
      !(restores_channels_first(graph, input) && how.axes == (uint32_t{1} << (rank - 1)) - 2))
    return false;
  std::vector<TensorId> inputs = node.inputs;
  inputs[0] = input.source;
  for (TensorId& id : std::span(inputs).subspan(1)) {
    if (id != kAbsent) id = graph.transpose(id, inverse_order(input.order));
  }
  finish(graph, node,
         graph.op(node.op, inputs, normalize_attributes(how, graph[input.source].shape)),
         input.order);
  return true;
}

bool swaps_last_two(const Shape& order) {
  const int rank = order.rank();
  return rank >= 2 && order[rank - 1] == rank - 2 &&
         order.slice(0, rank - 2) == identity_order(rank - 2);
}

bool absorb_into_matmul(Rewriter& graph, const Node& node) {
  const Transposed b = as_transposed(graph, node.input(1));
  if (!swaps_last_two(b.order)) return false;
  Node product = node;
  product.inputs[1] = b.source;
  product.attributes.set({"transpose_b", !node.attributes.flag("transpose_b")});
  graph.add(product);
  return true;
}

bool sink(Rewriter& graph, const Node& node) {
  const OpName& op = node.op;
  if (op == "Transpose") return merge_transposes(graph, node);
  if (op == "Reduce") return sink_through_reduce(graph, node);
  if (op == "Gather") return sink_through_gather(graph, node);
  if (op == "Quantize" || op == "Dequantize") return sink_through_scaling(graph, node);
  if (op == "Normalize") return sink_through_normalize(graph, node);
  if (op == "MatMul") return absorb_into_matmul(graph, node);
  if (op == "Slice")
    return sink_through_axes(graph, node, 3, graph[node.input(1)].shape.elements());
  if (op == "Pad" || op == "Resize") {
    return sink_through_axes(graph, node, 3, graph[node.input(0)].shape.rank());
  }
  const bool alike = op == "Unary" || op == "Binary" || op == "Select" || op == "Cast" ||
                     op == "Concat" || (op == "Softmax" && !node.attributes.flag("flatten"));
  return alike && sink_through_all_inputs(graph, node);
}

}  // namespace

void sink_transposes(Rewriter& graph, bool (*further)(Rewriter&, const Node&)) {
  graph.sweep([&](const Node& node) {
    return sink(graph, node) || (further != nullptr && further(graph, node));
  });
  // Sinking wraps other inputs in transposes, which may meet older ones.
  graph.sweep(
      [&](const Node& node) { return node.op == "Transpose" && merge_transposes(graph, node); });
}

void drop_trivial_transposes(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    if (node.op != "Transpose") return false;
    const Shape& from = graph[node.input(0)].shape;
    if (moves_data(from, transpose_order(node.attributes, from.rank()))) return false;
    const TensorId shape = graph.integers(graph[node.output()].shape);
    graph.op_into(node.outputs, "Reshape", {node.input(0), shape});
    return true;
  });
}

}  // namespace skiff
