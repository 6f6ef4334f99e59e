// Quantized operators, of the standard and of ONNX Runtime. A QLinear operator is its float twin
// between Dequantize and Quantize.
#include "converter/onnx/quantized.h"

#include "converter/onnx/linear.h"
#include "converter/onnx/tensor_reader.h"

namespace skiff::onnx {
namespace {

Attributes scale_layout(OnnxNode& node) {
  Attributes attributes{{"axis", node.integer("axis", 1)}};
  if (const int64_t block = node.integer("block_size", 0); block != 0)
    attributes.set({"block_size", block});
  return attributes;
}

void quantize(OnnxNode& node) {
  node.ignore("saturate");  // speaks only of 8-bit floats
  int bits = 0;
  const TensorId zero_point = node.optional_widened_input(2, &bits);
  Attributes attributes = scale_layout(node);
  if (const int64_t given = node.integer("output_dtype", 0); packed_bits(given) != 0) {
    bits = packed_bits(given);
    attributes.set({"to", is_packed_signed(given) ? DType::i8 : DType::u8});
  } else if (given != 0) {
    attributes.set({"to", node.type("output_dtype")});
  }
  if (bits != 0) attributes.set({"bits", bits});
  TensorId scale = node.input(1);
  if (node.integer("precision", 0) != 0) scale = node.graph.cast(scale, node.type("precision"));
  node.emit("Quantize", {node.input(0), scale, zero_point}, attributes);
}

void dequantize(OnnxNode& node) {
  Attributes attributes = scale_layout(node);
  if (node.integer("output_dtype", 0) != 0) attributes.set({"to", node.type("output_dtype")});
  node.emit("Dequantize", {node.widened_input(0), node.input(1), node.optional_widened_input(2)},
            attributes);
}

void dynamic_quantize(OnnxNode& node) { node.emit_n("DynamicQuantize", {node.input()}, 3); }

// The input at `index`, whose scale and zero point follow it.
TensorId real_input(OnnxNode& node, size_t index, int64_t axis = 1) {
  return node.graph.op("Dequantize",
                       {node.input(index), node.input(index + 1), node.optional_input(index + 2)},
                       {{"axis", axis}, {"to", DType::f32}});
}

// Without a zero point the output has the type of input `like`.
void emit_quantized(OnnxNode& node, TensorId real, size_t scale, size_t like = 0) {
  GraphBuilder& graph = node.graph;
  const TensorId zero_point =
      node.has_input(scale + 1) ? node.input(scale + 1) : graph.scalar_like(0, node.input(like));
  node.emit("Quantize", {real, graph.cast(node.input(scale), DType::f32), zero_point},
            {{"axis", -2}});
}

// An int32 bias counts in the product of the scales, inputs 1 and 4.
TensorId real_bias(OnnxNode& node, size_t index) {
  if (!node.has_input(index)) return kAbsent;
  GraphBuilder& graph = node.graph;
  return graph.op("Dequantize",
                  {node.input(index), graph.binary("mul", node.input(1), node.input(4))},
                  {{"axis", -1}});
}

bool is_channels_last(OnnxNode& node) { return node.flag("channels_last"); }

void qlinear_conv(OnnxNode& node) {
  Attributes attributes = convolution_attributes(node, 3);
  if (is_channels_last(node)) attributes.set({"data_layout", "N*C"});
  emit_quantized(
      node,
      node.graph.op("Conv", {real_input(node, 0), real_input(node, 3, 0), real_bias(node, 8)},
                    attributes),
      6);
}

void qlinear_matmul(OnnxNode& node) {
  // Parameters of a matrix's rank are constant along its depth.
  const Tensor* a_scale = node.constant_input(1);
  const Tensor* b_scale = node.constant_input(4);
  const auto has_batch = [](const Tensor* scale) {
    return scale != nullptr && scale->shape.rank() > 1;
  };
  const TensorId a = real_input(node, 0, has_batch(a_scale) ? -1 : -2);
  const TensorId b = real_input(node, 3, has_batch(b_scale) ? -2 : -1);
  emit_quantized(node, node.graph.op("MatMul", {a, b}), 6);
}

void qgemm(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const bool transpose_b = node.flag("transB");
  TensorId result =
      graph.op("MatMul", {real_input(node, 0), real_input(node, 3, transpose_b ? 0 : 1)},
               {{"transpose_a", node.flag("transA")}, {"transpose_b", transpose_b}});
  if (node.has_input(6)) result = graph.binary("add", result, real_bias(node, 6));
  if (const double alpha = node.real("alpha", 1); alpha != 1)
    result = graph.binary("mul", result, graph.scalar(alpha));
  if (!node.has_input(7)) return node.set_output(result);
  emit_quantized(node, result, 7);
}

void qlinear_binary(OnnxNode& node) {
  const TensorId a = real_input(node, 0);
  emit_quantized(node, node.graph.binary(node.variant(), a, real_input(node, 3)), 6);
}

void qlinear_unary(OnnxNode& node) {
  Attributes attributes{{"kind", node.variant()}};
  if (node.variant() == "leaky_relu") attributes.set({"alpha", node.real("alpha", 0.01)});
  emit_quantized(node, node.graph.op("Unary", {real_input(node, 0)}, attributes), 3);
}

void qlinear_softmax(OnnxNode& node) {
  const Attributes attributes{{"axis", node.integer("axis", -1)},
                              {"flatten", node.integer("opset") < 13}};
  emit_quantized(node, node.graph.op("Softmax", {real_input(node, 0)}, attributes), 3);
}

void qlinear_average_pool(OnnxNode& node) {
  Attributes attributes = window_attributes(node);
  attributes.set({"kind", "average"})
      .set({"kernel", node.integers("kernel_shape")})
      .set({"ceil_mode", node.flag("ceil_mode")})
      .set({"count_include_pad", node.flag("count_include_pad")});
  if (is_channels_last(node)) attributes.set({"data_layout", "N*C"});
  emit_quantized(node, node.graph.op("Pool", {real_input(node, 0)}, attributes), 3);
}

void qlinear_global_average_pool(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = real_input(node, 0);
  const TensorId mean =
      is_channels_last(node)
          ? graph.op("Pool", {x},
                     {{"kind", "average"}, {"output_extents", 1}, {"data_layout", "N*C"}})
          : graph.op("Reduce", {x}, {{"kind", "mean"}, {"from_axis", 2}, {"keep_dims", true}});
  emit_quantized(node, mean, 3);
}

void qlinear_concat(OnnxNode& node) {
  std::vector<TensorId> parts;
  for (size_t index = 2; index < node.input_count(); index += 3)
    parts.push_back(real_input(node, index));
  emit_quantized(node, node.graph.concat(parts, node.integer("axis")), 0, 2);
}

void qlinear_where(OnnxNode& node) {
  emit_quantized(node,
                 node.graph.op("Select", {node.input(0), real_input(node, 1), real_input(node, 4)}),
                 7, 1);
}

void conv_integer(OnnxNode& node) {
  node.emit("ConvInteger", node.inputs(), convolution_attributes(node));
}

void matmul_integer(OnnxNode& node) { node.emit("MatMulInteger", node.inputs()); }

void matmul_integer_to_float(OnnxNode& node) {
  node.set_output(scaled_product(
      node.graph, {node.input(0), node.input(1), node.input(2), node.input(3),
                   node.optional_input(4), node.optional_input(5), node.optional_input(6)}));
}

void dynamic_quantize_matmul(OnnxNode& node) {
  const std::vector<TensorId> a = node.graph.op_n("DynamicQuantize", {node.input(0)}, 3);
  node.set_output(scaled_product(node.graph, {a[0], node.input(1), a[1], node.input(2), a[2],
                                              node.optional_input(3), node.optional_input(4)}));
}

constexpr Handler kHandlers[] = {
    {"ConvInteger", conv_integer},
    {"DequantizeLinear", dequantize},
    {"DynamicQuantizeLinear", dynamic_quantize},
    {"MatMulInteger", matmul_integer},
    {"QLinearConv", qlinear_conv},
    {"QLinearMatMul", qlinear_matmul},
    {"QuantizeLinear", quantize},
    {"DequantizeLinear", dequantize, "", kMicrosoft},
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, "", kMicrosoft},
    {"MatMulIntegerToFloat", matmul_integer_to_float, "", kMicrosoft},
    {"QGemm", qgemm, "", kMicrosoft},
    {"QLinearAdd", qlinear_binary, "add", kMicrosoft},
    {"QLinearAveragePool", qlinear_average_pool, "", kMicrosoft},
    {"QLinearConcat", qlinear_concat, "", kMicrosoft},
    {"QLinearConv", qlinear_conv, "", kMicrosoft},
    {"QLinearGlobalAveragePool", qlinear_global_average_pool, "", kMicrosoft},
    {"QLinearLeakyRelu", qlinear_unary, "leaky_relu", kMicrosoft},
    {"QLinearMul", qlinear_binary, "mul", kMicrosoft},
    {"QLinearSigmoid", qlinear_unary, "sigmoid", kMicrosoft},
    {"QLinearSoftmax", qlinear_softmax, "", kMicrosoft},
    {"QLinearWhere", qlinear_where, "", kMicrosoft},
    {"QuantizeLinear", quantize, "", kMicrosoft},
};

}  // namespace

std::span<const Handler> quantized_handlers() { return kHandlers; }

TensorId scaled_product(GraphBuilder& graph, const ScaledProduct& in) {
  const TensorId sums = graph.cast(
      graph.op("MatMulInteger", {in.a, in.b, in.a_zero_point, in.b_zero_point}), DType::f32);
  const TensorId scales =
      graph.binary("mul", graph.cast(in.a_scale, DType::f32), graph.cast(in.b_scale, DType::f32));
  const TensorId product = graph.op("CastLike", {graph.binary("mul", sums, scales), in.b_scale});
  return in.bias == kAbsent ? product : graph.binary("add", product, in.bias);
}

}  // namespace skiff::onnx
