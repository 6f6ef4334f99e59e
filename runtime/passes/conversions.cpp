// Quantize and Dequantize are monotonic and act on each element alone, so they commute exactly with
// whatever only moves or selects elements.
#include <algorithm>

#include "kernels/selection.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/integers.h"
#include "runtime/passes/quantized_tensors.h"

namespace skiff {
namespace {

constexpr size_t kPadValue = 2;
constexpr int kFurthestHoist = 16;

// The inputs whose elements appear in the node's only output.
std::vector<size_t> selected_inputs(const Node& node) {
  const Attributes& attributes = node.attributes;
  if (node.outputs.size() != 1) return {};
  const bool selects =
      node.op == "Pad" || (node.op == "Pool" && attributes.word("kind", "max") == "max") ||
      (node.op == "Reduce" && word_index("max min", attributes.word("kind", "sum")) >= 0) ||
      (node.op == "Resize" && attributes.word("mode", "nearest") == "nearest" &&
       attributes.word("coordinate_transformation_mode", "") != "tf_crop_and_resize");
  return selects ? std::vector<size_t>{0} : moved_inputs(node);
}

// Converts `from` as `scale` says, into `to` or a new tensor.
TensorId convert(Rewriter& graph, std::string_view op, TensorId from, const ByteScale& scale,
                 TensorId to = kAbsent) {
  if (to == kAbsent) to = graph.tensor();
  graph.op_into({to}, op,
                {from, graph.scalar(scale.scale),
                 graph.scalar(static_cast<double>(scale.zero_point), scale.type)});
  return to;
}

std::optional<double> pad_value(Rewriter& graph, const Node& pad) {
  const TensorId value = pad.input(kPadValue);
  return value == kAbsent || graph[value].shape.elements() == 0 ? 0 : graph.scalar_value(value);
}

void quantize_pad_value(Rewriter& graph, Node& pad, double value, const ByteScale& scale) {
  pad.inputs.resize(std::max(pad.inputs.size(), kPadValue + 1));
  pad.inputs[kPadValue] = convert(graph, "Quantize", graph.scalar(value), scale);
}

bool sink_dequantize(Rewriter& graph, const Node& node) {
  const bool ranks = node.op == "ArgReduce";
  const std::vector<size_t> selected = ranks ? std::vector<size_t>{0} : selected_inputs(node);
  if (selected.empty() || (node.op == "Pad" && pad_value(graph, node) != 0.0)) return false;
  const Bytes first = dequantized_from(graph, node.input(0));
  Node moved = node;
  for (const size_t index : selected) {
    const Bytes input = dequantized_from(graph, node.input(index));
    if (!input || input.scale != first.scale) return false;
    moved.inputs[index] = input.id;
  }
  if (node.op == "Pad") quantize_pad_value(graph, moved, 0, first.scale);
  if (!ranks) moved.outputs = {graph.tensor()};
  graph.add(moved);
  if (!ranks) convert(graph, "Dequantize", moved.output(), first.scale, node.output());
  return true;
}

// Rows of an embedding table are expanded after they are picked, so the table stays small.
bool gather_encoded_rows(Rewriter& graph, const Node& node) {
  const Tensor& table = graph[node.input(0)];
  if (!table.encoding || node.attributes.integer("axis", 0) != 0 || table.shape.rank() != 2) {
    return false;
  }
  const auto rows_of = [&](TensorId id) {
    return id == kAbsent ? kAbsent : graph.op("Gather", {id, node.input(1)}, node.attributes);
  };
  if (table.encoding.scales == kAbsent) {
    graph.assign(node.output(), graph.cast(rows_of(table.encoding.values), DType::f32));
    return true;
  }
  const Shape& scales = graph[table.encoding.scales].shape;
  const int64_t block = table.shape[1] / scales[1];
  const bool shared = scales[0] == 1;
  if (shared ? scales[1] != 1 && block != 1 : scales[0] != table.shape[0]) return false;
  const auto parameters = [&](TensorId id) {
    return shared && id != kAbsent ? graph.reshape(id, {-1}) : rows_of(id);
  };
  graph.op_into(node.outputs, "Dequantize",
                {rows_of(table.encoding.values), parameters(table.encoding.scales),
                 parameters(table.encoding.zero_points)},
                {{"axis", -1}, {"block_size", shared ? 0 : block}, {"to", table.type}});
  return true;
}

const Node* passable_producer(Rewriter& graph, TensorId id) {
  const Node* node = graph.private_producer(id);
  if (node == nullptr || selected_inputs(*node).empty() ||
      (node->op == "Pad" && !pad_value(graph, *node))) {
    return nullptr;
  }
  // Above these there would be much more to quantize.
  return has_trait(*node, kShrinks) ? nullptr : node;
}

TensorId quantize_early(Rewriter& graph, TensorId real, const ByteScale& scale, int depth) {
  const Node* producer = depth < kFurthestHoist ? passable_producer(graph, real) : nullptr;
  if (producer == nullptr) return convert(graph, "Quantize", real, scale);
  Node moved = *producer;
  for (const size_t index : selected_inputs(moved)) {
    moved.inputs[index] = quantize_early(graph, moved.inputs[index], scale, depth + 1);
  }
  if (moved.op == "Pad")
    quantize_pad_value(graph, moved, pad_value(graph, moved).value_or(0), scale);
  moved.outputs = {graph.tensor()};
  graph.add(moved);
  return moved.output();
}

bool hoist_quantize(Rewriter& graph, const Node& node) {
  const Bytes result = bytes_of(graph, node);
  if (!result || passable_producer(graph, node.input(0)) == nullptr) return false;
  graph.assign(node.output(), quantize_early(graph, node.input(0), result.scale, 0));
  return true;
}

Bytes with_parameters(Rewriter& graph, TensorId id, TensorId scale, TensorId zero_point) {
  const std::optional<double> step = graph.scalar_value(scale);
  const std::optional<double> zero = zero_point == kAbsent ? 0 : graph.scalar_value(zero_point);
  if (!is_byte(graph[id].type) || !step || !zero || *step <= 0 || graph[scale].type != DType::f32) {
    return {};
  }
  return {id, {graph[id].type, *step, static_cast<int64_t>(*zero)}};
}

}  // namespace

Bytes bytes_of(Rewriter& graph, const Node& conversion) {
  TensorId id = conversion.input(0), real = conversion.output();
  if (conversion.op == "Quantize") std::swap(id, real);
  if (graph[real].type != DType::f32 || conversion.attributes.integer("bits", 0) != 0) return {};
  return with_parameters(graph, id, conversion.input(1), conversion.input(2));
}

Bytes dequantized_from(Rewriter& graph, TensorId real) {
  const Tensor& tensor = graph[real];
  if (tensor.encoding && tensor.type == DType::f32) {
    return with_parameters(graph, tensor.encoding.values, tensor.encoding.scales,
                           tensor.encoding.zero_points);
  }
  const Node* node = graph.producer(real, "Dequantize");
  return node != nullptr ? bytes_of(graph, *node) : Bytes{};
}

void move_conversions(Rewriter& graph) {
  constexpr bool kHasGather = has_operator("Gather");
  graph.sweep([&](const Node& node) {
    return sink_dequantize(graph, node) ||
           (kHasGather && node.op == "Gather" && gather_encoded_rows(graph, node));
  });
  if constexpr (has_operator("ConvTranspose"))
    graph.sweep([&](const Node& node) { return split_transposed_convolution(graph, node); });
  graph.sweep(
      [&](const Node& node) { return node.op == "Quantize" && hoist_quantize(graph, node); });
}

}  // namespace skiff
