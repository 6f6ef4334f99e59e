// Normalization, einsum and losses, with the fused forms that ONNX Runtime's optimizer writes.
#include "converter/onnx/node.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

TensorId plus(OnnxNode& node, TensorId x, TensorId optional) {
  return optional == kAbsent ? x : node.graph.binary("add", x, optional);
}

// The variant is the kind of normalization.
void layer_normalization(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const bool centers = node.variant() == "standard";
  const int64_t axis = node.integer("axis", -1);
  const double epsilon = node.real("epsilon", 1e-5);
  const DType statistics_type = node.type("stash_type", DType::f32);
  const TensorId bias = centers ? node.optional_input(2) : kAbsent;
  const TensorId y =
      graph.op("Normalize", {node.input(0), node.input(1), bias},
               {{"kind", node.variant()}, {"from_axis", axis}, {"epsilon", epsilon}});
  node.set_output(centers ? y : graph.op("CastLike", {y, node.input(1)}));
  if (node.output_count() == 1) return;

  const auto mean_of = [&](TensorId x) {
    return graph.op("Reduce", {x}, {{"kind", "mean"}, {"from_axis", axis}, {"keep_dims", true}});
  };
  TensorId x = graph.cast(node.input(0), statistics_type);
  if (centers) {
    const TensorId mean = mean_of(x);
    node.set_output(1, mean);
    x = graph.binary("sub", x, mean);
  }
  const TensorId variance = mean_of(graph.unary("square", x));
  const TensorId padded = graph.binary("add", variance, graph.scalar(epsilon, statistics_type));
  node.set_output(centers ? 2 : 1, graph.unary("rsqrt", padded));
}

void channel_normalization(OnnxNode& node) {
  const int64_t groups = node.variant() == "group" ? node.integer("num_groups") : 0;
  require(groups > 0 || node.variant() != "group", "num_groups must be positive");
  node.ignore("stash_type");
  node.emit("Normalize", {node.input(0), node.input(1), node.input(2)},
            {{"channel_axis", 1}, {"groups", groups}, {"epsilon", node.real("epsilon", 1e-5)}});
}

void skip_layer_normalization(OnnxNode& node) {
  const bool centers = node.variant() == "standard";
  const TensorId biased = plus(node, node.input(0), node.optional_input(centers ? 4 : 3));
  const TensorId sum = plus(node, biased, node.input(1));
  node.set_output(
      node.graph.op("Normalize", {sum, node.input(2), centers ? node.optional_input(3) : kAbsent},
                    {{"kind", node.variant()}, {"epsilon", node.real("epsilon", 1e-12)}}));
  node.set_output(3, sum);
}

// Inputs 2 to 6 are the tables of words, positions and segments, the scale and the bias. In the
// "quantized" variant their scales follow from input 8 on, and their zero points from 13 on.
void embed_layer_normalization(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  node.ignore("mask_index_type");
  const bool quantized = node.variant() == "quantized";
  const auto real = [&](size_t index, TensorId values) {
    return quantized
               ? graph.op("Dequantize", {values, node.input(index + 6), node.input(index + 11)})
               : values;
  };
  const auto rows = [&](size_t table, TensorId indices) {
    return real(table, graph.op("Gather", {node.input(table), indices}));
  };
  const TensorId words = node.input(0);
  const TensorId positions = !quantized && node.has_input(8)
                                 ? node.input(8)
                                 : range_below(graph, extent_of(graph, words, 1));
  TensorId sum = plus(node, rows(2, words), rows(3, positions));
  if (node.has_input(1)) {
    sum = plus(node, sum, rows(4, node.input(1)));
  } else {
    for (const size_t idle : {4, 10, 15}) node.ignore_input(idle);
  }
  node.set_output(graph.op("Normalize", {sum, real(5, node.input(5)), real(6, node.input(6))},
                           {{"epsilon", node.real("epsilon", 1e-12)}}));
  node.set_output(1, node.has_input(7) ? graph.reduce("sum", node.input(7), {1}, false)
                                       : graph.op("Expand", {graph.scalar(0, DType::i32),
                                                             extent_of(graph, words, 0)}));
  node.set_output(2, sum);
}

void gemm_fast_gelu(OnnxNode& node) {
  const TensorId product = node.graph.op("MatMul", {node.input(0), node.input(1)});
  node.set_output(node.graph.unary("gelu_tanh", plus(node, product, node.optional_input(2))));
}

void biased_activation(OnnxNode& node) {
  node.set_output(
      node.graph.unary(node.variant(), plus(node, node.input(0), node.optional_input(1))));
}

void quick_gelu(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = node.input();
  const TensorId scaled = graph.binary("mul", x, graph.scalar_like(node.real("alpha", 1.702), x));
  node.set_output(graph.binary("mul", x, graph.unary("sigmoid", scaled)));
}

// Moves the first axis to just before the last.
TensorId rotate_batch_axes(GraphBuilder& graph, TensorId x) {
  const TensorId first = extent_of(graph, x, 0), last = extent_of(graph, x, -1);
  const TensorId folded =
      graph.op("Reshape", {x, graph.concat({first, graph.integers(Shape{-1}), last}, 0)});
  const TensorId between = graph.op("Shape", {x}, {{"start", 1}, {"end", -1}});
  return graph.op("Reshape",
                  {graph.transpose(folded, {1, 0, 2}), graph.concat({between, first, last}, 0)});
}

void fused_matmul(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const auto factor = [&](size_t index, std::string_view rotates) {
    return node.flag(rotates) ? rotate_batch_axes(graph, node.input(index)) : node.input(index);
  };
  const TensorId product =
      graph.op("MatMul", {factor(0, "transBatchA"), factor(1, "transBatchB")},
               {{"transpose_a", node.flag("transA")}, {"transpose_b", node.flag("transB")}});
  node.set_output(graph.binary("mul", product, graph.scalar_like(node.real("alpha", 1), product)));
}

void einsum(OnnxNode& node) {
  node.emit("Einsum", node.inputs(), {{"equation", node.word("equation")}});
}

void loss(OnnxNode& node) {
  TensorId x = node.input(0);
  if (node.variant() == "softmax") {
    x = node.graph.op("Softmax", {x}, {{"axis", 1}, {"log", true}});
    node.set_output(1, x);
  }
  node.set_output(node.graph.op("NllLoss", {x, node.input(1), node.optional_input(2)},
                                {{"reduction", node.choice("reduction", "mean sum none")},
                                 {"ignore_index", node.integer("ignore_index", INT64_MIN)}}));
}

constexpr Handler kHandlers[] = {
    {"Einsum", einsum},
    {"GroupNormalization", channel_normalization, "group"},
    {"InstanceNormalization", channel_normalization},
    {"LayerNormalization", layer_normalization, "standard"},
    {"NegativeLogLikelihoodLoss", loss},
    {"RMSNormalization", layer_normalization, "rms"},
    {"SimplifiedLayerNormalization", layer_normalization, "rms"},
    {"SoftmaxCrossEntropyLoss", loss, "softmax"},
    {"BiasGelu", biased_activation, "gelu", kMicrosoft},
    {"EmbedLayerNormalization", embed_layer_normalization, {}, kMicrosoft},
    {"FastGelu", biased_activation, "gelu_tanh", kMicrosoft},
    {"FusedMatMul", fused_matmul, {}, kMicrosoft},
    {"Gelu", biased_activation, "gelu", kMicrosoft},
    {"GemmFastGelu", gemm_fast_gelu, {}, kMicrosoft},
    {"QEmbedLayerNormalization", embed_layer_normalization, "quantized", kMicrosoft},
    {"QuickGelu", quick_gelu, {}, kMicrosoft},
    {"SkipLayerNormalization", skip_layer_normalization, "standard", kMicrosoft},
    {"SkipSimplifiedLayerNormalization", skip_layer_normalization, "rms", kMicrosoft},
    {"TransposeMatMul", fused_matmul, {}, kMicrosoft},
};

}  // namespace

std::span<const Handler> transformer_handlers() { return kHandlers; }

}  // namespace skiff::onnx
