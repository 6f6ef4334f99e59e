#pragma once

#include <vector>

#include "runtime/ops/operator.h"

namespace skiff {

// Operators by the numbers of their names. session/operators.h makes the one that is used.
class OpTable {
 public:
  void add(std::span<const OpDef> family);
  // For the functions below. The table must never be destroyed.
  void install() const;

  // Of the operator, or else an empty one.
  size_t slot_of(const OpName& name) const;
  const OpDef* at(size_t slot) const { return slots_[slot]; }
  std::vector<const OpDef*> sorted() const;

  static constexpr size_t kSlots = 512;  // several times the operators, so that few collide

 private:
  const OpDef* slots_[kSlots] = {};
};

// Sorted by name.
std::vector<const OpDef*> all_ops();

// Fails with `unsupported` on an unknown name. Counts as a use, in the sense of
// kernels/selection.h.
const OpDef& op_def(const OpName& name);
bool was_used(const OpDef& def);
bool has_trait(const Node& node, OpTrait trait);

// Checks the number of operands and the names of attributes.
void check_signature(const Node& node, const OpDef& def);

// Everything about a plain graph that needs no shapes, bodies included. Also sorts the nodes.
void check_graph(Graph& graph, const Limits& limits);

}  // namespace skiff
