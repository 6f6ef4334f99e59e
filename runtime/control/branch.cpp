// If(condition, arguments...): the chosen body alone where prepare knows the condition, and else
// both under masks.
#include <algorithm>

#include "runtime/control/bodies.h"
#include "runtime/passes/specialize.h"

namespace skiff {
namespace {

Branches manner_of(Rewriter& graph, TensorId condition, Key key) {
  const Example* example = graph.specialized_for();
  if (example == nullptr || !graph.follows_from_inputs(condition)) return Branches::masked;
  if (example->branches != Branches::masked_if_alike) return example->branches;
  if (std::count(example->apart.begin(), example->apart.end(), key) != 0)
    return Branches::planned_apart;
  return example->apart.size() < kMostBranchesApart ? Branches::masked_if_alike : Branches::masked;
}

}  // namespace

bool lower_if(GraphBuilder& builder, const Node& node) {
  Rewriter& graph = as_rewriter(builder);
  const auto arguments = std::span(node.inputs).subspan(1);
  const Graph* bodies[] = {&body_of(node, "else_branch", arguments.size(), node.outputs.size()),
                           &body_of(node, "then_branch", arguments.size(), node.outputs.size())};
  TensorId condition = node.input(0);
  require_single(graph, condition, "condition");
  const Key key = Key{}.with(node.name, graph[condition].name);
  const Branches manner = manner_of(graph, condition, key);
  if (graph[condition].has_value() || manner == Branches::planned_apart) {
    condition = graph.as_constant(graph.cast(condition, DType::boolean));
  }
  if (const std::optional<double> value = graph.scalar_value(condition)) {
    const std::vector<TensorId> results =
        inline_body(graph, node, *bodies[*value != 0 ? 1 : 0], arguments);
    for (size_t index = 0; index < results.size(); ++index) {
      graph.assign(node.outputs[index], results[index]);
    }
    return true;
  }

  if (graph[condition].type != DType::boolean) condition = graph.cast(condition, DType::boolean);
  const std::vector<TensorId> predicates =
      graph.op_n("CondExecPred", {graph.scalar(0, DType::boolean), graph.reshape(condition, {1})},
                 2, {{"mode", "case_fallback"}});
  std::vector<TensorId> operands;
  std::vector<TensorId> values;
  std::string refusal;
  for (size_t side = 0; side < 2; ++side) {
    try {
      const std::vector<TensorId> results =
          inline_body(graph, node, *bodies[side], arguments, predicates[side]);
      operands.push_back(predicates[side]);
      values.insert(values.end(), results.begin(), results.end());
    } catch (const Error& error) {
      // A branch may be meant for other shapes. That is a fault only in a run that takes it.
      const bool deferred = breaks_rule(error);
      if (deferred && manner == Branches::masked_if_alike) throw BranchesDiffer(key);
      if (!deferred || (side == 1 && operands.empty())) throw;
      graph.begin_node(node.name, node.policy);
      refusal = text("its ", side == 1 ? "then" : "else",
                     " branch does not fit these inputs: ", error.what());
      graph.op_n("Fail", {predicates[side]}, 0, {{"message", refusal}});
    }
  }
  if (node.outputs.empty()) return true;
  for (size_t index = 0; manner == Branches::masked_if_alike && index < node.outputs.size();
       ++index) {
    if (graph.symbols().simplest(graph[values[index]].shape) !=
        graph.symbols().simplest(graph[values[node.outputs.size() + index]].shape)) {
      throw BranchesDiffer(key);
    }
  }
  const size_t branches = operands.size();
  operands.insert(operands.end(), values.begin(), values.end());
  graph.op_into(node.outputs, "MergeMasked", std::move(operands),
                {{"branches", branches}, {"message", refusal}});
  return true;
}

}  // namespace skiff
