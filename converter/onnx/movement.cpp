// Constants, shapes, views, and operators that move elements.
#include <algorithm>

#include "converter/onnx/node.h"
#include "converter/onnx/scope.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

void identity(OnnxNode& node) { node.set_value(0, node.value(0)); }

TensorId constant_value(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  if (node.has("sparse_value")) return node.tensor("sparse_value");
  if (node.has("value_int")) return graph.integer(node.integer("value_int"));
  if (node.has("value_ints")) return graph.integers(node.integers("value_ints"));
  if (node.has("value_float")) return graph.scalar(node.real("value_float", 0));
  if (node.has("value_floats")) return node.floats("value_floats");
  require_supported(!node.has("value_string") && !node.has("value_strings"),
                    "element type string is not supported");
  return node.tensor("value");
}

void constant(OnnxNode& node) {
  node.set_output(node.scope().shared_constant(constant_value(node)));
}

void constant_of_shape(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId value = node.has("value") ? node.tensor("value") : graph.scalar(0);
  require(graph[value].shape.elements() == 1, "its value is not one element");
  graph[value].shape = {};
  node.emit("Expand", {value, node.input()});
}

void size(OnnxNode& node) {
  node.set_output(node.graph.reduce("prod", node.graph.op("Shape", {node.input()}), {0}, false));
}

// For an operator that only rearranges input 0, which may then have fewer than 8 bits.
void rearrange(OnnxNode& node, std::vector<TensorId> parameters, Attributes attributes = {}) {
  int bits = 0;
  std::erase(parameters, kAbsent);
  parameters.insert(parameters.begin(), node.widened_input(0, &bits));
  const TensorId result =
      node.graph.op(node.op_type(), std::move(parameters), std::move(attributes));
  node.set_value(0, {.tensor = result, .packed_bits = bits});
}

void reshape(OnnxNode& node) {
  rearrange(node, {node.list_operand(1, "shape")}, {{"zero_copies", !node.flag("allowzero")}});
}

void with_axes(OnnxNode& node) { rearrange(node, {node.list_operand(1, "axes")}); }

void transpose(OnnxNode& node) {
  Attributes attributes;
  if (node.has("perm")) attributes.set({"order", node.integers("perm")});
  rearrange(node, {}, attributes);
}

// Whether input `index` is a constant with no element below `least`.
bool is_at_least(OnnxNode& node, size_t index, int64_t least) {
  const Tensor* tensor = node.constant_input(index);
  if (tensor == nullptr) return false;
  const Shape values = LoadedConstant(*tensor).integers();
  return std::all_of(values.begin(), values.end(), [&](int64_t value) { return value >= least; });
}

// Skiff's Slice is NumPy's. Going backwards, ONNX's starts no earlier than at the first element,
// and to ONNX Runtime an end that is the largest integer means the whole way.
void adapt_backward_bounds(OnnxNode& node, TensorId axes, TensorId& starts, TensorId& ends) {
  GraphBuilder& graph = node.graph;
  const TensorId backwards =
      graph.binary("less", graph.cast(node.input(4), DType::i64), graph.integer(0));
  ends = graph.cast(ends, DType::i64);
  const TensorId is_open =
      graph.binary("bit_or", graph.binary("equal", ends, graph.integer(INT32_MAX)),
                   graph.binary("equal", ends, graph.integer(INT64_MAX)));
  ends = graph.op("Select",
                  {graph.binary("bit_and", backwards, is_open), graph.integer(INT64_MIN), ends});
  if (is_at_least(node, 1, -1)) return;
  if (axes == kAbsent) axes = range_below(graph, graph.op("Shape", {starts}));
  const TensorId extents = graph.op("Gather", {graph.op("Shape", {node.input()}), axes});
  starts = graph.binary("max", graph.cast(starts, DType::i64), graph.unary("neg", extents));
}

void slice(OnnxNode& node) {
  TensorId starts = node.list_operand(1, "starts"), ends = node.list_operand(2, "ends");
  const TensorId axes = node.list_operand(3, "axes");
  require(starts != kAbsent && ends != kAbsent, "its starts or ends are missing");
  if (node.has_input(4) && !is_at_least(node, 4, 0))
    adapt_backward_bounds(node, axes, starts, ends);
  node.emit("Slice", {node.input(), starts, ends, axes, node.optional_input(4)});
}

void split(OnnxNode& node) {
  const size_t parts = node.output_count();
  require(node.integer("num_outputs", static_cast<int64_t>(parts)) == static_cast<int64_t>(parts),
          "num_outputs is not the number of its outputs");
  node.emit_n("Split", {node.input(), node.list_operand(1, "split")}, parts, node.copy("axis"));
}

void concat(OnnxNode& node) {
  node.emit("Concat", node.inputs(), {{"axis", node.integer("axis")}});
}

constexpr Handler kHandlers[] = {
    {"Concat", concat},
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"Expand", same_in_skiff},
    {"Flatten", same_in_skiff, "axis"},
    {"Gather", same_in_skiff, "axis"},
    {"Identity", identity},
    {"Reshape", reshape},
    {"Shape", same_in_skiff, "start end"},
    {"Size", size},
    {"Slice", slice},
    {"Split", split},
    {"Squeeze", with_axes},
    {"Tile", same_in_skiff},
    {"Transpose", transpose},
    {"Unsqueeze", with_axes},
};

}  // namespace

std::span<const Handler> movement_handlers() { return kHandlers; }

}  // namespace skiff::onnx
