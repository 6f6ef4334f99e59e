// What passes/rearrangements.cpp writes. It is lowered at once. As a family of its own, it lets a
// selective build leave those passes out where no model gains from them.
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

// Reshapes input 0 to input 1, transposes it by "order" or else takes the rows that input 3 lists,
// and reshapes the result to input 2 if that is given.
bool lower_reorder(GraphBuilder& graph, const Node& node) {
  const TensorId split = graph.op("Reshape", {node.input(0), node.input(1)});
  const bool reshapes = node.input(2) != kAbsent;
  const TensorId moved = reshapes ? graph.tensor() : node.output();
  if (node.input(3) == kAbsent) {
    graph.op_into({moved}, "Transpose", {split}, node.attributes);
  } else {
    graph.op_into({moved}, "Gather", {split, node.input(3)});
  }
  if (reshapes) graph.op_into(node.outputs, "Reshape", {moved, node.input(2)});
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Reorder",
     .inputs = {2, 4},
     .attributes = "order",
     .internal = true,
     .lower = lower_reorder,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> reordering_ops() { return kOps; }

}  // namespace skiff
