#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/optimize.h"

namespace skiff {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Every view becomes one Reshape of the first tensor in its chain.
bool merge_views(Rewriter& graph, const Node& node) {
  const Node* before = graph.producer(node.input(0), "Reshape");
  const TensorId source = before != nullptr ? before->input(0) : node.input(0);
  const Shape& shape = graph[node.output()].shape;
  if (graph[source].shape == shape) {
    graph.assign(node.output(), source);
    return true;
  }
  if (node.op == "Reshape" && before == nullptr) return false;
  graph.op_into(node.outputs, "Reshape", {source, graph.integers(shape)});
  return true;
}

bool keeps_everything(Rewriter& graph, const Node& node) {
  if (node.op == "Concat") return node.inputs.size() == 1;
  if (word_index("Expand Slice Pad Resize", node.op) < 0) return false;
  if (graph[node.input(0)].shape != graph[node.output()].shape) return false;
  if (node.op == "Resize")
    return node.attributes.word("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  if (node.op == "Pad") {
    const std::vector<Extent> pads = elements_of(graph.graph(), node.input(1));
    return std::all_of(pads.begin(), pads.end(), [](Extent pad) { return pad == 0; });
  }
  if (node.input(4) == kAbsent) return true;
  for (const int64_t step : integers_of(graph.graph(), node.input(4))) {
    if (step < 0) return false;
  }
  return true;
}

bool simplify_binary(Rewriter& graph, const Node& node) {
  if (node.attributes.has("activation") || !is_float(graph[node.output()].type)) return false;
  const BinaryKind kind = binary_kind(node);
  const bool commutes = kind == BinaryKind::add || kind == BinaryKind::mul ||
                        kind == BinaryKind::max || kind == BinaryKind::min;
  TensorId x = node.input(0);
  TensorId other = node.input(1);
  if (commutes && graph[x].is_constant()) std::swap(x, other);
  const std::optional<double> value = graph.scalar_value(other);
  if (!value || std::isnan(*value) || graph[x].shape != graph[node.output()].shape) return false;

  Attributes function;
  if (kind == BinaryKind::max) {
    write_function(function, "kind", {UnaryKind::clamp, *value, kInfinity});
  } else if (kind == BinaryKind::min) {
    write_function(function, "kind", {UnaryKind::clamp, -kInfinity, *value});
  } else if (kind == BinaryKind::prelu) {
    write_function(function, "kind", {UnaryKind::leaky_relu, *value, 0});
  } else if (kind == BinaryKind::pow && (*value == 2 || *value == 0.5)) {
    function.set({"kind", *value == 2 ? "square" : "sqrt"});
  } else if (kind == BinaryKind::pow && *value == 3) {
    graph.op_into(node.outputs, "Binary", {graph.unary("square", x), x}, {{"kind", "mul"}});
    return true;
  } else if (*value == 1 &&
             (kind == BinaryKind::mul || kind == BinaryKind::div || kind == BinaryKind::pow)) {
    graph.assign(node.output(), x);
    return true;
  } else if (graph[x].type == DType::f32 && graph[other].type != DType::f32 &&
             std::abs(*value) < 0x1p24 && static_cast<float>(*value) == *value) {
    // An exponent of another type would take the power to double.
    graph.op_into(node.outputs, "Binary", {x, graph.scalar(*value)}, node.attributes);
    return true;
  } else {
    return false;
  }
  graph.op_into(node.outputs, "Unary", {x}, function);
  return true;
}

bool merge_clamps(Rewriter& graph, const Node& node) {
  const Node* before = graph.private_producer(node.input(0), "Unary");
  if (before == nullptr) return false;
  const UnaryFunction first = read_function(before->attributes, "kind");
  const UnaryFunction second = read_function(node.attributes, "kind");
  if (first.kind != UnaryKind::clamp || second.kind != UnaryKind::clamp) return false;
  const auto both = [&](double x) { return reference::apply(second, reference::apply(first, x)); };
  Attributes function;
  write_function(function, "kind", {UnaryKind::clamp, both(-kInfinity), both(kInfinity)});
  graph.op_into(node.outputs, "Unary", before->inputs, function);
  return true;
}

}  // namespace

void simplify(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    if (node.op == "Binary") return simplify_binary(graph, node);
    if (op_def(node.op).view && !op_def(node.op).never_fold) return merge_views(graph, node);
    if (!keeps_everything(graph, node)) return false;
    graph.assign(node.output(), node.input(0));
    return true;
  });
  graph.sweep([&](const Node& node) { return node.op == "Unary" && merge_clamps(graph, node); });
}

}  // namespace skiff
