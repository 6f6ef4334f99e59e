// The layers of decoders that carry a state of a fixed size: short causal convolutions, linear
// attention, and the gates that ONNX Runtime fuses around them.
#include "converter/onnx/node.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

void causal_conv(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  node.require_default("ndim", 1);
  node.require_default("channels_last", 0);
  node.require_default("state_window", 0);
  const int64_t dilation = node.integer("dilation", 1);
  const TensorId x = node.input(0);
  const TensorId weights = node.input(1);
  const auto length = [&](TensorId id) { return extent_of(graph, id, -1); };
  const TensorId time_axis = graph.integers(Shape{2});
  TensorId history = kAbsent;
  if (node.has_input(3)) {
    history = graph.concat({node.input(3), x}, 2);
  } else {
    const TensorId gaps = graph.binary("sub", length(weights), graph.integer(1));
    const TensorId missing = graph.binary("mul", gaps, graph.integer(dilation));
    const TensorId pads = graph.concat({missing, graph.integers(Shape{0})}, 0);
    history = graph.op("Pad", {x, pads, kAbsent, time_axis});
  }
  const TensorId y = graph.op("Conv", {history, weights, node.optional_input(2)},
                              {{"groups", 0}, {"dilations", dilation}});
  const bool activated = node.choice("activation", "none silu swish") != "none";
  node.set_output(0, activated ? graph.unary("silu", y) : y);
  node.set_output(1, graph.op("Slice", {history, length(x), length(history), time_axis}));
}

// Repeats each head of [B, T, heads * depth] until there are `wanted`.
TensorId repeat_heads(GraphBuilder& graph, TensorId x, TensorId depth, int64_t wanted) {
  const TensorId heads = graph.binary("div", extent_of(graph, x, 2), depth);
  const TensorId one = graph.integers(Shape{1});
  const TensorId split =
      reshape_keeping(graph, x, graph.concat({graph.integers(Shape{0, 0}), heads, one, depth}, 0));
  const TensorId times = graph.binary("div", graph.integer(wanted), heads);
  const TensorId repeated = graph.op("Expand", {split, graph.concat({times, one}, 0)});
  const TensorId width = graph.binary("mul", graph.binary("mul", heads, times), depth);
  return reshape_keeping(graph, repeated, graph.concat({graph.integers(Shape{0, 0}), width}, 0));
}

// In ONNX Runtime's form, several heads of values may share one of queries or of keys.
void linear_attention(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  node.ignore("chunk_size");  // a hint for tuning
  node.require_default("state_window", 0);
  const std::string_view rule = node.choice("update_rule", "gated_delta gated delta linear");
  require(node.has_input(4) == rule.starts_with("gated") &&
              node.has_input(5) == rule.ends_with("delta"),
          "its decay and beta inputs do not fit update_rule ", Quoted{rule});
  int64_t query_heads = node.integer("q_num_heads");
  const int64_t heads = node.integer("kv_num_heads");
  std::vector<TensorId> inputs = node.inputs();
  if (node.variant() == "shared heads") {
    require(query_heads > 0, "q_num_heads must be positive");
    const TensorId depth =
        graph.binary("div", extent_of(graph, node.input(0), 2), graph.integer(query_heads));
    const TensorId keys = repeat_heads(graph, node.input(1), depth, heads);
    inputs[1] = keys;
    if (query_heads < heads) inputs[0] = repeat_heads(graph, inputs[0], depth, query_heads = heads);
  }
  node.emit("LinearAttention", inputs,
            node.copy("scale").set({"query_heads", query_heads}).set({"key_heads", heads}));
}

void linear_attention_gate(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId sum = graph.binary("add", graph.cast(node.input(0), DType::f32), node.input(1));
  const TensorId decay = graph.binary("mul", graph.unary("softplus", sum), node.input(2));
  node.set_output(graph.op("CastLike", {decay, node.input(0)}));
  if (node.has_input(3)) node.set_output(1, graph.unary("sigmoid", node.input(3)));
}

// Normalizes each run of as many elements as there are weights.
void gated_rms_norm(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = node.input(0), weights = node.input(1);
  const TensorId runs = graph.concat({graph.integers(Shape{-1}), graph.op("Shape", {weights})}, 0);
  const TensorId normalized = graph.op("Normalize", {graph.op("Reshape", {x, runs}), weights},
                                       {{"kind", "rms"}, {"epsilon", node.real("epsilon", 1e-5)}});
  const bool is_sigmoid = node.choice("activation", "silu swish sigmoid") == "sigmoid";
  node.set_output(graph.binary("mul", graph.op("Reshape", {normalized, graph.op("Shape", {x})}),
                               graph.unary(is_sigmoid ? "sigmoid" : "silu", node.input(2))));
}

void gated_add(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  node.set_output(
      graph.binary("add", node.input(0), graph.binary("mul", node.input(1), node.input(2))));
}

constexpr Handler kHandlers[] = {
    {"CausalConvWithState", causal_conv},
    {"LinearAttention", linear_attention},
    {"CausalConvWithState", causal_conv, {}, kMicrosoft},
    {"GatedAdd", gated_add, {}, kMicrosoft},
    {"GatedRMSNorm", gated_rms_norm, {}, kMicrosoft},
    {"LinearAttention", linear_attention, "shared heads", kMicrosoft},
    {"LinearAttentionGate", linear_attention_gate, {}, kMicrosoft},
};

}  // namespace

std::span<const Handler> linear_attention_handlers() { return kHandlers; }

}  // namespace skiff::onnx
