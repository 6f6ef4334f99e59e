// Convolutions, matrix products and pooling.
#include <algorithm>
#include <cfloat>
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

// A bias in integers is added to the integer sum. So it has that sum's scale, whatever it says
// itself and whichever other layers share it.
TensorId bias_of(TfliteNode& node, size_t index, TensorId x, TensorId weights) {
  if (!node.has_input(index)) return kAbsent;
  GraphBuilder& graph = node.graph();
  const DType type = element_type(node.stored_input(index).type());
  if (!is_integer(type) || !graph[x].quantization || !graph[weights].quantization) {
    return node.wide_input(index);
  }
  node.scope().file().spend(graph[weights].quantization.scales.size(), sizeof(int64_t));
  std::vector<float> scales = graph[weights].quantization.scales;
  for (float& scale : scales) scale = std::max(scale * graph[x].quantization.scales[0], FLT_MIN);
  const TensorId id = node.scope().unshared(node.input_index(index));
  if (type == DType::i32 && graph[id].is_constant()) {
    graph[id].quantization = {scales, std::vector<int32_t>(scales.size()),
                              std::max(graph[id].shape.rank() - 1, 0)};
    return id;
  }
  // Models with 16-bit activations have a bias of 64 bits.
  const TensorId factors = graph.constant(DType::f32, {std::ssize(scales)}, scales.data());
  return graph.binary("mul", graph.cast(id, DType::f32), factors);
}

void emit_convolution(TfliteNode& node, Attributes attributes, fb::Activation activation) {
  const TensorId x = node.input(0);
  const TensorId weights = node.weights(1);
  node.emit("Conv", {x, weights, bias_of(node, 2, x, weights)},
            with_activation(std::move(attributes), activation));
}

void conv_2d(TfliteNode& node) {
  const auto& options = node.options<fb::Conv2DOptions>();
  Attributes attributes = window(options.padding(), {options.stride_h(), options.stride_w()});
  attributes.set({"dilations", {options.dilation_h_factor(), options.dilation_w_factor()}});
  attributes.set({"kernel_layout", "O*I"});
  const Shape x = declared_shape(node.stored_input(0));
  const Shape weights = declared_shape(node.stored_input(1));
  if (x.rank() == 4 && weights.rank() == 4 && weights[3] > 0 && x[3] > weights[3]) {
    attributes.set({"groups", x[3] / weights[3]});
  }
  emit_convolution(node, std::move(attributes), options.fused_activation_function());
}

void depthwise_conv_2d(TfliteNode& node) {
  const auto& options = node.options<fb::DepthwiseConv2DOptions>();
  Attributes attributes = window(options.padding(), {options.stride_h(), options.stride_w()});
  attributes.set({"dilations", {options.dilation_h_factor(), options.dilation_w_factor()}});
  attributes.set({"kernel_layout", "I*O"}).set({"groups", 0});
  emit_convolution(node, std::move(attributes), options.fused_activation_function());
}

Attributes window_3d(const fb::Conv3DOptions& options) {
  return window(options.padding(), {options.stride_d(), options.stride_h(), options.stride_w()})
      .set({"dilations",
            {options.dilation_d_factor(), options.dilation_h_factor(),
             options.dilation_w_factor()}});
}

void conv_3d(TfliteNode& node) {
  const auto& options = node.options<fb::Conv3DOptions>();
  emit_convolution(node, window_3d(options).set({"kernel_layout", "*IO"}),
                   options.fused_activation_function());
}

// TFLite pads as the convolution from the output back to the input would, and Skiff crops what the
// taps reach. They agree unless the output's extents belong to another input.
void require_same_padding(const Attributes& attributes, const Shape& x, const Shape& kernel,
                          const Shape& output) {
  const Shape strides = attributes.shape("strides");
  const int count = strides.rank();
  if (x.rank() != count + 2) return;
  require(kernel.rank() == count && output.rank() == count + 2,
          "its weights or its output shape have the wrong rank");
  checked_bytes(DType::u8, output);
  for (int i = 0; i < count; ++i) {
    if (x[i + 1] < 0 || strides[i] < 1) continue;
    const int64_t span = (kernel[i] - 1) * per_axis(attributes.shape("dilations"), count, i, 1) + 1;
    const auto padding_for = [&](int64_t extent) {
      return std::max<int64_t>((extent - 1) * strides[i] + span - output[i + 1], 0) / 2;
    };
    const int64_t wanted =
        attributes.has("pad_mode") ? padding_for((output[i + 1] + strides[i] - 1) / strides[i]) : 0;
    require_supported(padding_for(x[i + 1]) == wanted, "its output shape ", output,
                      " does not follow from its input ", x);
  }
}

// The inputs are the output's shape, weights, x and bias. `kernel` has the spatial extents.
void emit_transposed(TfliteNode& node, Attributes attributes, const Shape& kernel) {
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input(2);
  const TensorId weights = node.input(1);
  const std::vector<TensorId> inputs{x, weights, bias_of(node, 3, x, weights)};
  if (graph[node.input(0)].is_constant()) {
    const Shape shape = node.constant_input(0).integers();
    require_same_padding(attributes, declared_shape(node.stored_input(2)), kernel, shape);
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
                  with_activation(attributes.set({"kernel_layout", "O*I"}),
                                  options.fused_activation_function()),
                  weights.slice(1, weights.rank() - 1));
}

void conv_3d_transpose(TfliteNode& node) {
  const auto& options = node.options<fb::Conv3DOptions>();
  const Shape weights = shape_of(node.stored_input(1).shape());
  emit_transposed(node,
                  with_activation(window_3d(options).set({"kernel_layout", "*OI"}),
                                  options.fused_activation_function()),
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
  const TensorId weights = node.weights(1);
  const TensorId bias = bias_of(node, 2, x, weights);
  if (!options.keep_num_dims()) {
    x = node.moved("Reshape", {x, graph.concat({node.list({-1}), node.extents(weights, 1)}, 0)});
  }
  graph.op_into({node.wide_output()}, "MatMul",
                {for_product_with(graph, x, weights), weights, bias},
                with_activation({{"transpose_b", true}}, options.fused_activation_function()));
}

void batch_matmul(TfliteNode& node) {
  const auto& options = node.options<fb::BatchMatMulOptions>();
  GraphBuilder& graph = node.graph();
  TensorId a = node.input(0);
  TensorId b = node.input(1);
  if (!options.adj_x()) a = for_product_with(graph, a, b);
  if (node.output_type() == DType::i32) {
    // The sums as they are, without zero points or scales.
    a = graph.cast(a, DType::i32);
    b = graph.cast(b, DType::i32);
  }
  node.emit("MatMul", {a, b}, {{"transpose_a", options.adj_x()}, {"transpose_b", options.adj_y()}});
}

void pool(TfliteNode& node) {
  const auto& options = node.options<fb::Pool2DOptions>();
  Attributes attributes = window(options.padding(), {options.stride_h(), options.stride_w()});
  attributes.set({"kernel", {options.filter_height(), options.filter_width()}});
  if (node.variant() != "l2") {
    return node.emit_activated(options.fused_activation_function(), "Pool", {node.input()},
                               attributes.set({"kind", node.variant()}));
  }
  GraphBuilder& graph = node.graph();
  const TensorId mean =
      graph.op("Pool", {graph.unary("square", node.input())}, attributes.set({"kind", "average"}));
  node.emit_activated(options.fused_activation_function(), "Unary", {mean}, {{"kind", "sqrt"}});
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
    {"MAX_POOL_2D", pool, "max", 0, kFirstInput},
    {"AVERAGE_POOL_2D", pool, "average", 0, kFirstInput},
    {"L2_POOL_2D", pool, "l2"},
};

}  // namespace

std::span<const Handler> linear_handlers() { return kHandlers; }

}  // namespace skiff::tflite
