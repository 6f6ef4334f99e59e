// Convolutions and matrix products whose operands are both 8-bit.
#include <algorithm>
#include <cmath>

#include "runtime/ops/elementwise.h"
#include "runtime/passes/integers.h"

namespace skiff {
namespace {

using Input = IntegerLinear::Input;

// Vectors of parameters are worked out here and now: as nodes they would take longer than packing.
using Values = std::vector<double>;

bool afford_values(Rewriter& graph, int64_t channels) {
  return graph.afford(4 * sizeof(double) * static_cast<double>(channels));
}

// The elements of a constant that has one or `count`, as `count`.
Values values_of(const Tensor& tensor, int64_t count) {
  const LoadedConstant loaded(tensor);
  Values values(static_cast<size_t>(count), loaded.real(0));
  if (loaded.elements() == count)
    load_elements(loaded.type, loaded.data, values.size(), values.data());
  return values;
}

// It is transient if what it was made from is.
TensorId vector_constant(Rewriter& graph, DType type, const Values& values, TensorId source) {
  const Buffer elements(values.size() * element_size(type));
  store_elements(type, values.data(), values.size(), elements.data());
  return graph.constant(type, {std::ssize(values)},
                        Constant(elements).transient(graph[source].value.is_transient()));
}

// A finite constant that varies along the last axis at most, as float64 [channels]; else kAbsent.
TensorId channel_values(Rewriter& graph, TensorId id, int64_t channels) {
  const Tensor& tensor = graph[id];
  const int64_t count = tensor.shape.elements();
  if (!tensor.is_constant() || count == 0 ||
      (count != 1 && (count != channels || tensor.shape.back() != count)) ||
      !afford_values(graph, channels)) {
    return kAbsent;
  }
  // An int32 bias can have more digits than its float32 expansion.
  const bool is_stepped = tensor.encoding && graph[tensor.encoding.values].type == DType::i32 &&
                          (graph[tensor.encoding.scales].shape.elements() == 1 ||
                           graph[tensor.encoding.scales].shape == tensor.shape);
  Values values = values_of(graph[is_stepped ? tensor.encoding.values : id], channels);
  if (is_stepped) {
    const Values scales = values_of(graph[tensor.encoding.scales], channels);
    const TensorId zero_point = tensor.encoding.zero_points;
    const Values zeros =
        zero_point != kAbsent ? values_of(graph[zero_point], channels) : Values(values.size());
    for (size_t index = 0; index < values.size(); ++index) {
      values[index] = (values[index] - zeros[index]) * scales[index];
    }
  }
  const bool finite =
      std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); });
  return finite ? vector_constant(graph, DType::f64, values, id) : kAbsent;
}

// 8-bit weights, with one scale or one for each output channel, and a vector of zero points.
struct Weights {
  TensorId bytes = kAbsent, scales = kAbsent, zero_points = kAbsent;
  int64_t channels = 0;
  std::optional<int64_t> only_zero_point;
};

Weights weights_of(Rewriter& graph, TensorId id, int channel_axis) {
  const Tensor& tensor = graph[id];
  if (!tensor.encoding || !is_byte(graph[tensor.encoding.values].type)) return {};
  const int64_t channels = tensor.shape[channel_axis];
  const Shape& scales = graph[tensor.encoding.scales].shape;
  if ((scales.elements() != 1 &&
       (scales.elements() != channels || scales[channel_axis] != channels)) ||
      !afford_values(graph, channels)) {
    return {};
  }
  const DType type = graph[tensor.encoding.values].type;
  const TensorId given = tensor.encoding.zero_points;
  const Values zeros =
      given != kAbsent ? values_of(graph[given], channels) : Values(static_cast<size_t>(channels));
  Weights weights{tensor.encoding.values, tensor.encoding.scales,
                  vector_constant(graph, type, zeros, id), channels};
  if (std::count(zeros.begin(), zeros.end(), zeros[0]) == channels) {
    weights.only_zero_point = static_cast<int64_t>(zeros[0]);
  }
  const bool symmetric = weights.only_zero_point == (type == DType::i8 ? 0 : 128);
  return IntegerLinear::sums_fit(tensor.shape.elements() / channels, symmetric ? 128 : 255)
             ? weights
             : Weights{};
}

// The Dequantize of bytes that feeds `node`, with one scale or, for a matrix product, one a row.
const Node* quantized_input(Rewriter& graph, const Node& node) {
  const Node* source = graph.producer(node.input(0), "Dequantize");
  if (source == nullptr || graph[node.input(0)].type != DType::f32) return nullptr;
  const Tensor& x = graph[source->input(0)];
  const Tensor& scale = graph[source->input(1)];
  if (!is_byte(x.type) || x.shape.empty() || scale.type != DType::f32) return nullptr;
  Shape rows = x.shape;
  rows.back() = 1;
  const bool per_row = node.op == "MatMul" && scale.shape == rows && source->input(2) != kAbsent;
  return per_row || scale.shape.elements() == 1 ? source : nullptr;
}

// Repeats each channel, which turns a depth multiplier into plain depthwise convolution.
TensorId repeated_channels(Rewriter& graph, TensorId x, int64_t times) {
  Shape shape = graph[x].shape;
  const TensorId repeated =
      graph.op("Expand", {graph.reshape(x, {-1, 1}), graph.integers(Shape{1, times})});
  shape.back() = graph.symbols().multiply(shape.back(), times);
  return graph.reshape(repeated, shape);
}

bool make_integer(Rewriter& graph, const Node& node) {
  const bool is_conv = node.op == "Conv";
  const Node* source = quantized_input(graph, node);
  if (source == nullptr || node.attributes.flag("transpose_a") ||
      (!is_conv && graph[node.input(1)].shape.rank() != 2)) {
    return false;
  }
  const bool channels_first = is_conv || node.attributes.flag("transpose_b");
  const Weights weights = weights_of(graph, node.input(1), channels_first ? 0 : 1);
  if (weights.bytes == kAbsent) return false;
  const int64_t channels = weights.channels;
  Node made = node;
  made.op = is_conv ? "IntegerConv" : "IntegerMatMul";
  made.inputs.resize(Input::kInputs, kAbsent);
  if (TensorId& bias = made.inputs[Input::kBias]; bias != kAbsent) {
    bias = channel_values(graph, bias, channels);
    if (bias == kAbsent) return false;
  }
  TensorId x = source->input(0);
  const std::optional<double> scale = graph.scalar_value(source->input(1));
  if (!scale) made.inputs[Input::kScale] = source->input(1);
  Values units = values_of(graph[weights.scales], channels);
  for (double& unit : units) unit *= scale.value_or(1);
  const bool follows_shapes = graph[source->input(1)].value.is_transient();
  made.inputs[Input::kUnits] =
      vector_constant(graph, DType::f64, units, follows_shapes ? source->input(1) : node.input(1));
  made.inputs[Input::kWeightZeros] = weights.zero_points;
  made.inputs[Input::kZeroPoint] =
      source->input(2) != kAbsent ? source->input(2) : graph.scalar(0, graph[x].type);
  made.inputs[Input::kWeights] =
      channels_first ? weights.bytes : graph.transpose(weights.bytes, {1, 0});
  made.attributes.erase("transpose_a")
      .erase("transpose_b")
      .erase("quantize_activations")
      .set({"type", DType::f32});
  if (is_conv) {
    const int64_t given = graph.symbols().fix(graph[x].shape.back());
    int64_t groups = given / graph[weights.bytes].shape.back();
    if (groups > 1 && groups == given && groups < channels) {
      x = repeated_channels(graph, x, channels / groups);
      groups = channels;
    }
    made.attributes.erase("data_layout")
        .erase("kernel_layout")
        .erase("out_layout")
        .set({"groups", groups});
  }
  made.inputs[Input::kX] = x;
  graph.add(made);
  return true;
}

// The integer operator behind `id`, if its result has that type, no activation and no other reader.
const Node* open_producer(Rewriter& graph, TensorId id, DType type = DType::f32) {
  const Node* node = graph.private_producer(id);
  const bool is_open = node != nullptr &&
                       (node->op == "IntegerConv" || node->op == "IntegerMatMul") &&
                       graph[id].type == type && !node->attributes.has("activation");
  return is_open ? node : nullptr;
}

// ONNX's dynamic quantization multiplies the sums by the product of both operands' scales.
bool fold_factor(Rewriter& graph, Node& linear, TensorId factor, int64_t channels) {
  TensorId& bias = linear.inputs[Input::kBias];
  TensorId varying = graph[factor].is_constant() ? kAbsent : factor;
  TensorId fixed = varying == kAbsent ? factor : kAbsent;
  const Node* product = graph.producer(factor, "Binary");
  if (product != nullptr && binary_kind(*product) == BinaryKind::mul &&
      !product->attributes.has("activation")) {
    for (size_t side = 0; side < 2; ++side) {
      if (!graph[product->input(side)].is_constant()) continue;
      fixed = product->input(side);
      varying = product->input(1 - side);
    }
  }
  if (varying != kAbsent) {
    if (graph[varying].shape.elements() != 1 || bias != kAbsent ||
        linear.inputs[Input::kScale] != kAbsent) {
      return false;
    }
    linear.inputs[Input::kScale] = varying;
  }
  if (fixed == kAbsent) return true;
  const TensorId factors = channel_values(graph, fixed, channels);
  if (factors == kAbsent) return false;
  linear.inputs[Input::kUnits] = graph.binary("mul", linear.inputs[Input::kUnits], factors);
  if (bias != kAbsent) bias = graph.binary("mul", bias, factors);
  return true;
}

bool fold_addend(Rewriter& graph, Node& linear, TensorId addend, int64_t channels) {
  TensorId& bias = linear.inputs[Input::kBias];
  if (const TensorId values = channel_values(graph, addend, channels); values != kAbsent) {
    bias = bias == kAbsent ? values : graph.binary("add", bias, values);
    return true;
  }
  linear.inputs[Input::kResidual] = addend;
  return graph[addend].shape == graph[linear.output()].shape;
}

bool fold_binary(Rewriter& graph, const Node& node) {
  const BinaryKind kind = binary_kind(node);
  if (kind != BinaryKind::add && kind != BinaryKind::mul) return false;
  for (size_t side = 0; side < 2; ++side) {
    const Node* producer = open_producer(graph, node.input(side));
    const Shape& shape = graph[node.output()].shape;
    if (producer == nullptr || producer->input(Input::kResidual) != kAbsent ||
        graph[node.input(side)].shape != shape) {
      continue;
    }
    Node fused = *producer;
    const auto fold = kind == BinaryKind::add ? fold_addend : fold_factor;
    if (!fold(graph, fused, node.input(1 - side), shape.back())) continue;
    if (node.attributes.has("activation")) {
      write_function(fused.attributes, "activation", read_activation(node.attributes));
    }
    fused.outputs = node.outputs;
    graph.add(fused);
    return true;
  }
  return false;
}

// A Cast of the sums, or an activation.
bool fold_unary(Rewriter& graph, const Node& node) {
  const bool casts = node.op == "Cast";
  const Node* producer = open_producer(graph, node.input(0), casts ? DType::i32 : DType::f32);
  if (producer == nullptr || graph[node.output()].type != DType::f32) return false;
  Node fused = *producer;
  fused.attributes.set({"type", DType::f32});
  if (!casts) {
    const UnaryFunction function = read_function(node.attributes, "kind");
    if (function.kind > UnaryKind::tanh) return false;
    write_function(fused.attributes, "activation", function);
  }
  fused.outputs = node.outputs;
  graph.add(fused);
  return true;
}

// The weights [I, H, W, O] of a transposed convolution as those of a convolution with one set of
// output channels for each phase of the strides.
TensorId phase_weights(Rewriter& graph, const Weights& weights, const Window& window,
                       const Shape& taps) {
  const Shape& shape = graph[weights.bytes].shape;
  const int64_t rows = window.height.stride, columns = window.width.stride;
  const TensorId pads = graph.integers(
      Shape{0, 0, 0, 0, 0, taps[0] * rows - shape[1], taps[1] * columns - shape[2], 0});
  const TensorId zero = graph.scalar(static_cast<double>(weights.only_zero_point.value_or(0)),
                                     graph[weights.bytes].type);
  TensorId bytes = graph.reshape(graph.op("Pad", {weights.bytes, pads, zero}),
                                 {shape[0], taps[0], rows, taps[1], columns, shape[3]});
  for (const int64_t axis : {1, 3}) bytes = graph.slice(bytes, axis, -1, -kMaxExtent, -1);
  bytes =
      graph.reshape(graph.transpose(bytes, {2, 4, 5, 1, 3, 0}), {-1, taps[0], taps[1], shape[0]});
  const TensorId scales = vector_constant(
      graph, DType::f32, values_of(graph[weights.scales], weights.channels), weights.scales);
  const TensorId phases = graph.integers(Shape{rows * columns});
  return graph.op(
      "Dequantize",
      {bytes, graph.op("Tile", {scales, phases}), graph.op("Tile", {weights.zero_points, phases})},
      {{"axis", 0}});
}

}  // namespace

bool split_transposed_convolution(Rewriter& graph, const Node& node) {
  if (node.op != "ConvTranspose") return false;
  const Shape& x = graph[node.input(0)].shape;
  const Shape& y = graph[node.output()].shape;
  const Attributes& given = node.attributes;
  if (x.rank() != 4 || given.integer("groups", 1) != 1 || node.input(kResidualInput) != kAbsent ||
      quantized_input(graph, node) == nullptr) {
    return false;
  }
  const Weights weights = weights_of(graph, node.input(1), 3);
  if (!weights.only_zero_point) return false;
  // Without those, the pads do not depend on the input's extents.
  if (graph[node.input(0)].is_dynamic() &&
      (given.has("output_extents") || given.word("pad_mode", "explicit") != "explicit")) {
    return false;
  }
  Symbols& symbols = graph.symbols();
  const Window window = WindowAttributes(given).transposed(
      symbols.example(x), graph[weights.bytes].shape.slice(1, 3), given.shape("output_padding"),
      given.shape("output_extents"));
  Shape taps, pads, ends;
  for (const WindowAxis& axis : {window.height, window.width}) {
    if (axis.dilation != 1 || axis.pad_begin < 0 || axis.stride > 2 * axis.kernel) return false;
    taps.push_back((axis.kernel + axis.stride - 1) / axis.stride);
    pads.push_back(taps.back() - 1);
    ends.push_back(
        std::max<int64_t>((axis.pad_begin + axis.output - 1) / axis.stride + 1 - axis.input, 0));
  }
  pads.append(ends);
  const int64_t rows = window.height.stride, columns = window.width.stride;
  TensorId bias = node.input(kBiasInput);
  if (bias != kAbsent)
    bias = graph.op("Tile", {graph.reshape(bias, {-1}), graph.integers(Shape{rows * columns})});
  Attributes attributes{{"data_layout", kChannelsLast}, {"kernel_layout", "O*I"}, {"pads", pads}};
  if (given.has("activation")) write_function(attributes, "activation", read_activation(given));
  TensorId result = graph.op(
      "Conv", {node.input(0), phase_weights(graph, weights, window, taps), bias}, attributes);
  const Shape& phases = graph[result].shape;
  result =
      graph.transpose(graph.reshape(result, {-1, phases[2], rows, columns * y[3]}), {0, 2, 1, 3});
  result = graph.reshape(result, {y[0], symbols.multiply(phases[1], rows),
                                  symbols.multiply(phases[2], columns), y[3]});
  if (graph[result].shape != y) {
    const Shape first{window.height.pad_begin, window.width.pad_begin};
    result = graph.op(
        "Slice", {result, graph.integers(first),
                  graph.integers(Shape{symbols.add(first[0], y[1]), symbols.add(first[1], y[2])}),
                  graph.integers(Shape{1, 2})});
  }
  symbols.assume_equal(graph[result].shape, y);
  graph.assign(node.output(), result);
  return true;
}

bool fuse_integer_linear(Rewriter& graph, const Node& node) {
  if (node.op == "Conv" || node.op == "MatMul") return make_integer(graph, node);
  if (node.op == "Binary") return fold_binary(graph, node);
  return (node.op == "Unary" || node.op == "Cast") && fold_unary(graph, node);
}

}  // namespace skiff
