// The attention operators that ONNX Runtime's transformer optimizer and its quantizer write.
#include <limits>

#include "converter/onnx/node.h"
#include "converter/onnx/quantized.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

using Tensors = std::vector<TensorId>;

constexpr double kUsualFilterValue = -10000;

struct Operands {
  TensorId q = kAbsent, k = kAbsent, v = kAbsent;
  TensorId padding = kAbsent, bias = kAbsent;
  TensorId past_key = kAbsent, past_value = kAbsent;
};

// A list holds each sequence's end and, if it is twice as long as the batch, then each one's start.
TensorId keys_between_bounds(GraphBuilder& graph, TensorId list, TensorId batch, TensorId keys) {
  const TensorId bounds = graph.cast(list, DType::i64);
  const TensorId twice = graph.binary("add", batch, batch);
  const TensorId has_starts = graph.binary("equal", graph.op("Shape", {list}), twice);
  const TensorId ends = graph.op("Gather", {bounds, range_below(graph, batch)});
  const TensorId last =
      graph.op("Slice", {bounds, graph.unary("neg", batch), graph.integers(Shape{kMaxExtent})});
  const TensorId starts = graph.op("Select", {has_starts, last, graph.integer(0)});
  const TensorId positions = range_below(graph, keys);
  return graph.binary("bit_and", graph.binary("less", positions, graph.unsqueeze(ends, {1})),
                      graph.binary("greater_equal", positions, graph.unsqueeze(starts, {1})));
}

// What the padding adds to the scores, as [B, 1, 1 or Sq, Sk]. It is a list of bounds, or a mask of
// [B, Sk] or [B, Sq, Sk] with 0 for a key to leave out.
TensorId padding_bias(GraphBuilder& graph, const Operands& in, double filter_value) {
  TensorId keys = extent_of(graph, in.k, -2);
  if (in.past_key != kAbsent) keys = graph.binary("add", keys, extent_of(graph, in.past_key, 2));
  const TensorId kept = branch_on(
      graph, has_rank(graph, in.padding, 1), {in.padding, extent_of(graph, in.q, 0), keys},
      [](GraphBuilder& body, Tensors given, bool is_list) -> Tensors {
        if (is_list) return {keys_between_bounds(body, given[0], given[1], given[2])};
        return {body.binary("greater", given[0], body.scalar_like(0, given[0]))};
      })[0];
  const TensorId bias =
      graph.op("Select", {kept, graph.scalar_like(0, in.q), graph.scalar_like(filter_value, in.q)});
  const TensorId rows =
      graph.reduce("prod", graph.op("Shape", {kept}, {{"start", 1}, {"end", -1}}), {0}, true);
  const TensorId shape = graph.concat(
      {extent_of(graph, kept, 0), graph.integers(Shape{1}), rows, extent_of(graph, kept, -1)}, 0);
  return graph.op("Reshape", {bias, shape});
}

// How many keys of each sequence have to be read, given a bias of [B, 1, 1, Sk] that hides the
// others. A sequence that is all padding reads every key.
TensorId keys_to_read(GraphBuilder& graph, TensorId bias) {
  const TensorId keys = extent_of(graph, bias, 3);
  const TensorId is_kept = graph.binary("equal", bias, graph.scalar_like(0, bias));
  const TensorId ends = graph.binary("add", range_below(graph, keys), graph.integer(1));
  const TensorId last =
      graph.reduce("max", graph.op("Select", {is_kept, ends, graph.integer(0)}), {1, 2, 3}, false);
  return graph.op("Select", {graph.binary("greater", last, graph.integer(0)), last, keys});
}

// With more new keys than queries, ONNX Runtime's last query sees them all, and each other one
// sees up to its own position after the past. `in` has the inputs of Skiff's Attention.
TensorId uneven_causal_bias(GraphBuilder& graph, const Tensors& in) {
  const TensorId queries = extent_of(graph, in[0], 1);
  const TensorId past = in[5] != kAbsent ? extent_of(graph, in[5], 2) : graph.integers(Shape{0});
  const TensorId keys = graph.binary("add", past, extent_of(graph, in[1], -2));
  const TensorId ends =
      graph.binary("add", range_below(graph, queries), graph.binary("add", past, graph.integer(1)));
  const TensorId all_ends = graph.concat({graph.slice(ends, 0, 0, -1), keys}, 0);
  const TensorId seen =
      graph.binary("less", range_below(graph, keys), graph.unsqueeze(all_ends, {1}));
  const double hidden = -std::numeric_limits<double>::infinity();
  return graph.op("Select", {seen, graph.scalar_like(0, in[0]), graph.scalar_like(hidden, in[0])});
}

TensorId plus(GraphBuilder& graph, TensorId x, TensorId optional) {
  return optional == kAbsent ? x : graph.binary("add", x, optional);
}

// Gives the first `outputs` of Skiff's Attention. `may_be_uneven`: there may be more new keys than
// queries.
Tensors attend(OnnxNode& node, const Operands& in, size_t outputs, bool may_be_uneven) {
  GraphBuilder& graph = node.graph;
  const int64_t heads = node.integer("num_heads");
  Attributes attributes{{"heads", heads},
                        {"kv_heads", heads},
                        {"undefined_rows", "zero_if_masked"},
                        {"scores", "masked"}};
  if (const double scale = node.real("scale", 0); scale != 0) attributes.set({"scale", scale});
  const double filter_value = node.real("mask_filter_value", kUsualFilterValue);
  const TensorId padding = in.padding == kAbsent ? kAbsent : padding_bias(graph, in, filter_value);
  const TensorId bias = padding == kAbsent ? in.bias : plus(graph, padding, in.bias);
  Tensors inputs{in.q, in.k, in.v, bias, kAbsent, in.past_key, in.past_value};
  if (!node.flag("unidirectional")) {
    if (padding == kAbsent || filter_value > kUsualFilterValue || outputs > 3)
      return graph.op_n("Attention", inputs, outputs, attributes);
    // A list of lengths says that the padding lies at the end, where it can be skipped.
    inputs[4] = padding;
    return branch_on(graph, has_rank(graph, in.padding, 1), inputs,
                     [&](GraphBuilder& body, Tensors given, bool is_list) {
                       given[4] = is_list ? keys_to_read(body, given[4]) : kAbsent;
                       return body.op_n("Attention", given, outputs, attributes);
                     });
  }

  const auto causal = [&](GraphBuilder& body, Tensors given, bool is_uneven) {
    if (!is_uneven) {
      return body.op_n("Attention", given, outputs,
                       Attributes(attributes).set({"causal", "after_past"}));
    }
    given[3] = plus(body, uneven_causal_bias(body, given), given[3]);
    return body.op_n("Attention", given, outputs, attributes);
  };
  if (!may_be_uneven) return causal(graph, inputs, false);
  const TensorId is_uneven =
      graph.binary("greater", extent_of(graph, in.k, -2), extent_of(graph, in.q, 1));
  return branch_on(graph, is_uneven, inputs, causal);
}

// `projected` has Q, K and V side by side. The past and the present have the keys, then the values.
void attend_to_projection(OnnxNode& node, TensorId projected, Operands in, TensorId past) {
  GraphBuilder& graph = node.graph;
  require_supported(!node.flag("do_rotary"), "rotary embedding is not supported here");
  node.ignore("rotary_embedding_dim");
  require_supported(!node.flag("past_present_share_buffer") || past == kAbsent,
                    "a past that shares its buffer with the present is not supported");
  const std::vector<int64_t> sizes = node.integers("qkv_hidden_sizes");
  const Tensors parts = graph.op_n(
      "Split", {projected, sizes.empty() ? kAbsent : graph.integers(sizes)}, 3, {{"axis", -1}});
  in.q = parts[0];
  in.k = parts[1];
  in.v = parts[2];
  if (past != kAbsent) {
    in.past_key = graph.op("Gather", {past, graph.integer(0)});
    in.past_value = graph.op("Gather", {past, graph.integer(1)});
  }
  const Tensors results = attend(node, in, node.has_output(1) ? 3 : 1, false);
  node.set_output(results[0]);
  if (!node.has_output(1)) return;
  node.set_output(
      1, graph.concat({graph.unsqueeze(results[1], {0}), graph.unsqueeze(results[2], {0})}, 0));
}

void projecting_attention(OnnxNode& node) {
  node.ignore_input(6);  // the length of a past that shares its buffer
  attend_to_projection(
      node, node.graph.op("MatMul", {node.input(0), node.input(1), node.optional_input(2)}),
      {.padding = node.optional_input(3), .bias = node.optional_input(5)}, node.optional_input(4));
}

void quantized_attention(OnnxNode& node) {
  const TensorId projected = scaled_product(
      node.graph, {node.input(0), node.input(1), node.input(3), node.input(4),
                   node.optional_input(6), node.optional_input(7), node.optional_input(2)});
  attend_to_projection(node, projected, {.padding = node.optional_input(5)},
                       node.optional_input(8));
}

// Part `index` of a packed operand of [B, S, H, parts, D], as [B, S, H * D].
TensorId unpacked(GraphBuilder& graph, TensorId packed, int64_t index) {
  return reshape_keeping(graph, graph.op("Gather", {packed, graph.integer(index)}, {{"axis", 3}}),
                         Shape{0, 0, -1});
}

// Keys and values of rank 4 come from a cache, and have had their bias.
void add_projection_bias(GraphBuilder& graph, TensorId bias, Operands& in) {
  const TensorId width = extent_of(graph, in.q, -1);
  const TensorId rest =
      graph.binary("sub", graph.op("Shape", {bias}), graph.binary("add", width, width));
  const Tensors biases = graph.op_n("Split", {bias, graph.concat({width, width, rest}, 0)}, 3);
  in.q = graph.binary("add", in.q, biases[0]);
  const Tensors biased = branch_on(
      graph, has_rank(graph, in.k, 4), {in.k, in.v, biases[1], biases[2]},
      [](GraphBuilder& body, Tensors given, bool is_cached) -> Tensors {
        if (is_cached) return {given[0], given[1]};
        return {body.binary("add", given[0], given[2]), body.binary("add", given[1], given[3])};
      });
  in.k = biased[0];
  in.v = biased[1];
}

void multi_head_attention(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  require_supported(!node.has_input(6) || (!node.has_input(8) && !node.has_input(9)),
                    "a past that shares its buffer with the present is not supported");
  node.ignore_input(8);
  node.ignore_input(9);
  Operands in{node.input(0),          node.optional_input(1), node.optional_input(2),
              node.optional_input(4), node.optional_input(5), node.optional_input(6),
              node.optional_input(7)};
  if (in.k == kAbsent) {
    in.k = unpacked(graph, in.q, 1);
    in.v = unpacked(graph, in.q, 2);
    in.q = unpacked(graph, in.q, 0);
  } else if (in.v == kAbsent) {
    in.v = unpacked(graph, in.k, 1);
    in.k = unpacked(graph, in.k, 0);
  }
  if (node.has_input(3)) add_projection_bias(graph, node.input(3), in);
  require(node.output_count() >= 1 && node.output_count() <= 4, "it must have 1 to 4 outputs");
  const Tensors results = attend(node, in, node.output_count(), true);
  for (size_t index = 0; index < results.size(); ++index) node.set_output(index, results[index]);
}

constexpr Handler kHandlers[] = {
    {"Attention", projecting_attention, {}, kMicrosoft},
    {"MultiHeadAttention", multi_head_attention, {}, kMicrosoft},
    {"QAttention", quantized_attention, {}, kMicrosoft},
};

}  // namespace

std::span<const Handler> multi_head_attention_handlers() { return kHandlers; }

}  // namespace skiff::onnx
