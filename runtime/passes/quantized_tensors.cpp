#include "runtime/passes/quantized_tensors.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/selection.h"
#include "runtime/ops/custom_binding.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

bool moves_between_equals(const Graph& graph, const Node& node) {
  std::vector<TensorId> operands = node.outputs;
  const std::vector<size_t> moved = moved_inputs(node);
  for (const size_t index : moved) operands.push_back(node.input(index));
  std::erase(operands, kAbsent);
  const auto first = std::find_if(operands.begin(), operands.end(),
                                  [&](TensorId id) { return bool{graph[id].quantization}; });
  if (moved.empty() || first == operands.end()) return false;
  const Tensor& model = graph[*first];
  return model.quantization.scales.size() == 1 &&
         std::all_of(operands.begin(), operands.end(), [&](TensorId id) {
           const Quantization& own = graph[id].quantization;
           return graph[id].type == model.type &&
                  (!own || (own.scales == model.quantization.scales &&
                            own.zero_points == model.quantization.zero_points));
         });
}

bool sees_integers(const Graph& graph, const Node& node) {
  const auto is_body = [](const Attribute& each) { return each.kind == Attribute::Kind::graph; };
  return has_trait(node, kConverts) ||
         std::any_of(node.attributes.begin(), node.attributes.end(), is_body) ||
         moves_between_equals(graph, node);
}

using SharedQuantizations = std::vector<std::shared_ptr<const Quantization>>;  // by tensor

std::shared_ptr<const CustomBinding> with_quantizations(const Graph& graph, const Node& node,
                                                        SharedQuantizations& shared) {
  const auto binding = std::make_shared<CustomBinding>();
  shared.resize(graph.tensors.size());
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *ids) {
      const bool is_quantized = id != kAbsent && graph[id].quantization;
      if (is_quantized && shared[id] == nullptr)
        shared[id] = std::make_shared<const Quantization>(graph[id].quantization);
      binding->quantizations.push_back(is_quantized ? shared[id] : nullptr);
    }
  }
  return binding;
}

// Writes `to = op(from)` with the parameters of `quantized`, which is one of the two.
void convert(GraphBuilder& graph, std::string_view op, TensorId from, TensorId to,
             const Tensor& quantized) {
  const Quantization& parameters = quantized.quantization;
  const auto count = static_cast<int64_t>(parameters.scales.size());
  const Shape shape = count == 1 ? Shape() : Shape{count};
  const Buffer zero_points(checked_bytes(quantized.type, shape));
  convert_elements(DType::i32, parameters.zero_points.data(), quantized.type, zero_points.data(),
                   parameters.zero_points.size());
  graph.op_into({to}, op,
                {from, graph.constant(DType::f32, shape, parameters.scales.data()),
                 graph.constant(quantized.type, shape, Constant(zero_points))},
                {{"axis", parameters.axis}});
}

// Every quantized weight comes through here, and a folded Reshape would cost a node and two
// tensors.
TensorId reshaped(GraphBuilder& graph, TensorId id, const Shape& shape) {
  const Tensor& tensor = graph[id];
  if (tensor.shape == shape) return id;
  if (!tensor.is_constant() || tensor.encoding || tensor.shape.elements() != shape.elements())
    return graph.reshape(id, shape);
  return graph.constant(tensor.type, shape, tensor.value);
}

void record_dequantized(GraphBuilder& graph, const Node& node, Tensor& result) {
  TensorId scales = node.input(1), zero_points = node.input(2);
  Shape shape = Shape::filled(result.shape.rank(), 1);
  if (graph[scales].shape.elements() != 1) {
    const int axis = resolve_axis(node.attributes.integer("axis", 1), shape.rank());
    const int64_t block = node.attributes.integer("block_size", 0), length = result.shape[axis];
    if (block != 0 && block < length && length % block != 0) {
      // Smaller blocks that repeat their parameters are all of one size.
      const int64_t part = std::gcd(block, length);
      if (part % 8 != 0) return;
      const TensorId starts =
          graph.op("Range", {graph.integer(0), graph.integer(length), graph.integer(part)});
      const TensorId blocks = graph.binary("div", starts, graph.integer(block));
      const Shape given = graph[scales].shape;
      for (TensorId* id : {&scales, &zero_points}) {
        if (*id != kAbsent)
          *id = graph.op("Gather", {graph.reshape(*id, given), blocks}, {{"axis", axis}});
      }
    }
    const Shape& given = graph[scales].shape;
    shape[axis] = given[0];
    if (given.rank() > 1) shape = given;
  }
  scales = reshaped(graph, scales, shape);
  result.encoding = {node.input(0),
                     graph[scales].type == DType::f32 ? scales : graph.cast(scales, DType::f32),
                     zero_points == kAbsent ? kAbsent : reshaped(graph, zero_points, shape)};
}

// The shape that scales take when their tensor goes from `from` to `to`, if it can be said.
std::optional<Shape> reshaped_scales(const Shape& scales, const Shape& from, const Shape& to) {
  Shape result = Shape::filled(to.rank(), 1);
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (scales[axis] == 1) continue;
    int kept = 0;
    while (kept < to.rank() &&
           (to[kept] != from[axis] || to.product(0, kept) != from.product(0, axis))) {
      ++kept;
    }
    if (kept == to.rank()) return {};
    result[kept] = scales[axis];
  }
  return result;
}

void carry_encoding(GraphBuilder& graph, const Node& node, Tensor& result) {
  const Tensor& source = graph[node.input(0)];
  const bool transposes = node.op == "Transpose";
  const Shape order = transposes ? transpose_order(node.attributes, source.shape.rank()) : Shape();
  const auto move = [&](TensorId id, const Shape& shape) {
    if (id == kAbsent) return kAbsent;
    if (!transposes) return reshaped(graph, id, shape);
    // The elements of a vector stay in their order.
    const Shape& own = graph[id].shape;
    const bool is_vector = std::count(own.begin(), own.end(), 1) + 1 >= own.rank();
    return is_vector && own.rank() == order.rank() ? reshaped(graph, id, permuted(own, order))
                                                   : graph.transpose(id, order);
  };
  std::optional<Shape> scales = Shape();
  if (!transposes && source.encoding.scales != kAbsent) {
    scales = reshaped_scales(graph[source.encoding.scales].shape, source.shape, result.shape);
  }
  if (!scales) return;
  result.encoding.values = move(source.encoding.values, result.shape);
  result.encoding.scales = move(source.encoding.scales, *scales);
  result.encoding.zero_points = move(source.encoding.zero_points, *scales);
}

}  // namespace

std::vector<size_t> moved_inputs(const Node& node) {
  std::vector<size_t> moved(has_trait(node, kMovesInput) ? 1 : 0);
  if (has_trait(node, kMovesAllInputs)) moved.resize(node.inputs.size());
  std::iota(moved.begin(), moved.end(), 0);
  return moved;
}

void spell_out_quantization(Graph& plain) {
  const auto is_quantized = [](const Tensor& tensor) { return bool{tensor.quantization}; };
  if (std::none_of(plain.tensors.begin(), plain.tensors.end(), is_quantized)) return;
  std::vector<TensorId> dequantized(plain.tensors.size(), kAbsent);
  SharedQuantizations shared;
  GraphBuilder graph(plain);
  for (Node& node : std::exchange(plain.nodes, {})) {
    graph.begin_node(node.name, node.policy);
    if (has(Component::custom_operators) && node.op == "Custom")
      node.custom = with_quantizations(plain, node, shared);
    if (sees_integers(plain, node)) {
      graph.add(std::move(node));
      continue;
    }
    const InputSet shape_values = op_def(node.op).shape_values;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      TensorId& id = node.inputs[index];
      if (id == kAbsent || !plain[id].quantization || contains(shape_values, index)) continue;
      if (dequantized[id] == kAbsent) {
        dequantized[id] = graph.tensor();
        convert(graph, "Dequantize", id, dequantized[id], plain[id]);
      }
      id = dequantized[id];
    }
    const std::vector<TensorId> outputs = node.outputs;
    for (TensorId& id : node.outputs) {
      if (id != kAbsent && plain[id].quantization) id = graph.tensor();
    }
    graph.add(node);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const TensorId id = outputs[index];
      if (id != node.outputs[index]) convert(graph, "Quantize", node.outputs[index], id, plain[id]);
    }
  }
  for (Tensor& tensor : plain.tensors) tensor.quantization = {};
}

void record_encoding(GraphBuilder& graph, const Node& folded) {
  if (folded.output() == kAbsent || folded.input(0) == kAbsent) return;
  Tensor& result = graph[folded.output()];
  const Tensor& source = graph[folded.input(0)];
  if (folded.op == "UnpackBits" && folded.attributes.integer("bits", 4) == 4)
    result.encoding.nibbles = folded.input(0);
  if ((result.type != DType::f32 && result.type != DType::f16) || result.shape.elements() == 0)
    return;
  if (folded.op == "Transpose" && result.shape.rank() == 2 &&
      transpose_order(folded.attributes, 2)[0] == 1) {
    result.transpose_of = folded.input(0);
  }
  if (folded.op == "Cast" && source.type == DType::f16) {
    // A float16 graph runs in float32, and so need not round its quantized weights on the way.
    result.encoding = source.encoding ? source.encoding : Encoding{folded.input(0)};
    if (source.transpose_of != kAbsent && result.type == DType::f32) {
      const TensorId wide = graph.cast(source.transpose_of, DType::f32);
      if (graph[wide].is_constant()) result.transpose_of = wide;
    }
  } else if (folded.op == "Dequantize") {
    record_dequantized(graph, folded, result);
  } else if (source.encoding && (folded.op == "Transpose" || op_def(folded.op).view)) {
    carry_encoding(graph, folded, result);
  }
  // The limit on folding may have left a part to be computed in the run.
  const Encoding made = result.encoding;
  for (const TensorId part : {made.values, made.scales, made.zero_points}) {
    if (part != kAbsent && !graph[part].is_constant()) result.encoding = {};
  }
}

}  // namespace skiff
