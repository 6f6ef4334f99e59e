// Normalization, attention and losses, with the fused forms that ONNX Runtime's optimizer writes.
#include "converter/onnx/node.h"

namespace skiff::onnx {
namespace {

constexpr std::string_view kMicrosoft = "com.microsoft";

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

void embed_layer_normalization(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  node.ignore("mask_index_type");
  const TensorId extents = graph.op("Shape", {node.input(0)});
  const TensorId positions = node.has_input(8)
                                 ? graph.op("Gather", {node.input(3), node.input(8)})
                                 : graph.op("Slice", {node.input(3), graph.integers(Shape{0}),
                                                      graph.slice(extents, 0, 1, 2)});
  TensorId sum = plus(node, graph.op("Gather", {node.input(2), node.input(0)}), positions);
  if (node.has_input(1)) sum = plus(node, sum, graph.op("Gather", {node.input(4), node.input(1)}));
  node.set_output(graph.op("Normalize", {sum, node.input(5), node.input(6)},
                           {{"epsilon", node.real("epsilon", 1e-12)}}));
  if (node.has_input(7)) node.set_output(1, graph.reduce("sum", node.input(7), {1}, false));
  node.set_output(2, sum);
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

void fused_matmul(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  require_supported(!node.flag("transBatchA") && !node.flag("transBatchB"),
                    "transposed batch axes are not supported");
  const TensorId product =
      graph.op("MatMul", {node.input(0), node.input(1)},
               {{"transpose_a", node.flag("transA")}, {"transpose_b", node.flag("transB")}});
  node.set_output(graph.binary("mul", product, graph.scalar_like(node.real("alpha", 1), product)));
}

// Writes an Attention node with those of its outputs that the ONNX node has.
void emit_attention(OnnxNode& node, std::vector<TensorId> inputs, Attributes attributes) {
  if (const double scale = node.real("scale", 0); scale != 0) attributes.set({"scale", scale});
  attributes.set({"undefined_rows", "zero_if_masked"});
  node.emit("Attention", std::move(inputs), std::move(attributes));
}

void attention(OnnxNode& node) {
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode ", stage, " is out of range");
  node.ignore("softmax_precision");
  Attributes attributes{
      {"heads", node.integer("q_num_heads", 0)},
      {"kv_heads", node.integer("kv_num_heads", 0)},
      {"softcap", node.real("softcap", 0)},
      {"short_mask", true},
      {"scores", word_at("product capped masked softmax", static_cast<int>(stage))}};
  if (node.flag("is_causal")) attributes.set({"causal", "after_past"});
  emit_attention(node,
                 {node.input(0), node.input(1), node.input(2), node.optional_input(3),
                  node.optional_input(6), node.optional_input(4), node.optional_input(5)},
                 attributes);
}

Attributes microsoft_attention_attributes(OnnxNode& node) {
  const int64_t heads = node.integer("num_heads");
  require_supported(node.real("mask_filter_value", -10000) <= -10000,
                    "a mask_filter_value above -10000 is not supported");
  Attributes attributes{{"heads", heads}, {"kv_heads", heads}};
  if (node.flag("unidirectional")) attributes.set({"causal", "after_past"});
  return attributes;
}

void projecting_attention(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  require_supported(!node.has_input(4) && node.output_count() == 1 && !node.flag("do_rotary"),
                    "a past, a present and rotary embedding are not supported here");
  const TensorId all =
      plus(node, graph.op("MatMul", {node.input(0), node.input(1)}), node.optional_input(2));
  const std::vector<int64_t> sizes = node.integers("qkv_hidden_sizes");
  std::vector<TensorId> inputs = graph.op_n(
      "Split", {all, sizes.empty() ? kAbsent : graph.integers(sizes)}, 3, {{"axis", -1}});
  inputs.push_back(node.optional_input(5));
  inputs.push_back(node.optional_input(3));
  emit_attention(node, inputs, microsoft_attention_attributes(node));
}

void multi_head_attention(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  require_supported(node.has_input(1) && node.has_input(2) && node.output_count() <= 3,
                    "packed operands and the scores output are not supported");
  std::vector<TensorId> inputs{node.input(0), node.input(1), node.input(2)};
  if (node.has_input(3)) {
    std::vector<TensorId> sizes = inputs;
    for (TensorId& id : sizes) id = graph.op("Shape", {id}, {{"start", -1}});
    const std::vector<TensorId> biases =
        graph.op_n("Split", {node.input(3), graph.concat(sizes, 0)}, 3);
    for (size_t index = 0; index < 3; ++index)
      inputs[index] = plus(node, inputs[index], biases[index]);
  }
  for (const size_t index : {5, 4, 6, 7}) inputs.push_back(node.optional_input(index));
  emit_attention(node, inputs, microsoft_attention_attributes(node));
}

void rotary_embedding(OnnxNode& node) {
  Attributes attributes{{"interleaved", node.flag("interleaved")},
                        {"heads", node.integer("num_heads", 0)},
                        {"rotated", node.integer("rotary_embedding_dim", 0)}};
  if (node.variant().empty()) {
    node.emit("Rotary", {node.input(0), node.input(1), node.input(2), node.optional_input(3)},
              attributes);
    return;
  }
  require_supported(node.real("scale", 1) == 1 && !node.flag("is_packed_batching"),
                    "a scale and packed batching are not supported");
  node.emit("Rotary", {node.input(0), node.input(2), node.input(3), node.input(1)},
            attributes.set({"from_position", true}));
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
    {"Attention", attention},
    {"Einsum", einsum},
    {"GroupNormalization", channel_normalization, "group"},
    {"InstanceNormalization", channel_normalization},
    {"LayerNormalization", layer_normalization, "standard"},
    {"NegativeLogLikelihoodLoss", loss},
    {"RMSNormalization", layer_normalization, "rms"},
    {"RotaryEmbedding", rotary_embedding},
    {"SimplifiedLayerNormalization", layer_normalization, "rms"},
    {"SoftmaxCrossEntropyLoss", loss, "softmax"},
    {"Attention", projecting_attention, {}, kMicrosoft},
    {"BiasGelu", biased_activation, "gelu", kMicrosoft},
    {"EmbedLayerNormalization", embed_layer_normalization, {}, kMicrosoft},
    {"FastGelu", biased_activation, "gelu_tanh", kMicrosoft},
    {"FusedMatMul", fused_matmul, {}, kMicrosoft},
    {"Gelu", biased_activation, "gelu", kMicrosoft},
    {"MultiHeadAttention", multi_head_attention, {}, kMicrosoft},
    {"QuickGelu", quick_gelu, {}, kMicrosoft},
    {"RotaryEmbedding", rotary_embedding, "positions first", kMicrosoft},
    {"SkipLayerNormalization", skip_layer_normalization, "standard", kMicrosoft},
    {"SkipSimplifiedLayerNormalization", skip_layer_normalization, "rms", kMicrosoft},
};

}  // namespace

std::span<const Handler> transformer_handlers() { return kHandlers; }

}  // namespace skiff::onnx
