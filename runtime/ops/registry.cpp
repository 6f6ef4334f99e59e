#include "runtime/ops/registry.h"

#include <algorithm>
#include <atomic>

#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/mask_rules.h"

namespace skiff {

namespace {

constinit std::atomic<const OpTable*> installed{nullptr};
constinit std::atomic<bool> used[OpTable::kSlots];

const OpTable& op_table() {
  const OpTable* table = installed.load(std::memory_order_acquire);
  if (table == nullptr) fail(Status::internal, "no operators are registered");
  return *table;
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

void OpTable::add(std::span<const OpDef> family) {
  for (const OpDef& def : family) {
    size_t slot = op_number(def.name) % kSlots;
    while (slots_[slot] != nullptr) slot = (slot + 1) % kSlots;
    slots_[slot] = &def;
  }
}

void OpTable::install() const { installed.store(this, std::memory_order_release); }

size_t OpTable::slot_of(const OpName& name) const {
  size_t slot = name.number() % kSlots;
  while (slots_[slot] != nullptr && name != slots_[slot]->name) slot = (slot + 1) % kSlots;
  return slot;
}

std::vector<const OpDef*> OpTable::sorted() const {
  std::vector<const OpDef*> ops(std::begin(slots_), std::end(slots_));
  std::erase(ops, nullptr);
  std::sort(ops.begin(), ops.end(), [](auto* a, auto* b) { return a->name < b->name; });
  return ops;
}

std::vector<const OpDef*> all_ops() { return op_table().sorted(); }

const OpDef& op_def(const OpName& name) {
  const OpTable& table = op_table();
  const size_t slot = table.slot_of(name);
  if (table.at(slot) == nullptr) fail_on_unknown_op(name);
  if (kLeftOutComponents == 0) note_use(used[slot]);
  return *table.at(slot);
}

bool was_used(const OpDef& def) { return used[op_table().slot_of(def.name)]; }

bool has_trait(const Node& node, OpTrait trait) { return (op_def(node.op).traits & trait) != 0; }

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
