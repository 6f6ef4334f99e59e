// Makes attention one step that reads its operands where the projections left them, and writes its
// result where the next product wants it.
#include "runtime/ops/attention.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "runtime/passes/attention_pattern.h"
#include "runtime/passes/decoders.h"
#include "runtime/passes/patterns.h"
#include "runtime/passes/strided_view.h"

namespace skiff {
namespace {

using Layout = AttentionLayout;
using MaybeView = std::optional<StridedView>;
// From a view of an operand to one of a matrix for each head.
using Arrange = FunctionRef<MaybeView(const StridedView&)>;

constexpr size_t kLongestChain = 12;

struct Operand {
  TensorId source = kAbsent;
  MaybeView view;
  double scale = 1;
};
using Operands = std::array<Operand, Layout::operands>;

Shape swapping_last_two(int rank) {
  Shape order = identity_order(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.rank() - 2); }

Shape with_batch(Shape batch, const Shape& matrices) {
  batch.append(matrices.slice(matrices.rank() - 2, matrices.rank()));
  return batch;
}

bool has_plain_rows(const MaybeView& view, bool may_repeat) {
  if (!view || !view->stride(view->rank() - 2)) return false;
  const StridedView::Axis row = view->merged(view->rank() - 1, view->rank());
  return row.empty() ||
         (row.size() == 1 && (row[0].stride == 1 || (may_repeat && row[0].stride == 0)));
}

// Finds the earliest tensor in which the operand's rows lie in one piece. Keys and values may be
// float16 there. The role `y` is for plain copies.
Operand trace(Rewriter& graph, TensorId id, Layout::Operand role, Arrange arrange) {
  std::vector<Operand> starts{{id}};
  std::vector<const Node*> chain;  // null where the elements keep their places
  while (chain.size() < kLongestChain) {
    const Node* node = graph.producer(starts.back().source);
    if (node == nullptr) break;
    const std::optional<Affine> step = role <= Layout::k ? affine_step(graph, *node) : std::nullopt;
    const bool scales = step && step->shift == 0 && step->scale != 0;
    const bool widens = (role == Layout::k || role == Layout::v) && node->op == "Cast" &&
                        graph[node->input(0)].type == DType::f16 &&
                        graph[node->output()].type == DType::f32;
    if (!scales && !widens && !StridedView::can_follow(graph, *node)) break;
    starts.push_back({scales ? step->source : node->input(0),
                      {},
                      starts.back().scale * (scales ? step->scale : 1)});
    chain.push_back(scales || widens ? nullptr : node);
  }
  for (; !starts.empty(); starts.pop_back()) {
    Operand& start = starts.back();
    start.view = StridedView(graph.symbols(), graph[start.source].shape);
    for (size_t link = starts.size() - 1; link > 0 && start.view; --link) {
      if (chain[link - 1] != nullptr) start.view = start.view->through(graph, *chain[link - 1]);
    }
    if (start.view) start.view = arrange(*start.view);
    if (has_plain_rows(start.view, role == Layout::bias)) return start;
  }
  return {};
}

// One side of a matrix product, with the product's batch.
Operand trace_factor(Rewriter& graph, TensorId id, bool swap, const Shape& batch,
                     Layout::Operand role) {
  const Shape order = swapping_last_two(graph[id].shape.rank());
  const Shape full = with_batch(batch, swap ? permuted(graph[id].shape, order) : graph[id].shape);
  Operand found = trace(graph, id, role, [&](const StridedView& view) -> MaybeView {
    return (swap ? view.transposed(order) : view).broadcast_to(full);
  });
  if (found.view) return found;
  id = graph.transpose(id, order);
  return {id, StridedView(graph.symbols(), graph[id].shape).broadcast_to(full)};
}

// Adds the layout to `attributes`, and writes the node.
bool write_strided(Rewriter& graph, const Node& node, const Operands& operands,
                   Attributes attributes, TensorId key_lengths = kAbsent) {
  std::array<StridedView::Axis, Layout::operands> heads;
  for (size_t role = 0; role < Layout::operands; ++role) {
    const MaybeView& view = operands[role].view;
    if (view) {
      heads[role] = view->merged(0, view->rank() - 2);
    } else if (role == Layout::bias && operands[role].source == kAbsent) {
      heads[role] = heads[Layout::q];
    } else {
      return false;
    }
  }
  if (!align_runs(graph.symbols(), heads) || heads[0].size() + 2 > kMaxRank) return false;
  // The products give zeros where they have no terms, which the kernel does not.
  const Shape sizes = attributes.shape("sizes");
  for (const Extent terms : {sizes[1], sizes[2]}) graph.symbols().assume_at_most(1, terms);
  for (size_t role = 0; role < Layout::operands; ++role) {
    const MaybeView& view = operands[role].view;
    Shape numbers{0, 0};
    if (view) numbers = {view->first(), view->stride(view->rank() - 2).value_or(0)};
    for (const StridedView::Run& run : heads[role]) numbers.push_back(run.stride);
    attributes.set({Layout::kNames[role], numbers});
  }
  Shape grid;
  for (const StridedView::Run& run : heads[0]) grid.push_back(run.extent);
  const MaybeView& bias = operands[Layout::bias].view;
  const double scale = attributes.real("scale", 1) * operands[0].scale * operands[1].scale;
  attributes.set({"grid", grid}).set({"shape", graph[node.output()].shape}).set({"scale", scale});
  attributes.set({"bias_column", bias ? bias->stride(bias->rank() - 1).value_or(0) : 0});
  graph.op_into(
      {node.output()}, "StridedAttention",
      {operands[0].source, operands[1].source, operands[2].source, operands[3].source, key_lengths},
      std::move(attributes));
  return true;
}

// Turns the terms of a pattern into one bias. The layers of a model mostly share their masks.
class BiasMaker {
 public:
  explicit BiasMaker(Rewriter& graph) : graph_(graph) {}

  // A constant causal mask becomes an attribute instead.
  ScoreTerm combine(const std::vector<ScoreTerm>& terms, Attributes& attributes) {
    std::vector<ScoreTerm> parts;
    for (const ScoreTerm& term : terms) {
      if (term.masks_when) attributes.set({"bias_fills", true});
      const ScoreTerm part{value_of(term), term.scores};
      if (kind_of(part) != Kind::zero) parts.push_back(part);
    }
    if (parts.size() == 1 && kind_of(parts[0]) == Kind::causal) {
      attributes.set({"causal", "bottom_right"});
      return {};
    }
    ScoreTerm sum = parts.empty() ? ScoreTerm() : parts[0];
    for (size_t index = 1; index < parts.size(); ++index) {
      const ScoreTerm& part = parts[index];
      if (sum.scores != part.scores) {
        const TensorId all = graph_.op("Expand", {sum.tensor, graph_.integers(sum.scores)});
        sum = {graph_.reshape(all, part.scores), part.scores};
      }
      sum.tensor = graph_.binary("add", sum.tensor, part.tensor);
    }
    return sum;
  }

 private:
  enum class Kind { general, zero, causal };

  TensorId value_of(const ScoreTerm& term) {
    if (!term.masks_when) {
      return term.factor == 1 ? term.tensor
                              : graph_.binary("mul", term.tensor, graph_.scalar(term.factor));
    }
    const auto [entry, is_new] = masks_.try_emplace({term.tensor, *term.masks_when, term.factor});
    if (is_new) {
      const TensorId if_true = graph_.scalar(*term.masks_when ? term.factor : 0);
      const TensorId if_false = graph_.scalar(*term.masks_when ? 0 : term.factor);
      entry->second = graph_.op("Select", {term.tensor, if_true, if_false});
    }
    return entry->second;
  }

  Kind kind_of(const ScoreTerm& term) {
    const Tensor& bias = graph_[term.tensor];
    const Shape matrix = with_batch({}, term.scores);
    if (!bias.is_constant() || bias.shape.elements() > matrix.elements()) return Kind::general;
    const Key key = bias.value.key().with(bias.shape, matrix);
    if (key == last_key_) return last_kind_;
    const LoadedConstant values(bias);
    bool zero = true;
    bool causal =
        bias.shape.rank() >= 2 && with_batch({}, bias.shape) == matrix && matrix[1] >= matrix[0];
    const float* value = values.as<float>();
    for (int64_t left = values.elements(), row = 0; left > 0 && (zero || causal); ++row) {
      for (int64_t column = 0; column < matrix[1] && left > 0; ++column, --left, ++value) {
        zero = zero && *value == 0;
        causal = causal &&
                 (column - row > matrix[1] - matrix[0] ? *value <= kMaskingScore : *value == 0);
      }
    }
    last_key_ = key;
    return last_kind_ = zero ? Kind::zero : (causal ? Kind::causal : Kind::general);
  }

  Rewriter& graph_;
  std::map<std::tuple<TensorId, bool, double>, TensorId> masks_;
  Key last_key_;
  Kind last_kind_ = Kind::general;
};

bool has_empty_operand(Rewriter& graph, const Node& node) {
  return std::any_of(node.inputs.begin(), node.inputs.end(),
                     [&](TensorId id) { return id != kAbsent && graph.is_empty(id); });
}

Attributes attributes_of(const AttentionPattern& pattern) {
  return {{"scale", pattern.scale},
          {"softcap", pattern.softcap},
          {"undefined_rows", pattern.guards_nan ? "zero" : "nan"}};
}

bool fuse_products(Rewriter& graph, const Node& node, const AttentionPattern& pattern,
                   BiasMaker& biases) {
  const Node& product = *pattern.scores;
  const Shape& scores = graph[product.output()].shape;
  const Shape& result = graph[node.output()].shape;
  if (has_empty_operand(graph, product) || has_empty_operand(graph, node) ||
      graph.symbols().elements(batch_of(scores)) != graph.symbols().elements(batch_of(result))) {
    return false;
  }
  Attributes attributes = attributes_of(pattern);
  const bool swap_q = product.attributes.flag("transpose_a");
  const Shape& q = graph[product.input(0)].shape;
  attributes.set(
      {"sizes",
       {scores[scores.rank() - 2], scores.back(), q[q.rank() - (swap_q ? 2 : 1)], result.back()}});
  Operands operands;
  operands[Layout::q] = trace_factor(graph, product.input(0), swap_q, batch_of(scores), Layout::q);
  operands[Layout::k] =
      trace_factor(graph, product.input(1), !product.attributes.flag("transpose_b"),
                   batch_of(scores), Layout::k);
  operands[Layout::v] = trace_factor(graph, node.input(1), node.attributes.flag("transpose_b"),
                                     batch_of(result), Layout::v);
  operands[Layout::y].view = StridedView(graph.symbols(), result);
  const ScoreTerm bias = biases.combine(pattern.terms, attributes);
  if (bias.tensor != kAbsent) {
    operands[Layout::bias] =
        trace(graph, bias.tensor, Layout::bias,
              [&](const StridedView& view) -> MaybeView { return view.broadcast_to(bias.scores); });
  }
  // Either way this counts as a change, which clears away any nodes that were made in vain.
  if (!write_strided(graph, node, operands, attributes)) graph.add(node);
  return true;
}

// Lets an Attention node look through the nodes before it.
bool trace_operands(Rewriter& graph, const Node& node) {
  if (node.output(Attention::kScoresOutput) != kAbsent || has_empty_operand(graph, node))
    return false;
  const Attention op(node);
  const auto split = [&](size_t role) {
    const TensorId id = role == Layout::y ? node.output() : node.input(role);
    Attention::Heads heads = op.heads_of(graph.example(id), role);
    // Only the batch and the length may be open.
    const Shape& shape = graph[id].shape;
    const int length_axis = static_cast<int>(heads.order[2]);
    for (int axis = 1; axis < shape.rank(); ++axis) {
      if (axis != length_axis) graph.symbols().fix(shape[axis]);
    }
    heads.extents[0] = shape[0];
    heads.extents[2] = shape[length_axis];
    return heads;
  };
  const Shape q = split(Layout::q).extents;
  const Shape v = split(Layout::v).extents;
  const Shape grid{q[0], v[1], q[1] / v[1]};
  const Shape k = split(Layout::k).extents;
  graph.symbols().assume_equal({k[0], v[0], k[2]}, {q[0], q[0], v[2]});
  const auto arranged = [&](const StridedView& view, size_t role) -> MaybeView {
    const Attention::Heads heads = split(role);
    const Shape& extents = heads.extents;
    MaybeView each = view.reshaped(permuted(extents, heads.order));
    if (each)
      each = each->transposed(heads.order)
                 .reshaped(with_batch({q[0], v[1], extents[1] / v[1]}, extents));
    return each ? MaybeView(each->broadcast_to(with_batch(grid, extents))) : each;
  };
  Operands operands;
  for (const Layout::Operand role : {Layout::q, Layout::k, Layout::v}) {
    operands[role] = trace(graph, node.input(role), role,
                           [&](const StridedView& view) { return arranged(view, role); });
  }
  operands[Layout::y].view =
      arranged(StridedView(graph.symbols(), graph[node.output()].shape), Layout::y);
  if (const TensorId mask = node.input(Attention::kMask); mask != kAbsent) {
    const Shape& shape = graph[mask].shape;
    if (shape.empty() || !graph.symbols().assume_equal(shape.back(), v[2])) return false;
    broadcast(graph.symbols(), shape, {q[0], q[1], q[2], v[2]});
    operands[Layout::bias] = {mask, StridedView(graph.symbols(), graph.symbols().simplest(shape))
                                        .broadcast_to({q[0], q[1], q[2], v[2]})};
  }
  Attributes attributes{{"sizes", {q[2], v[2], q[3], v[3]}}, {"scale", op.scale_for(q[3])}};
  for (const char* name : {"softcap", "causal", "new_keys", "window", "undefined_rows"}) {
    if (const Attribute* attribute = node.attributes.find(name)) attributes.set(*attribute);
  }
  const TensorId lengths = node.input(Attention::kKeyLengths);
  if (lengths != kAbsent) {
    const Extent count = graph.symbols().elements(graph[lengths].shape);
    if (!graph.symbols().assume_equal(count, q[0])) graph.symbols().fix(count);
  }
  return write_strided(graph, node, operands, attributes, lengths);
}

Operands operands_of(Symbols& symbols, const Node& node) {
  const Shape grid = node.attributes.shape("grid");
  const Shape sizes = node.attributes.shape("sizes");
  const int64_t rows[] = {sizes[0], sizes[1], sizes[1], sizes[0], sizes[0]};
  const int64_t columns[] = {sizes[2], sizes[2], sizes[3], sizes[1], sizes[3]};
  Operands operands;
  for (size_t role = 0; role < Layout::operands; ++role) {
    if (role == Layout::bias && node.input(role) == kAbsent) continue;
    const Shape numbers = node.attributes.shape(Layout::kNames[role]);
    StridedView::Axis heads;
    for (int axis = 0; axis < grid.rank(); ++axis) heads.push_back({grid[axis], numbers[axis + 2]});
    const int64_t step = role == Layout::bias ? node.attributes.integer("bias_column") : 1;
    operands[role] = {node.input(role),
                      StridedView(symbols, numbers[0],
                                  {heads, {{rows[role], numbers[1]}}, {{columns[role], step}}})};
  }
  return operands;
}

// Has attention write its result as the Transpose `node` would.
bool absorb_transpose(Rewriter& graph, const Node& node) {
  const Node* reshape = graph.private_producer(node.input(0), "Reshape");
  const Node* attention =
      graph.private_producer((reshape ? reshape : &node)->input(0), "StridedAttention");
  if (attention == nullptr) return false;
  Operands operands = operands_of(graph.symbols(), *attention);
  MaybeView& y = operands[Layout::y].view;
  if (y->merged(0, y->rank()).size() > 1) return false;
  const Shape sizes = attention->attributes.shape("sizes");
  y = StridedView(graph.symbols(), graph[node.input(0)].shape)
          .through(graph, node)
          ->inverse()
          .reshaped(
              {graph.symbols().elements(attention->attributes.shape("grid")), sizes[0], sizes[3]});
  return has_plain_rows(y, false) && write_strided(graph, node, operands, attention->attributes,
                                                   attention->input(Attention::kKeyLengths));
}

// Gives a node with HeadRows the strides of that operand.
bool trace_head_rows(Rewriter& graph, const Node& node, size_t input) {
  const TensorId id = node.input(input);
  const Shape shape = graph[id].shape;
  if (shape.rank() != 4 || node.attributes.has("source") || graph.is_empty(id)) return false;
  const Operand found = trace(graph, id, Layout::y, [](const StridedView& view) {
    return view.stride(0) && view.stride(1) ? MaybeView(view) : std::nullopt;
  });
  if (!found.view || found.source == id) return false;
  const StridedView& view = *found.view;
  Node strided = node;
  strided.inputs[input] = found.source;
  strided.attributes.set({"shape", shape})
      .set({"source", Shape{view.first(), view.stride(0).value_or(0), view.stride(1).value_or(0),
                            view.stride(2).value_or(0)}});
  graph.add(std::move(strided));
  return true;
}

}  // namespace

void fuse_attention(Rewriter& graph) {
  BiasMaker biases(graph);
  graph.sweep([&](const Node& node) {
    if (node.output() == kAbsent || graph[node.output()].type != DType::f32) return false;
    if (node.op == "Transpose") return absorb_transpose(graph, node);
    if (node.op == "Attention") return trace_operands(graph, node);
    const std::optional<AttentionPattern> pattern = match_attention(graph, node);
    return pattern && fuse_products(graph, node, *pattern, biases);
  });
}

void read_heads_in_place(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    if (node.op == "Rotate") return trace_head_rows(graph, node, 0);
    return node.op == "CacheAppend" && node.attributes.integer("axis") == 2 &&
           trace_head_rows(graph, node, 2);
  });
}

}  // namespace skiff
