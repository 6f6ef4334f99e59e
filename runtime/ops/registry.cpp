#include "runtime/ops/registry.h"

#include <algorithm>

#include "platform/fork.h"
#include "platform/limit.h"
#include "runtime/graph/mask_rules.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/usage.h"

namespace skiff {

#define SKIFF_OP_FAMILY(family) std::span<const OpDef> family##_ops();
#include "runtime/ops/families.def"
#undef SKIFF_OP_FAMILY

namespace {

std::vector<const OpDef*> collect_ops() {
  std::vector<const OpDef*> ops;
#define SKIFF_OP_FAMILY(family) \
  for (const OpDef& def : family##_ops()) ops.push_back(&def);
#include "runtime/ops/families.def"
#undef SKIFF_OP_FAMILY
  std::sort(ops.begin(), ops.end(), [](auto* a, auto* b) { return a->name < b->name; });
  return ops;
}

void check_operands(const std::vector<TensorId>& operands, Arity arity, const char* role) {
  require(operands.size() >= arity.required, "it has ", operands.size(), " ", role, "s, but needs ",
          arity.required);
  require(operands.size() <= arity.most, "it has ", operands.size(), " ", role,
          "s, but takes at most ", arity.most);
  const size_t required = arity.most == kAnyNumber ? operands.size() : arity.required;
  for (size_t index = 0; index < required; ++index) {
    require(operands[index] != kAbsent, role, " ", index, " is missing");
  }
}

void check_nested(Graph& graph, const Limits& limits, int depth) {
  if (depth > limits.nesting_depth) {
    fail_at_limit("max_nesting_depth", "graphs nest deeper than the limit of ",
                  limits.nesting_depth);
  }
  check_and_sort(graph, limits);
  for (Node& node : graph.nodes) {
    at_node(node, [&] {
      const OpDef& def = op_def(node.op);
      require_supported(!def.internal, "this operator cannot be stored in a model");
      check_signature(node, def);
      if (def.create != nullptr) def.create(node);
      for (const Attribute& attribute : node.attributes) {
        // Until its model is loaded, a body has one owner, so sorting it disturbs no one.
        if (attribute.graph) check_nested(const_cast<Graph&>(*attribute.graph), limits, depth + 1);
      }
    });
  }
  check_masks(graph, limits, depth > 0);
}

}  // namespace

const std::vector<const OpDef*>& all_ops() { return made_once<collect_ops>(); }

void (*operator_usage_observer)(std::string_view) = nullptr;

const OpDef& op_def(std::string_view name) {
  const std::vector<const OpDef*>& ops = all_ops();
  const auto found = std::partition_point(ops.begin(), ops.end(),
                                          [&](const OpDef* def) { return def->name < name; });
  require_supported(found != ops.end() && (*found)->name == name,
                    "this build of Skiff has no operator ", Quoted{name});
  if (operator_usage_observer != nullptr) operator_usage_observer((*found)->name);
  return **found;
}

void check_signature(const Node& node, const OpDef& def) {
  check_operands(node.inputs, def.inputs, "input");
  check_operands(node.outputs, def.outputs, "output");
  for (const Attribute& attribute : node.attributes) {
    require_supported(word_index(def.attributes, attribute.name) >= 0, "attribute ",
                      Quoted{attribute.name}, " is not supported");
  }
}

void check_graph(Graph& graph, const Limits& limits) { check_nested(graph, limits, 0); }

}  // namespace skiff
