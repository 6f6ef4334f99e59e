// Convolutions, matrix products and pooling.
#include <cmath>
#include <cstring>

#include "converter/tflite/node.h"
#include "runtime/ops/quantization.h"
#include "runtime/ops/window.h"

namespace skiff::tflite {
namespace {

Attributes window(fb::Padding padding, const Shape& strides) {
  require(padding == fb::Padding::SAME || padding == fb::Padding::VALID, "its padding is unknown");
  Attributes attributes{{"data_layout", kChannelsLast}, {"strides", strides}};
  if (padding == fb::Padding::SAME) attributes.set({"pad_mode", "same_upper"});
  return attributes;
}

// A bias in integers without parameters has the scale of the sum that it is added to.
void derive_scales(const Tensor& x, const Tensor& weights, Tensor& bias) {
  for (const float scale : weights.quantization.scales) {
    bias.quantization.scales.push_back(scale * x.quantization.scales[0]);
    bias.quantization.zero_points.push_back(0);
  }
}

// Only models with 16-bit activations have a bias of 64 bits.
TensorId as_float_bias(TfliteNode& node, size_t index) {
  const LoadedConstant values = node.constant_input(index);
  Tensor& bias = node.graph()[node.input(index)];
  const std::vector<float> scales = std::exchange(bias.quantization, {}).scales;
  require(scales.size() == 1 || static_cast<int64_t>(scales.size()) == values.elements(), "tensor ",
          Quoted{bias.name}, " has ", scales.size(), " scales for ", values.elements(), " values");
  std::vector<float> reals(static_cast<size_t>(values.elements()));
  for (size_t i = 0; i < reals.size(); ++i) {
    const float scale = scales[i % scales.size()];
    require(scale > 0 && std::isfinite(scale), "tensor ", Quoted{bias.name}, " has the scale ",
            scale, ", which is not a positive number");
    reals[i] = static_cast<float>(values.real(static_cast<int64_t>(i)) * scale);
  }
  return node.graph().constant(DType::f32, values.shape, reals.data());
}

TensorId bias_of(TfliteNode& node, size_t index, TensorId x, TensorId weights) {
  if (!node.has_input(index)) return kAbsent;
  GraphBuilder& graph = node.graph();
  const TensorId id = node.wide_input(index);
  Tensor& bias = graph[id];
  if (is_integer(bias.type) && !bias.quantization && graph[x].quantization) {
    node.scope().file().spend(graph[weights].quantization.scales.size() * sizeof(int64_t));
    derive_scales(graph[x], graph[weights], bias);
  }
  return bias.type == DType::i64 && bias.quantization ? as_float_bias(node, index) : id;
}

// Input 1. Under float activations, early converters stored int8 weights as "uint8".
TensorId weights_of(TfliteNode& node, TensorId x) {
  const TensorId id = node.input(1);
  Tensor& weights = node.graph()[id];
  if (is_float(node.graph()[x].type) && weights.type == DType::u8 && weights.is_constant() &&
      weights.quantization && weights.quantization.zero_points[0] == 0) {
    weights.type = DType::i8;
  }
  return id;
}

void emit_convolution(TfliteNode& node, Attributes attributes, fb::Activation activation) {
  const TensorId x = node.input(0);
  const TensorId weights = weights_of(node, x);
  node.emit("Conv", {x, weights, bias_of(node, 2, x, weights)},
            with_activation(std::move(attributes), activation));
}

void conv_2d(TfliteNode& node) {
  const auto& options = node.options<fb::Conv2DOptions>();
  Attributes attributes = window(options.padding(), {options.stride_h(), options.stride_w()});
  attributes.set({"dilations", {options.dilation_h(), options.dilation_w()}});
  attributes.set({"kernel_layout", "O*I"});
  const Shape x = declared_shape(node.stored_input(0));
  const Shape weights = declared_shape(node.stored_input(1));
  if (x.rank() == 4 && weights.rank() == 4 && weights[3] > 0 && x[3] > weights[3]) {
    attributes.set({"groups", x[3] / weights[3]});
  }
  emit_convolution(node, std::move(attributes), options.activation());
}

void depthwise_conv_2d(TfliteNode& node) {
  const auto& options = node.options<fb::DepthwiseConv2DOptions>();
  Attributes attributes = window(options.padding(), {options.stride_h(), options.stride_w()});
  attributes.set({"dilations", {options.dilation_h(), options.dilation_w()}});
  attributes.set({"kernel_layout", "I*O"}).set({"groups", 0});
  emit_convolution(node, std::move(attributes), options.activation());
}

Attributes window_3d(const fb::Conv3DOptions& options) {
  return window(options.padding(), {options.stride_d(), options.stride_h(), options.stride_w()})
      .set({"dilations", {options.dilation_d(), options.dilation_h(), options.dilation_w()}});
}

void conv_3d(TfliteNode& node) {
  const auto& options = node.options<fb::Conv3DOptions>();
  emit_convolution(node, window_3d(options).set({"kernel_layout", "*IO"}), options.activation());
}

// The inputs are the output's shape, weights, x and bias. `kernel` has the spatial extents.
void emit_transposed(TfliteNode& node, Attributes attributes, const Shape& kernel) {
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input(2);
  const TensorId weights = node.input(1);
  const std::vector<TensorId> inputs{x, weights, bias_of(node, 3, x, weights)};
  if (graph[node.input(0)].is_constant()) {
    const Shape shape = node.constant_input(0).integers();
    attributes.set({"output_extents", shape.slice(1, shape.rank() - 1)});
    return node.emit("ConvTranspose", inputs, attributes.set({"pad_mode", "same_upper"}));
  }
  // The model computes the shape. Keras's rule is assumed, and the Reshape refuses any other.
  if (!attributes.has("pad_mode")) {
    Shape extra = attributes.shape("strides");
    const Shape dilations = attributes.shape("dilations");
    require(kernel.rank() == extra.rank(), "its weights have the wrong rank");
    for (int i = 0; i < extra.rank(); ++i) {
      const int64_t span = (kernel[i] - 1) * per_axis(dilations, extra.rank(), i, 1) + 1;
      extra[i] = std::max<int64_t>(extra[i] - span, 0);
    }
    attributes.set({"output_padding", extra});
  }
  const TensorId result = node.like(node.output());
  graph.op_into({result}, "ConvTranspose", inputs, attributes);
  node.emit("Reshape", {result, node.input(0)});
}

void transpose_conv(TfliteNode& node) {
  const auto& options = node.options<fb::TransposeConvOptions>();
  Attributes attributes = window(options.padding(), {options.stride_h(), options.stride_w()});
  const Shape weights = shape_of(node.stored_input(1).shape());
  emit_transposed(node,
                  with_activation(attributes.set({"kernel_layout", "O*I"}), options.activation()),
                  weights.slice(1, weights.rank() - 1));
}

void conv_3d_transpose(TfliteNode& node) {
  const auto& options = node.options<fb::Conv3DOptions>();
  const Shape weights = shape_of(node.stored_input(1).shape());
  emit_transposed(
      node, with_activation(window_3d(options).set({"kernel_layout", "*OI"}), options.activation()),
      weights.slice(0, weights.rank() - 2));
}

// MediaPipe's operator. Its options are the bytes of a C struct.
void transpose_conv_with_bias(TfliteNode& node) {
  struct {
    int32_t padding, stride_w, stride_h;
  } options = {};
  const auto* bytes = node.source().custom_options();
  require(size_of(bytes) >= sizeof(options), "its options are incomplete");
  std::memcpy(&options, bytes->data(), sizeof(options));
  require(options.padding == 1 || options.padding == 2, "its padding is unknown");
  Attributes attributes = window(options.padding == 1 ? fb::Padding::SAME : fb::Padding::VALID,
                                 {options.stride_h, options.stride_w});
  const Shape shape = declared_shape(node.stored_output());
  if (options.padding == 1 && shape.rank() == 4 && shape[1] > 0 && shape[2] > 0) {
    attributes.set({"output_extents", shape.slice(1, 3)});
  }
  node.emit("ConvTranspose", {node.input(0), node.input(1), node.optional_input(2)},
            attributes.set({"kernel_layout", "O*I"}));
}

// TFLite multiplies float activations by int8 weights in integers.
TensorId for_product_with(GraphBuilder& graph, TensorId x, TensorId weights) {
  const bool dynamic = graph[x].type == DType::f32 && graph[weights].is_constant() &&
                       graph[weights].type == DType::i8 && graph[weights].quantization;
  return dynamic ? dynamically_quantized(graph, x) : x;
}

void fully_connected(TfliteNode& node) {
  const auto& options = node.options<fb::FullyConnectedOptions>();
  require_supported(options.weights_format() == 0 && size_of(options.quant_spec()) == 0,
                    "its weights are in a special format");
  GraphBuilder& graph = node.graph();
  TensorId x = node.input(0);
  const TensorId weights = weights_of(node, x);
  const TensorId bias = bias_of(node, 2, x, weights);
  if (!options.keep_dims()) {
    x = node.moved("Reshape", {x, graph.concat({node.list({-1}), node.extents(weights, 1)}, 0)});
  }
  graph.op_into({node.wide_output()}, "MatMul",
                {for_product_with(graph, x, weights), weights, bias},
                with_activation({{"transpose_b", true}}, options.activation()));
}

void batch_matmul(TfliteNode& node) {
  const auto& options = node.options<fb::BatchMatMulOptions>();
  GraphBuilder& graph = node.graph();
  TensorId a = node.input(0);
  TensorId b = node.input(1);
  if (!options.transpose_a()) a = for_product_with(graph, a, b);
  if (node.output_type() == DType::i32) {
    // The sums as they are, without zero points or scales.
    a = graph.cast(a, DType::i32);
    b = graph.cast(b, DType::i32);
  }
  node.emit("MatMul", {a, b},
            {{"transpose_a", options.transpose_a()}, {"transpose_b", options.transpose_b()}});
}

void pool(TfliteNode& node) {
  const auto& options = node.options<fb::Pool2DOptions>();
  Attributes attributes = window(options.padding(), {options.stride_h(), options.stride_w()});
  attributes.set({"kernel", {options.kernel_h(), options.kernel_w()}});
  if (node.variant() != "l2") {
    return node.emit_activated(options.activation(), "Pool", {node.input()},
                               attributes.set({"kind", node.variant()}));
  }
  GraphBuilder& graph = node.graph();
  const TensorId mean =
      graph.op("Pool", {graph.unary("square", node.input())}, attributes.set({"kind", "average"}));
  node.emit_activated(options.activation(), "Unary", {mean}, {{"kind", "sqrt"}});
}

constexpr Handler kHandlers[] = {
    {"CONV_2D", conv_2d},
    {"DEPTHWISE_CONV_2D", depthwise_conv_2d},
    {"CONV_3D", conv_3d},
    {"TRANSPOSE_CONV", transpose_conv},
    {"CONV_3D_TRANSPOSE", conv_3d_transpose},
    {"Convolution2DTransposeBias", transpose_conv_with_bias, "", Handler::custom},
    {"FULLY_CONNECTED", fully_connected},
    {"BATCH_MATMUL", batch_matmul},
    {"MAX_POOL_2D", pool, "max"},
    {"AVERAGE_POOL_2D", pool, "average"},
    {"L2_POOL_2D", pool, "l2"},
};

}  // namespace

std::span<const Handler> linear_handlers() { return kHandlers; }

}  // namespace skiff::tflite
