// ONNX Runtime's GroupQueryAttention: the attention of a decoder, with its cache and its rotation.
#include <algorithm>

#include "converter/onnx/node.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(OnnxNode& node)
      : node_(node),
        graph_(node.graph),
        heads_(node.integer("num_heads")),
        kv_heads_(node.integer("kv_num_heads")),
        window_(std::max<int64_t>(node.integer("local_window_size", -1), 0)),
        evicts_(node.flag("sliding_window_cache")) {
    require(heads_ > 0 && heads_ <= kMaxExtent && kv_heads_ > 0 && kv_heads_ <= heads_,
            "its numbers of heads are out of range");
    require(!evicts_ || (window_ > 0 && window_ <= kMaxExtent && node.has_input(kPastKey)),
            "sliding_window_cache needs a window and a past");
    require_supported(!evicts_ || (!node.has_input(kBias) && !node.has_input(kQueryLengths)),
                      "sliding_window_cache is not supported with a bias or with query lengths");
    require(node.integer("local_window_size", -1) != 0, "its window holds no key");
    node.ignore("qk_output");  // a node that reads that output is refused
    require_supported(
        node.word("k_quant_type", "NONE") == "NONE" && node.word("v_quant_type", "NONE") == "NONE",
        "a quantized cache is not supported; export the model with a float one");
    node.ignore("kv_cache_bit_width");
    node.ignore_input(kKeyScale);
    node.ignore_input(kValueScale);
  }

  void import() {
    split_into_heads();
    const double epsilon = node_.real("qk_norm_epsilon", 1e-6);
    normalize(q_, kQueryNorm, node_.real("q_norm_epsilon", epsilon));
    normalize(k_, kKeyNorm, node_.real("k_norm_epsilon", epsilon));

    ends_ = graph_.binary("add", as_vector(kLastPositions), graph_.integer(1));
    if (node_.has_input(kQueryLengths)) {
      // Padding rows go into the cache too, where they lie beyond the end.
      ends_ = graph_.binary("add", ends_, minus(length_of(q_), as_vector(kQueryLengths)));
    }
    rotate();
    if (evicts_) {
      node_.ignore_input(kTotalLength);
      update_windowed_caches();
    } else {
      update_caches();
    }
    const TensorId y = graph_.transpose(attend(), {0, 2, 1, 3});
    node_.set_output(reshape_keeping(graph_, y, Shape{0, 0, -1}));
  }

 private:
  enum Input : size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryLengths,
  };

  TensorId as_vector(Input input) {
    return graph_.cast(graph_.reshape(node_.input(input), {-1}), DType::i64);
  }
  TensorId length_of(TensorId heads) { return extent_of(graph_, heads, 2); }
  TensorId minus(TensorId a, TensorId b) { return graph_.binary("sub", a, b); }
  TensorId excess(TensorId a, TensorId b) {
    return graph_.binary("max", minus(a, b), graph_.integer(0));
  }
  // For each of the batch, `count` positions from its start on.
  TensorId positions_from(TensorId starts, TensorId count) {
    return graph_.binary("add", graph_.unsqueeze(starts, {1}), range_below(graph_, count));
  }

  // From [B, S, H * D] to [B, H, S, D]. A layer that shares another's cache has no keys of its own,
  // so D has to come from the queries.
  void split_into_heads() {
    const bool packed = !node_.has_input(kKey);
    const int64_t first_heads = packed ? heads_ + 2 * kv_heads_ : heads_;
    const TensorId depth = graph_.binary("div", extent_of(graph_, node_.input(kQuery), 2),
                                         graph_.integer(first_heads));
    const auto split = [&](Input input, int64_t heads) {
      const TensorId shape = graph_.concat({graph_.integers(Shape{0, 0, heads}), depth}, 0);
      return graph_.transpose(reshape_keeping(graph_, node_.input(input), shape), {0, 2, 1, 3});
    };
    const TensorId first = split(kQuery, first_heads);
    q_ = packed ? graph_.slice(first, 1, 0, heads_) : first;
    k_ = packed ? graph_.slice(first, 1, heads_, heads_ + kv_heads_) : split(kKey, kv_heads_);
    v_ =
        packed ? graph_.slice(first, 1, heads_ + kv_heads_, first_heads) : split(kValue, kv_heads_);
  }

  void normalize(TensorId& x, Input weights, double epsilon) {
    if (!node_.has_input(weights)) return;
    x = graph_.op("Normalize", {x, node_.input(weights)}, {{"kind", "rms"}, {"epsilon", epsilon}});
  }

  // For a first prompt, ONNX Runtime reads only the first of the given positions, and counts every
  // sequence up from there.
  TensorId given_positions(TensorId count) {
    const TensorId given = node_.input(kPositions);
    if (node_.has_input(kQueryLengths)) return given;
    const TensorId first = graph_.slice(graph_.reshape(given, {-1}), 0, 0, 1);
    const TensorId is_first_prompt = graph_.binary("equal", as_vector(kTotalLength), count);
    return graph_.op("Select", {is_first_prompt, positions_from(first, count), given});
  }

  void rotate() {
    const bool interleaved = node_.flag("rotary_interleaved");
    if (!node_.flag("do_rotary")) {
      for (const Input idle : {kCos, kSin, kPositions}) node_.ignore_input(idle);
      return;
    }
    const TensorId count = length_of(q_);
    const TensorId positions = node_.has_input(kPositions)
                                   ? given_positions(count)
                                   : positions_from(excess(ends_, count), count);
    for (TensorId* x : {&q_, &k_}) {
      const TensorId own = graph_.op("Slice", {positions, graph_.integers(Shape{0}), length_of(*x),
                                               graph_.integers(Shape{1})});
      *x = graph_.op("Rotary", {*x, node_.input(kCos), node_.input(kSin), own},
                     {{"interleaved", interleaved}, {"rotated", -1}});
    }
  }

  // The past, made as long as `length` if it is shorter, with `fresh` written from `starts` on.
  TensorId written(Input past, TensorId fresh, TensorId starts, TensorId length) {
    if (!node_.has_input(past)) return fresh;
    const TensorId cache = node_.input(past);
    return graph_.op("TensorScatter",
                     {pad_end(graph_, cache, 2, excess(length, length_of(cache))), fresh, starts});
  }

  void update_caches() {
    const TensorId starts = excess(ends_, length_of(k_));
    const TensorId total = as_vector(kTotalLength);
    node_.set_output(1, k_ = written(kPastKey, k_, starts, total));
    node_.set_output(2, v_ = written(kPastValue, v_, starts, total));
  }

  // The cache holds the latest positions from row 0 on. Whenever it would overflow, it drops as
  // many as it can without cutting into the window.
  void update_windowed_caches() {
    const TensorId capacity =
        graph_.binary("max", length_of(node_.input(kPastKey)), graph_.integer(window_));
    const TensorId stride = minus(capacity, graph_.integer(window_ - 1));
    const auto dropped_by = [&](TensorId length) {
      const TensorId rounded = excess(length, graph_.integer(window_));
      return graph_.binary("mul", graph_.binary("div", rounded, stride), stride);
    };
    const TensorId before = excess(ends_, length_of(k_));
    const TensorId dropped = dropped_by(before);
    const TensorId room = graph_.binary("add", capacity, length_of(k_));
    k_ = written(kPastKey, k_, minus(before, dropped), room);
    v_ = written(kPastValue, v_, minus(before, dropped), room);
    const TensorId rows =
        graph_.binary("min", positions_from(minus(dropped_by(ends_), dropped), capacity),
                      minus(room, graph_.integer(1)));
    const Attributes each_of_batch{{"axis", 2}, {"batch_dims", 1}};
    node_.set_output(1, graph_.op("Gather", {k_, rows}, each_of_batch));
    node_.set_output(2, graph_.op("Gather", {v_, rows}, each_of_batch));
    ends_ = minus(ends_, dropped);
  }

  TensorId attend() {
    Attributes attributes{{"causal", node_.flag("causal", true) ? "after_past" : "none"},
                          {"new_keys", -1},
                          {"window", window_},
                          {"softcap", node_.real("softcap", 0)},
                          {"short_mask", true},
                          {"undefined_rows", "zero_if_masked"},
                          {"scores", "masked"}};
    if (const double scale = node_.real("scale", 0); scale != 0) attributes.set({"scale", scale});
    const std::vector<TensorId> inputs{q_, k_, v_, node_.optional_input(kBias), ends_};
    const bool smooth = node_.integer("smooth_softmax", -1) == 1;
    if (!smooth && !node_.has_input(kSinks)) return graph_.op("Attention", inputs, attributes);

    // A sink is one more score, of a key without a value. The others keep this share of the sum.
    const std::vector<TensorId> results = graph_.op_n("Attention", inputs, 4, attributes);
    TensorId lead = graph_.reduce("log_sum_exp", results[3], {-1}, true);
    if (node_.has_input(kSinks))
      lead = minus(lead, graph_.reshape(node_.input(kSinks), {-1, 1, 1}));
    return graph_.binary("mul", results[0], graph_.unary("sigmoid", lead));
  }

  OnnxNode& node_;
  GraphBuilder& graph_;
  int64_t heads_, kv_heads_, window_;
  bool evicts_;
  TensorId q_ = kAbsent, k_ = kAbsent, v_ = kAbsent;
  TensorId ends_ = kAbsent;  // how many keys count, for each of the batch
};

void group_query_attention(OnnxNode& node) { GroupQueryAttention(node).import(); }

constexpr Handler kHandlers[] = {{"GroupQueryAttention", group_query_attention, {}, kMicrosoft}};

}  // namespace

std::span<const Handler> group_query_attention_handlers() { return kHandlers; }

}  // namespace skiff::onnx
