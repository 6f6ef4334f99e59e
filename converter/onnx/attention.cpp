// The standard's attention operators, and rotary embedding.
#include <algorithm>

#include "converter/onnx/node.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

void attention(OnnxNode& node) {
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode ", stage, " is out of range");
  node.ignore("softmax_precision");
  Attributes attributes{
      {"heads", node.integer("q_num_heads", 0)},
      {"kv_heads", node.integer("kv_num_heads", 0)},
      {"softcap", node.real("softcap", 0)},
      {"short_mask", node.opset() >= 24},
      {"undefined_rows", "zero_if_masked"},
      {"scores", word_at("product capped masked softmax", static_cast<int>(stage))}};
  if (node.has("scale")) attributes.set({"scale", node.real("scale", 1)});
  // With a count of keys and no past, the queries are the last of those keys.
  const bool is_static_cache = node.has_input(6) && !node.has_input(4);
  if (node.flag("is_causal"))
    attributes.set({"causal", is_static_cache ? "last_key" : "after_past"});
  node.emit("Attention",
            {node.input(0), node.input(1), node.input(2), node.optional_input(3),
             node.optional_input(6), node.optional_input(4), node.optional_input(5)},
            attributes);
}

// Writes the graph in an attribute, if there is one, as a function of x.
TensorId modified(OnnxNode& node, std::string_view attribute, TensorId x) {
  if (!node.has(attribute)) return x;
  const Bodies bodies = node.bodies({attribute});
  const Graph& body = *bodies.graphs[0];
  require(body.inputs.size() == bodies.captures.size() + 1 && body.outputs.size() == 1, attribute,
          " must have one input and one output");
  std::vector<TensorId> ids(body.tensors.size(), kAbsent);
  for (size_t index = 0; index < body.inputs.size(); ++index) {
    ids[body.inputs[index]] = index == 0 ? x : bodies.captures[index - 1];
  }
  const auto copy = [&](TensorId& id) {
    if (id == kAbsent) return;
    if (ids[id] == kAbsent) {
      ids[id] = node.graph.tensor();
      node.graph[ids[id]] = body[id];
    }
    id = ids[id];
  };
  for (Node inner : body.nodes) {
    std::for_each(inner.inputs.begin(), inner.inputs.end(), copy);
    std::for_each(inner.outputs.begin(), inner.outputs.end(), copy);
    node.graph.add(std::move(inner));
  }
  TensorId result = body.outputs[0];
  copy(result);
  return result;
}

void flex_attention(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const DType precision = node.type("softmax_precision", DType::f32);
  const TensorId v = node.input(2);
  Attributes attributes;
  if (node.has("scale")) attributes.set({"scale", node.real("scale", 1)});
  if (!node.has("score_mod") && !node.has("prob_mod")) {
    return node.emit("Attention", {node.input(0), node.input(1), v}, attributes);
  }
  TensorId scores = graph.op_n("Attention", {node.input(0), node.input(1), v}, 4, attributes)[3];
  if (node.has("softmax_precision")) scores = graph.cast(scores, precision);
  const TensorId weights =
      modified(node, "prob_mod", graph.op("Softmax", {modified(node, "score_mod", scores)}));
  // The queries of all heads that share their values form one matrix.
  const TensorId grouped = graph.concat(
      {graph.op("Shape", {v}, {{"end", 2}}), graph.integers(Shape{-1}), extent_of(graph, v, 2)}, 0);
  const TensorId y =
      graph.op("MatMul", {graph.op("Reshape", {graph.op("CastLike", {weights, v}), grouped}), v});
  const TensorId shape =
      graph.concat({graph.op("Shape", {scores}, {{"end", 3}}), extent_of(graph, v, 3)}, 0);
  node.emit("Reshape", {y, shape});
}

Attributes rotary_attributes(OnnxNode& node) {
  require_supported(node.real("scale", 1) == 1 && !node.flag("is_packed_batching"),
                    "a scale and packed batching are not supported");
  return {{"interleaved", node.flag("interleaved")},
          {"heads", node.integer("num_heads", 0)},
          {"rotated", node.integer("rotary_embedding_dim", 0)}};
}

void rotary_embedding(OnnxNode& node) {
  if (node.variant().empty()) {
    node.emit("Rotary", {node.input(0), node.input(1), node.input(2), node.optional_input(3)},
              rotary_attributes(node));
  } else {
    node.emit("Rotary", {node.input(0), node.input(2), node.input(3), node.input(1)},
              rotary_attributes(node).set({"from_position", true}));
  }
}

// A token has a position in time, height and width, and each angle follows one of the three: in
// three sections, or taking turns until a section is used up.
void multimodal_rotary_embedding(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const std::vector<int64_t> sections = node.integers("mrope_section");
  const auto is_extent = [](int64_t n) { return n >= 0 && n <= kMaxExtent; };
  require(sections.size() == 3 && std::all_of(sections.begin(), sections.end(), is_extent),
          "mrope_section must be three sizes");
  const bool takes_turns = node.flag("mrope_layout");
  const TensorId columns =
      range_below(graph, graph.integer(sections[0] + sections[1] + sections[2]));
  const auto follows = [&](int64_t stream) {
    if (!takes_turns) {
      const int64_t first = sections[0] + (stream == 2 ? sections[1] : 0);
      return graph.binary("greater_equal", columns, graph.integer(first));
    }
    const TensorId turns = graph.binary("floor_mod", columns, graph.integer(3));
    return graph.binary(
        "bit_and", graph.binary("equal", turns, graph.integer(stream)),
        graph.binary("less", columns, graph.integer(3 * sections[static_cast<size_t>(stream)])));
  };
  const auto angles = [&](TensorId table) {
    const auto at = [&](int64_t stream) {
      return graph.op("Gather",
                      {table, graph.op("Gather", {node.input(1), graph.integer(stream)})});
    };
    return graph.op("Select", {follows(2), at(2), graph.op("Select", {follows(1), at(1), at(0)})});
  };
  node.emit("Rotary", {node.input(0), angles(node.input(2)), angles(node.input(3))},
            rotary_attributes(node));
}

constexpr Handler kHandlers[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"MRotaryEmbedding", multimodal_rotary_embedding, {}, kMicrosoft},
    {"RotaryEmbedding", rotary_embedding, "positions first", kMicrosoft},
    {"FlexAttention", flex_attention, {}, "ai.onnx.preview"},
};

}  // namespace

std::span<const Handler> attention_handlers() { return kHandlers; }

}  // namespace skiff::onnx
