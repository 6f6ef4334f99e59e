// Joins the element-wise nodes that no other kernel's store has taken, so that they pass over
// memory once.
#include <algorithm>

#include "kernels/float_elementwise.h"
#include "runtime/ops/formula.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/optimize.h"

namespace skiff {
namespace {

using Term = Formula::Term;

bool can_join(Rewriter& graph, const Node& node) {
  if (!has_trait(node, kFormulaTerm)) return false;
  const auto is_float32 = [&](TensorId id) {
    return graph[id].type == DType::f32 && graph[id].shape.elements() != 0;
  };
  const auto is_fast = [](const Term& term) {
    return term.is_unary() ? has_fast_kernel(term.function().kind)
                           : has_fast_kernel(static_cast<BinaryKind>(term.kind));
  };
  const std::vector<Term> terms = Formula::terms_of(node);
  return is_float32(node.output()) && graph[node.output()].shape.elements() != 1 &&
         std::all_of(node.inputs.begin(), node.inputs.end(), is_float32) &&
         std::all_of(terms.begin(), terms.end(), is_fast);
}

// The formula of a group of nodes, in which readers come before producers.
class Joined {
 public:
  Joined(Rewriter& graph, const std::vector<const Node*>& group) {
    for (auto member = group.rbegin(); member != group.rend(); ++member) {
      const int first = static_cast<int>(terms.size());
      for (Term term : Formula::terms_of(**member)) {
        for (int* operand : {&term.left, &term.right}) {
          if (*operand >= Formula::kMostInputs) {
            *operand += first;
          } else if (*operand >= 0) {
            *operand = operand_for(graph, (*member)->inputs[*operand], term);
          }
        }
        terms.push_back(term);
      }
      results_.emplace_back((*member)->output(),
                            Formula::kMostInputs + static_cast<int>(terms.size()) - 1);
    }
  }

  bool fits() const {
    return !inputs.empty() && inputs.size() <= Formula::kMostInputs &&
           terms.size() <= Formula::kMostTerms;
  }

  std::vector<TensorId> inputs;
  std::vector<Term> terms;

 private:
  int operand_for(Rewriter& graph, TensorId id, Term& term) {
    for (const auto& [result, operand] : results_) {
      if (result == id) return operand;
    }
    const bool has_room =
        !term.is_unary() && term.left != Formula::kAlpha && term.right != Formula::kAlpha;
    if (has_room && graph[id].shape.rank() <= 1) {
      if (const std::optional<double> value = graph.scalar_value(id)) {
        term.alpha = *value;
        return Formula::kAlpha;
      }
    }
    const auto position = std::find(inputs.begin(), inputs.end(), id) - inputs.begin();
    if (position == std::ssize(inputs)) inputs.push_back(id);
    return static_cast<int>(position);
  }

  std::vector<std::pair<TensorId, int>> results_;
};

// Takes in a producer that nothing outside the group reads. A smaller one would be computed again
// for each element that it is broadcast to.
bool grow(Rewriter& graph, std::vector<const Node*>& group, Joined& joined) {
  for (const TensorId id : joined.inputs) {
    const Node* producer = graph.producer(id);
    if (producer == nullptr || graph[id].shape != graph[group[0]->output()].shape ||
        !can_join(graph, *producer)) {
      continue;
    }
    ptrdiff_t reads = 0;
    for (const Node* member : group)
      reads += std::count(member->inputs.begin(), member->inputs.end(), id);
    if (reads != graph.uses(id)) continue;
    group.push_back(producer);
    if (Joined larger(graph, group); larger.fits()) {
      joined = std::move(larger);
      return true;
    }
    group.pop_back();
  }
  return false;
}

}  // namespace

void join_elementwise_nodes(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    if (!can_join(graph, node)) return false;
    std::vector<const Node*> group{&node};
    Joined joined(graph, group);
    while (grow(graph, group, joined)) {
    }
    if (group.size() == 1) return false;
    graph.op_into(node.outputs, "Formula", joined.inputs, Formula::attributes(joined.terms));
    return true;
  });
}

}  // namespace skiff
