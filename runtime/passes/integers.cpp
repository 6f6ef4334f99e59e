// Each Quantize looks back for the Dequantize that its input came from, and replaces all between
// them with one operator on bytes.
#include "runtime/passes/integers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include "kernels/selection.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/evaluation.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

using Input = IntegerLinear::Input;

// Evaluates element-wise nodes on all 256 values of the one tensor of bytes that they start from.
class Tabulator {
 public:
  explicit Tabulator(Rewriter& graph) : graph_(graph) {}

  TensorId source() const { return source_; }

  // The node's output for each value; kAbsent if it depends on anything else.
  TensorId table_of(const Node& node) {
    if (--budget_ < 0) return kAbsent;
    if (node.op == "Lookup") {
      const TensorId positions = values_of(node.input(0));
      if (positions == kAbsent) return kAbsent;
      return graph_.op("Lookup", {positions, node.input(1)});
    }
    if (!has_trait(node, kTabulates)) return kAbsent;
    std::vector<TensorId> inputs = node.inputs;
    for (TensorId& id : inputs) {
      if (id == kAbsent) continue;
      const Tensor& input = graph_[id];
      if (input.is_constant() && input.shape.elements() == 1) {
        id = graph_.reshape(id, {});
        continue;
      }
      const bool is_parameter = node.op != "Binary" && &id != inputs.data();
      if (is_parameter || input.shape != graph_[node.output()].shape) return kAbsent;
      id = values_of(id);
      if (id == kAbsent) return kAbsent;
    }
    // Integer arithmetic can fail on values that never occur.
    if (node.op == "Binary" && !is_float(graph_[inputs[0]].type)) return kAbsent;
    return graph_.op(node.op, inputs, node.attributes);
  }

 private:
  TensorId values_of(TensorId id) {
    if (!is_byte(graph_[id].type)) {
      const Node* node = graph_.producer(id);
      return node != nullptr ? table_of(*node) : kAbsent;
    }
    if (const Node* before = graph_.private_producer(id, "Lookup")) return table_of(*before);
    if (source_ != kAbsent && source_ != id) return kAbsent;
    source_ = id;
    uint8_t all[256];
    std::iota(std::begin(all), std::end(all), 0);
    return graph_.constant(graph_[id].type, {256}, all);
  }

  Rewriter& graph_;
  TensorId source_ = kAbsent;
  int budget_ = 32;
};

bool make_lookup(Rewriter& graph, const Node& quantize) {
  Tabulator tabulator(graph);
  const TensorId table = tabulator.table_of(quantize);
  const TensorId source = tabulator.source();
  if (table == kAbsent || source == kAbsent || !graph[table].is_constant()) return false;
  const LoadedConstant entries(graph[table]);
  bool changes = entries.type != graph[source].type;
  for (int index = 0; index < 256; ++index)
    changes = changes || entries.as<uint8_t>()[index] != index;
  graph.assign(quantize.output(), changes ? graph.op("Lookup", {source, table}) : source);
  return true;
}

// Makes a clamp before the quantization part of it. False for any other function.
bool absorb(const UnaryFunction& function, ByteScale& scale) {
  if (function.kind == UnaryKind::identity) return true;
  if (function.kind != UnaryKind::clamp || !(function.alpha <= function.beta)) return false;
  const auto steps = [&](double real) {
    const float quotient = finite_factor(real) / static_cast<float>(scale.scale);
    const auto rounded =
        static_cast<int64_t>(std::nearbyint(std::clamp(quotient, -512.0F, 512.0F)));
    return std::clamp(rounded + scale.zero_point, scale.low, scale.high);
  };
  std::tie(scale.low, scale.high) = std::pair(steps(function.alpha), steps(function.beta));
  return true;
}

bool quantize_linear(Rewriter& graph, Node& node) {
  return node.input(Input::kResidual) == kAbsent && node.input(Input::kScale) == kAbsent &&
         graph.scalar_value(node.input(Input::kZeroPoint)).has_value();
}

bool quantize_binary(Rewriter& graph, Node& node) {
  const Bytes a = dequantized_from(graph, node.input(0));
  const Bytes b = dequantized_from(graph, node.input(1));
  if (!a || !b || binary_kind(node) > BinaryKind::mul) return false;
  node.op = "IntegerBinary";
  node.inputs = {a.id, b.id};
  a.scale.write(node.attributes, "a_");
  b.scale.write(node.attributes, "b_");
  // A few constants for each pixel would make runs shorter than a vector.
  const Shape& shape = graph[node.output()].shape;
  for (TensorId& id : node.inputs) {
    const Shape& own = graph[id].shape;
    if (graph[id].is_constant() && shape.rank() > 2 &&
        shape.product(shape.rank() - 2, shape.rank()) >= 0 && shape.back() < 64 &&
        own.elements() > 1 && own.elements() == own.back() && shape[shape.rank() - 2] <= 4096) {
      id = graph.op("Expand", {id, graph.integers(shape.slice(shape.rank() - 2, shape.rank()))});
    }
  }
  return true;
}

// Sums stay in 32 bits.
constexpr int64_t kMostAveraged = 1 << 23;

bool is_planar_average(Rewriter& graph, const Node& node) {
  const Shape kernel = node.attributes.shape("kernel");
  return node.attributes.word("kind", "max") == "average" &&
         graph[node.output()].shape.rank() <= 4 && !kernel.empty() &&
         kernel[0] * (graph[node.output()].shape.rank() == 4 ? kernel.back() : 1) <=
             kMostAveraged &&
         !node.attributes.has("output_extents");
}

bool is_bilinear(Rewriter& graph, const Node& node) {
  if (graph[node.output()].shape.rank() != 4 || node.attributes.word("mode", "") != "linear" ||
      node.attributes.flag("antialias") || node.attributes.has("float32_positions") ||
      node.attributes.word("coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    return false;
  }
  Evaluation evaluation(node, op_def(node.op), example_inputs(graph.graph(), node));
  for (size_t index = 1; index < node.inputs.size(); ++index) {
    if (node.inputs[index] != kAbsent)
      evaluation.give(index, example_value(graph.graph(), node.inputs[index]));
  }
  evaluation.infer();
  const Shape& from = graph[node.input(0)].shape;
  const Shape& to = graph[node.output()].shape;
  const std::span<const ResizeAxis> axes = static_cast<const Resize&>(*evaluation.op).axes();
  return axes[0].is_identity() && axes[3].is_identity() && from[0] == to[0] && from[3] == to[3];
}

// Pool, Resize and Softmax.
bool quantize_unary(Rewriter& graph, Node& node) {
  const Bytes x = dequantized_from(graph, node.input(0));
  const bool applies = x && ((node.op == "Pool" && is_planar_average(graph, node)) ||
                             (node.op == "Resize" && is_bilinear(graph, node)) ||
                             (node.op == "Softmax" && !node.attributes.flag("log")));
  if (!applies) return false;
  node.op = text("Integer", node.op);
  node.inputs[0] = x.id;
  x.scale.write(node.attributes, "a_");
  return true;
}

// A mean over neighbouring axes is an average pooling.
bool quantize_mean(Rewriter& graph, const Node& node, const Bytes& result) {
  const Bytes x = dequantized_from(graph, node.input(0));
  if (!x || node.attributes.word("kind", "sum") != "mean") return false;
  const Shape& shape = graph[x.id].shape;
  const uint32_t axes = reduced_axes_of(graph, node);
  const int first = std::countr_zero(axes), last = first + std::popcount(axes);
  if (axes == 0 || axes >> last != 0 || graph.is_empty(x.id)) return false;
  const Extent count = graph.symbols().product(shape, first, last);
  if (!graph.symbols().assume_at_most(count, kMostAveraged)) return false;
  graph.symbols().assume_at_most(1, count);
  Attributes attributes{
      {"kind", "average"}, {"output_extents", {1, 1}}, {"data_layout", kChannelsLast}};
  x.scale.write(attributes, "a_");
  result.scale.write(attributes);
  const TensorId lines = graph.reshape(x.id, {graph.symbols().product(shape, 0, first), 1, count,
                                              graph.symbols().product(shape, last, shape.rank())});
  graph.assign(result.id,
               graph.reshape(graph.op("IntegerPool", {lines}, attributes), graph[result.id].shape));
  return true;
}

bool fuse_quantize(Rewriter& graph, const Node& quantize) {
  Bytes result = bytes_of(graph, quantize);
  if (!result) return false;
  if (make_lookup(graph, quantize)) return true;
  const Node* producer = graph.private_producer(quantize.input(0));
  if (producer != nullptr && producer->op == "Unary") {
    if (!absorb(read_function(producer->attributes, "kind"), result.scale)) return false;
    producer = graph.private_producer(producer->input(0));
  }
  if (producer == nullptr) return false;
  Node fused = *producer;
  const bool is_linear = fused.op == "IntegerConv" || fused.op == "IntegerMatMul";
  if (is_linear || fused.op == "Binary") {
    if (!absorb(read_activation(fused.attributes), result.scale)) return false;
    fused.attributes.erase("activation").erase("alpha").erase("beta");
    if (!(is_linear ? quantize_linear : quantize_binary)(graph, fused)) return false;
  } else if (fused.op == "Reduce") {
    graph.begin_node(fused.name, fused.policy);
    return quantize_mean(graph, fused, result);
  } else if (fused.inputs.empty() || fused.input(0) == kAbsent || !quantize_unary(graph, fused)) {
    return false;
  }
  result.scale.write(fused.attributes);
  fused.outputs = quantize.outputs;
  graph.add(fused);
  return true;
}

// Moves an addition into the store of the convolution that gives one of its operands.
bool fuse_residual(Rewriter& graph, const Node& node) {
  if (binary_kind(node) != BinaryKind::add ||
      graph[node.input(0)].shape != graph[node.input(1)].shape) {
    return false;
  }
  for (size_t side = 0; side < 2; ++side) {
    const Node* producer = graph.private_producer(node.input(side));
    if (producer == nullptr || (producer->op != "IntegerConv" && producer->op != "IntegerMatMul") ||
        producer->input(Input::kResidual) != kAbsent) {
      continue;
    }
    const ByteScale written = ByteScale::read(producer->attributes);
    const ByteScale read = ByteScale::read(node.attributes, side == 0 ? "a_" : "b_");
    if (written.scale != read.scale || written.zero_point != read.zero_point) continue;
    Node fused = *producer;
    fused.inputs[Input::kResidual] = node.input(1 - side);
    ByteScale::read(node.attributes, side == 0 ? "b_" : "a_").write(fused.attributes, "b_");
    ByteScale::read(node.attributes).write(fused.attributes, "sum_");
    fused.outputs = node.outputs;
    graph.add(fused);
    return true;
  }
  return false;
}

}  // namespace

void compute_in_integers(Rewriter& graph) {
  const std::deque<Tensor>& tensors = graph.graph().tensors;
  const auto is_small = [](const Tensor& each) { return is_byte(each.type) || each.encoding; };
  if (std::none_of(tensors.begin(), tensors.end(), is_small)) return;
  use(Component::integers);
  move_conversions(graph);
  graph.sweep([&](const Node& node) { return fuse_integer_linear(graph, node); });
  graph.sweep(
      [&](const Node& node) { return node.op == "Quantize" && fuse_quantize(graph, node); });
  graph.sweep(
      [&](const Node& node) { return node.op == "IntegerBinary" && fuse_residual(graph, node); });
  absorb_zero_padding(graph);
}

}  // namespace skiff
