// Joins the element-wise nodes that no other kernel's store has taken, so that they pass over
// memory once.
#include <algorithm>
#include <cmath>

#include "kernels/elementwise_lowering.h"
#include "runtime/ops/formula.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/optimize.h"

namespace skiff {
namespace {

using Term = Formula::Term;

std::vector<DType> input_types(Rewriter& graph, const Node& node) {
  std::vector<DType> types;
  for (const TensorId id : node.inputs) types.push_back(graph[id].type);
  return types;
}

std::vector<Term> terms_of(Rewriter& graph, const Node& node) {
  return Formula::terms_of(node, input_types(graph, node));
}

bool can_join(Rewriter& graph, const Node& node) {
  if (!has_trait(node, kFormulaTerm) || node.begins_stage != 0) return false;
  const int64_t elements = graph[node.output()].shape.elements();
  const auto is_empty = [&](TensorId id) { return graph[id].shape.elements() == 0; };
  return elements != 0 && elements != 1 &&
         std::none_of(node.inputs.begin(), node.inputs.end(), is_empty) &&
         lower_terms(Isa::portable, input_types(graph, node), terms_of(graph, node)).has_value();
}

bool may_fail(Rewriter& graph, const Node& node) {
  const std::vector<Term> terms = terms_of(graph, node);
  return std::any_of(terms.begin(), terms.end(), [](const Term& term) { return term.may_fail(); });
}

// The formula of a group of nodes, in which readers come before producers.
class Joined {
 public:
  Joined(Rewriter& graph, const std::vector<const Node*>& group) {
    for (auto member = group.rbegin(); member != group.rend(); ++member) {
      const int first = static_cast<int>(terms.size());
      for (Term term : terms_of(graph, **member)) {
        for (int& operand : term.operands) {
          if (operand >= Term::kMostInputs) {
            operand += first;
          } else if (operand >= 0) {
            const TensorId id = (*member)->inputs[operand];
            if (!take_constant(graph, id, term, operand)) operand = operand_for(id);
          }
        }
        terms.push_back(term);
      }
      results_.emplace_back((*member)->output(),
                            Term::kMostInputs + static_cast<int>(terms.size()) - 1);
    }
  }

  bool fits() const {
    return !inputs.empty() && inputs.size() <= Term::kMostInputs &&
           terms.size() <= Term::kMostTerms;
  }

  std::vector<TensorId> inputs;
  std::vector<Term> terms;

 private:
  // A constant of one element becomes a number of the term, and leaves room for another input.
  static bool take_constant(Rewriter& graph, TensorId id, Term& term, int& operand) {
    const bool is_select = term.op == Term::Op::select;
    const bool has_alpha =
        std::count(term.operands.begin(), term.operands.end(), Term::kAlpha) != 0;
    const bool has_room =
        is_select ? &operand != term.operands.data() : term.op == Term::Op::binary && !has_alpha;
    if (!has_room || graph[id].type != term.type || graph[id].shape.rank() > 1) return false;
    const std::optional<double> value = graph.scalar_value(id);
    // A double does not hold every large integer.
    if (!value || (!is_float(term.type) && std::abs(*value) >= 0x1p53)) return false;
    (has_alpha ? term.beta : term.alpha) = *value;
    operand = has_alpha ? Term::kBeta : Term::kAlpha;
    return true;
  }

  int operand_for(TensorId id) {
    for (const auto& [result, operand] : results_) {
      if (result == id) return operand;
    }
    const auto position = std::find(inputs.begin(), inputs.end(), id) - inputs.begin();
    if (position == std::ssize(inputs)) inputs.push_back(id);
    return static_cast<int>(position);
  }

  std::vector<std::pair<TensorId, int>> results_;
};

// Takes in a producer that nothing outside the group reads. A smaller one would be computed again
// for each element that it is broadcast to. One that may fail stays apart, so that the error names
// it.
bool grow(Rewriter& graph, std::vector<const Node*>& group, Joined& joined) {
  for (const TensorId id : joined.inputs) {
    const Node* producer = graph.producer(id);
    if (producer == nullptr || graph[id].shape != graph[group[0]->output()].shape ||
        !can_join(graph, *producer) || may_fail(graph, *producer)) {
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
