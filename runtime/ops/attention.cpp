#include "runtime/ops/attention.h"
#include "runtime/ops/extents.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace skiff {
namespace {

using Layout = AttentionLayout;
constexpr char kLayoutWords[] = "BHSD BSHD";

// The past, then the new keys or values, as BHSD.
TensorId present(GraphBuilder& graph, const Node& node, TensorId past, TensorId fresh) {
  const Attention::Heads heads =
      Attention(node).heads_of(example_of(graph.graph(), fresh).shape, Layout::k);
  if (graph[fresh].shape.rank() == 3) {
    const TensorId split = graph.integers(Shape{0, 0, heads.extents[1], heads.extents[3]});
    fresh = graph.op("Reshape", {fresh, split}, {{"zero_copies", true}});
  }
  if (heads.order != identity_order(4)) fresh = graph.transpose(fresh, heads.order);
  return past == kAbsent ? fresh : graph.concat({past, fresh}, 2);
}

bool lower_past(GraphBuilder& graph, const Node& node) {
  const TensorId past_key = node.input(Attention::kPastKey);
  const TensorId past_value = node.input(Attention::kPastValue);
  require((past_key == kAbsent) == (past_value == kAbsent), "it has only half of a past");
  if (past_key == kAbsent && node.output(1) == kAbsent && node.output(2) == kAbsent) return false;
  Node core = node;
  core.inputs.resize(Attention::kPastKey, kAbsent);
  core.inputs[Layout::k] = present(graph, node, past_key, node.input(Layout::k));
  core.inputs[Layout::v] = present(graph, node, past_value, node.input(Layout::v));
  core.attributes.set({"kv_layout", "BHSD"});
  if (past_key != kAbsent && node.attributes.word("causal", "") == "after_past") {
    Symbols& symbols = graph.symbols();
    const Extent fresh =
        symbols.subtract(graph[core.input(Layout::k)].shape[2], graph[past_key].shape[2]);
    const Shape& q = graph[node.input(Layout::q)].shape;
    const int axis = Attention(node).heads_of(symbols.example(q), Layout::q).order[2] == 2 ? 2 : 1;
    core.attributes.set(
        {"new_keys", symbols.assume_equal(fresh, q[axis]) ? -1 : symbols.fix(fresh)});
  }
  for (const size_t index : {Layout::k, Layout::v}) {
    if (node.output(index) == kAbsent) continue;
    graph.assign(node.output(index), core.input(index));
    core.outputs[index] = kAbsent;
  }
  graph.add(core);
  return true;
}

// Leaves one mask, which is added to the scores.
bool lower_masks(GraphBuilder& graph, const Node& node) {
  const DType type = graph[node.input(0)].type;
  const auto additive = [&](TensorId mask) {
    if (graph[mask].type != DType::boolean) return graph.cast(mask, type);
    const double masked = -std::numeric_limits<double>::infinity();
    return graph.op("Select", {mask, graph.scalar(0, type), graph.scalar(masked, type)});
  };
  TensorId mask = node.input(Attention::kMask);
  TensorId lengths = node.input(Attention::kKeyLengths);
  const bool has_padding = lengths != kAbsent && graph[lengths].shape.rank() == 2;
  // Beside operands of 16 bits, a mask keeps the range of float32.
  const auto fits = [&](DType given) {
    return given == type || (given == DType::f32 && element_size(type) == 2);
  };
  if (!has_padding && (mask == kAbsent || fits(graph[mask].type))) return false;
  if (mask != kAbsent) mask = additive(mask);
  if (has_padding) {
    const TensorId kept = graph.cast(std::exchange(lengths, kAbsent), DType::boolean);
    const TensorId padding = additive(graph.unsqueeze(kept, {1, 2}));
    mask = mask == kAbsent ? padding : graph.binary("add", mask, padding);
  }
  Node core = node;
  core.inputs = {node.input(0), node.input(1), node.input(2), mask, lengths};
  graph.add(core);
  return true;
}

bool lower_attention(GraphBuilder& graph, const Node& node) {
  return is_float(graph[node.input(0)].type) &&
         (lower_past(graph, node) || lower_masks(graph, node));
}

constexpr OpDef kOps[] = {
    {.name = "Attention",
     .inputs = {3, 7},
     .outputs = {1, 4},
     .attributes = "layout kv_layout heads kv_heads scale softcap causal new_keys window "
                   "short_mask undefined_rows scores",
     .lower = lower_attention,
     .lowers_dynamic = true,
     .create = make<Attention>},
    {.name = "StridedAttention",
     .inputs = {3, 5},
     .attributes =
         "grid sizes shape q k v bias y bias_column bias_fills scale softcap causal new_keys "
         "window undefined_rows",
     .internal = true,
     .extents = [](const ExtentCall& call) { call.out() = call.node.attributes.shape("shape"); },
     .create = make<Attention>},
};

}  // namespace

std::span<const OpDef> attention_ops() { return kOps; }

Attention::Attention(const Node& node)
    : strided_(node.op == "StridedAttention"),
      heads_first_(node.attributes.choice<int>("layout", kLayoutWords) == 0),
      kv_heads_first_(node.attributes.has("kv_layout")
                          ? node.attributes.choice<int>("kv_layout", kLayoutWords) == 0
                          : heads_first_),
      short_mask_(node.attributes.flag("short_mask")),
      heads_(node.attributes.integer("heads", 0)),
      kv_heads_(node.attributes.integer("kv_heads", 0)),
      window_(node.attributes.integer("window", 0)),
      new_keys_(node.attributes.integer("new_keys", kMaxExtent)),
      causal_(node.attributes.choice<Causal>("causal",
                                             "none top_left bottom_right after_past last_key")),
      stage_(node.attributes.choice<ScoreStage>("scores", kScoreStageWords)) {
  const Attributes& attributes = node.attributes;
  require(window_ >= 0 && new_keys_ >= -1, "its window or new_keys is out of range");
  require(window_ == 0 || causal_ != Causal::none, "a window needs a causal mask");
  if (attributes.has("scale")) scale_ = attributes.real("scale", 1);
  head_.softcap = attributes.real("softcap", 0);
  head_.undefined_rows = attributes.choice<UndefinedRows>("undefined_rows", kUndefinedRowsWords);
  if (!strided_) return;
  head_.bias_fills = attributes.flag("bias_fills");
  strides_ = std::make_unique<Strides>(Strides{attributes.shape("sizes"), attributes.shape("shape"),
                                               attributes.shape("grid"),
                                               attributes.integer("bias_column", 0)});
  for (size_t operand = 0; operand < Layout::operands; ++operand)
    strides_->numbers[operand] = attributes.shape(Layout::kNames[operand]);
}

void Attention::read_strides(const Symbols& symbols) {
  const Shape sizes = symbols.value(strides_->sizes);
  head_.queries = sizes[0];
  head_.keys = sizes[1];
  head_.depth = sizes[2];
  head_.value_depth = sizes[3];
  head_.bias_column = symbols.value(strides_->bias_column);
  layout_.heads = symbols.value(strides_->grid);
  int64_t* const rows[] = {&head_.q_row, &head_.k_row, &head_.v_row, &head_.bias_row, &head_.y_row};
  for (size_t operand = 0; operand < Layout::operands; ++operand) {
    const Shape numbers = symbols.value(strides_->numbers[operand]);
    layout_.first[operand] = numbers[0];
    *rows[operand] = numbers[1];
    layout_.head_strides[operand] = numbers.slice(2, numbers.rank());
  }
}

Attention::Heads Attention::heads_of(const Shape& shape, size_t operand) const {
  const bool is_shared = operand == Layout::k || operand == Layout::v;
  Shape stored = shape;
  if (shape.rank() == 3) {
    const int64_t heads = is_shared ? kv_heads_ : heads_;
    require(heads > 0 && heads <= kMaxExtent && shape[2] % heads == 0, "it cannot split ", shape,
            " into ", heads, " heads");
    stored = {shape[0], shape[1], heads, shape[2] / heads};
    checked_bytes(DType::u8, stored);
  }
  require(stored.rank() == 4, "an operand is ", shape, ", but must have rank 3 or 4");
  const bool heads_first = shape.rank() == 4 && (is_shared ? kv_heads_first_ : heads_first_);
  const Shape order = heads_first ? identity_order(4) : Shape{0, 2, 1, 3};
  return {permuted(stored, order), permuted(stored.strides(), order), order};
}

double Attention::scale_for(int64_t depth) const {
  return scale_.value_or(1 / std::sqrt(static_cast<double>(std::max<int64_t>(depth, 1))));
}

void Attention::infer_mask(const TensorView& mask, const Shape& scores) {
  Shape covered = scores;
  if (short_mask_ && mask.rank() > 0) covered[3] = std::min(mask.shape.back(), scores[3]);
  require(broadcast(mask.shape, covered) == covered, "its mask ", mask.shape,
          " does not fit the scores ", scores);
  const Shape strides = broadcast_strides(mask.shape, covered);
  layout_.head_strides[Layout::bias] = {strides[0], strides[1] * layout_.heads[2], strides[1]};
  head_.bias_row = strides[2];
  head_.bias_column = strides[3];
  unmasked_keys_ = covered[3];
}

void Attention::infer_layout(const Call& call) {
  const Heads q = heads_of(call.in(0).shape, Layout::q);
  const Heads k = heads_of(call.in(1).shape, Layout::k);
  const Heads v = heads_of(call.in(2).shape, Layout::v);
  const int64_t batch = q.extents[0];
  const int64_t heads = q.extents[1];
  require(k.extents.slice(0, 3) == v.extents.slice(0, 3) && k.extents[0] == batch &&
              k.extents[3] == q.extents[3] && k.extents[1] > 0 && heads % k.extents[1] == 0,
          "queries ", call.in(0).shape, ", keys ", call.in(1).shape, " and values ",
          call.in(2).shape, " do not fit together");
  head_.queries = q.extents[2];
  head_.keys = k.extents[2];
  head_.depth = q.extents[3];
  head_.value_depth = v.extents[3];

  const DType type = call.in().type;
  Shape shape = call.in().shape;
  shape.back() = head_.value_depth * (shape.rank() == 3 ? heads : 1);
  checked_bytes(type, shape);
  call.set_output(0, type, shape);
  const Heads y = heads_of(shape, Layout::y);

  const int64_t group = heads / k.extents[1];
  layout_.heads = {batch, k.extents[1], group};
  layout_.head_strides = {Shape{q.strides[0], q.strides[1] * group, q.strides[1]},
                          Shape{k.strides[0], k.strides[1], 0},
                          Shape{v.strides[0], v.strides[1], 0}, Shape{0, 0, 0},
                          Shape{y.strides[0], y.strides[1] * group, y.strides[1]}};
  head_.q_row = q.strides[2];
  head_.k_row = k.strides[2];
  head_.v_row = v.strides[2];
  head_.y_row = y.strides[2];

  const Shape scores{batch, heads, head_.queries, head_.keys};
  call.set_output(kScoresOutput, type, scores);
  if (call.has_input(kMask)) infer_mask(call.in(kMask), scores);
  if (const TensorView* lengths = call.optional_in(kKeyLengths)) {
    require(is_integer(lengths->type) && (lengths->elements() == batch || lengths->elements() == 1),
            "its key lengths must be one integer, or one for each of the batch");
  }
}

void Attention::infer(const Call& call) {
  require_float(call.in());
  if (strided_) {
    read_strides(*call.symbols);
    call.set_output(0, call.in().type, call.symbols->value(strides_->shape));
  } else {
    require_same_type(call.in(), call.in(1));
    require_same_type(call.in(), call.in(2));
    infer_layout(call);
  }
  head_.scale = scale_for(head_.depth);
  head_.type = call.in().type;
  head_.k_type = call.in(Layout::k).type;
  head_.v_type = call.in(Layout::v).type;

  const TensorView* lengths = call.optional_in(kKeyLengths);
  heads_per_length_ =
      layout_.heads.elements() / std::max<int64_t>(lengths != nullptr ? lengths->elements() : 1, 1);
  const int last = layout_.heads.rank() - 1;
  const auto& strides = layout_.head_strides;
  head_.group = 1;
  if (last < 0 || strides[Layout::k][last] != 0 || strides[Layout::v][last] != 0 ||
      layout_.heads[last] == 0 || heads_per_length_ % layout_.heads[last] != 0) {
    return;
  }
  head_.group = layout_.heads[last];
  head_.q_head = strides[Layout::q][last];
  head_.bias_head = strides[Layout::bias][last];
  head_.y_head = strides[Layout::y][last];
}

void Attention::check_key_lengths(const Call& call) const {
  const TensorView* lengths = call.optional_in(kKeyLengths);
  for (int64_t index = 0; lengths != nullptr && index < lengths->elements(); ++index) {
    const int64_t length = lengths->integer(index);
    if (length < 0 || length > head_.keys) {
      fail(Status::run_failed, "key length ", length, " is out of range for ", head_.keys, " keys");
    }
  }
}

Attention::Placed Attention::place(const Call& call, int64_t index) const {
  Placed placed{head_, layout_.first};
  AttentionHead& head = placed.head;
  if (const TensorView* lengths = call.optional_in(kKeyLengths))
    head.keys = lengths->integer(index / heads_per_length_);
  for (int axis = layout_.heads.rank() - 1; axis >= 0; --axis) {
    const int64_t position = index % layout_.heads[axis];
    index /= layout_.heads[axis];
    for (size_t operand = 0; operand < Layout::operands; ++operand) {
      placed.first[operand] += position * layout_.head_strides[operand][axis];
    }
  }
  if (causal_ == Causal::top_left) head.highest = 0;
  if (causal_ == Causal::bottom_right) head.highest = std::abs(head.keys - head.queries);
  if (causal_ == Causal::last_key) head.highest = head.keys - head.queries;
  if (causal_ == Causal::after_past)
    head.highest = std::max<int64_t>(head.keys - (new_keys_ < 0 ? head.queries : new_keys_), 0);
  if (window_ != 0) head.lowest = head.highest - std::min(window_, kMaxExtent) + 1;
  head.keys = std::min(head.keys, unmasked_keys_);
  return placed;
}

size_t Attention::scratch_bytes(const Call& /*call*/) const {
  return checked_size(int64_t{sizeof(double)} *
                      (head_.keys + 2 * (head_.depth + head_.value_depth)));
}

void Attention::run(const Call& call) {
  check_key_lengths(call);
  const auto from = [](const TensorView* view, int64_t first) {
    return view != nullptr ? TensorView{view->address(first), view->type, {}} : TensorView();
  };
  const TensorView* scores = call.has_output(kScoresOutput) ? &call.out(kScoresOutput) : nullptr;
  for (int64_t index = 0; index < layout_.heads.elements(); ++index) {
    const Placed placed = place(call, index);
    const auto input = [&](size_t at) { return from(call.optional_in(at), placed.first[at]); };
    reference::attend(placed.head,
                      {input(Layout::q), input(Layout::k), input(Layout::v), input(Layout::bias),
                       from(&call.out(), placed.first[Layout::y]),
                       from(scores, index * head_.queries * head_.keys), stage_, head_.keys},
                      reinterpret_cast<double*>(call.scratch));
  }
}

double Attention::multiply_adds(const Call& /*call*/) const {
  return static_cast<double>(layout_.heads.elements()) *
         static_cast<double>(head_.queries * head_.keys) *
         static_cast<double>(head_.depth + head_.value_depth);
}

}  // namespace skiff
