#include "runtime/passes/attention_pattern.h"

#include <algorithm>

#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// Bounds the search, which tries both sides of each sum.
constexpr int kMostScoreNodes = 8;

bool is_bare_product(Rewriter& graph, const Node& node) {
  return node.op == "MatMul" && node.input(2) == kAbsent && node.input(3) == kAbsent &&
         !node.attributes.has("activation") && graph[node.input(0)].shape.rank() >= 2 &&
         graph[node.input(1)].shape.rank() >= 2;
}

// Looks through a reshape of the batch axes.
TensorId before_regrouping(Rewriter& graph, TensorId id) {
  const Node* node = graph.private_producer(id, "Reshape");
  if (node == nullptr) return id;
  const auto matrix = [&](TensorId of) {
    const Shape& shape = graph[of].shape;
    return shape.slice(std::max(shape.rank() - 2, 0), shape.rank());
  };
  return matrix(id) == matrix(node->input(0)) ? node->input(0) : id;
}

bool scale_by(AttentionPattern& pattern, double factor) {
  if (factor == 0 || (factor < 0 && (pattern.softcap != 0 || !pattern.terms.empty()))) return false;
  pattern.scale *= factor;
  pattern.softcap *= factor;
  for (ScoreTerm& term : pattern.terms) {
    term.factor *= factor;
    // The kernel tells a fill from a bias by its value, so the fill must stay that low.
    if (term.masks_when && static_cast<float>(term.factor) > kMaskingScore) return false;
  }
  return true;
}

std::optional<AttentionPattern> match_scores(Rewriter& graph, TensorId id, int nodes_left) {
  id = before_regrouping(graph, id);
  const Node* node = graph.private_producer(id);
  if (node == nullptr || nodes_left == 0) return {};
  if (is_bare_product(graph, *node)) return AttentionPattern{node};
  const Shape& shape = graph[id].shape;
  const auto before = [&](TensorId input) {
    return graph[input].shape == shape ? match_scores(graph, input, nodes_left - 1) : std::nullopt;
  };

  if (const std::optional<Affine> step = affine_step(graph, *node)) {
    std::optional<AttentionPattern> pattern = before(step->source);
    return pattern && step->shift == 0 && scale_by(*pattern, step->scale) ? pattern : std::nullopt;
  }
  if (unary_producer(graph, id, UnaryKind::tanh) != nullptr) {
    std::optional<AttentionPattern> pattern = before(node->input(0));
    if (!pattern || pattern->softcap != 0 || !pattern->terms.empty()) return {};
    pattern->softcap = 1;
    return pattern;
  }
  for (size_t side = 0; side < 2; ++side) {
    std::optional<AttentionPattern> pattern;
    if (binary_producer(graph, id, BinaryKind::add) != nullptr) {
      pattern = before(node->input(side));
      if (pattern) pattern->terms.push_back({node->input(1 - side), shape});
    } else if (node->op == "Select") {
      const double fill = graph.scalar_value(node->input(2 - side)).value_or(0);
      if (fill <= kMaskingScore) pattern = before(node->input(1 + side));
      // A fill would replace an earlier term, which may be as low as itself.
      if (pattern && !pattern->terms.empty()) return {};
      if (pattern) pattern->terms.push_back({node->input(0), shape, fill, side == 1});
    }
    if (pattern) return pattern;
  }
  return {};
}

// `weights`, where `id` is Select(is_nan(weights), 0, weights) and nothing else reads them.
TensorId before_nan_guard(Rewriter& graph, TensorId id) {
  const Node* guard = graph.private_producer(id, "Select");
  if (guard == nullptr || graph.scalar_value(guard->input(1)) != 0.0) return kAbsent;
  const Node* test = unary_producer(graph, guard->input(0), UnaryKind::is_nan);
  const TensorId weights = guard->input(2);
  const bool guards = test != nullptr && test->input(0) == weights && graph.uses(weights) == 2 &&
                      graph.uses(guard->input(0)) == 1 && graph[weights].shape == graph[id].shape;
  return guards ? weights : kAbsent;
}

}  // namespace

std::optional<AttentionPattern> match_attention(Rewriter& graph, const Node& product) {
  if (!is_bare_product(graph, product) || product.attributes.flag("transpose_a")) return {};
  const TensorId weights = before_regrouping(graph, product.input(0));
  const TensorId guarded = before_nan_guard(graph, weights);
  const Node* softmax = guarded != kAbsent ? graph.producer(guarded, "Softmax")
                                           : graph.private_producer(weights, "Softmax");
  if (softmax == nullptr || softmax->attributes.flag("log")) return {};
  const int rank = graph[weights].shape.rank();
  if (resolve_axis(softmax->attributes.integer("axis", -1), rank) != rank - 1) return {};
  std::optional<AttentionPattern> pattern = match_scores(graph, softmax->input(0), kMostScoreNodes);
  if (pattern) pattern->guards_nan = guarded != kAbsent;
  return pattern;
}

}  // namespace skiff
