// What can be said of a node's outputs when its operands hold expressions.
#pragma once

#include "runtime/passes/evaluation.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

// Longer tensors are left to the run, unless a shape depends on them.
inline constexpr int64_t kMostExpressions = 64;

// For an operator without a rule on expressions. `shapes` start as the examples. Its infer() then
// runs for each new shape, and guards hold it to what trials with other extents have suggested.
void infer_by_trial(Rewriter& graph, const Node& node, const OpDef& def, std::span<Shape> shapes);

// The elements of output 0 as expressions, if the node is arithmetic on shapes; else none.
std::vector<Extent> fold_expressions(Rewriter& graph, const Node& node, const OpDef& def);

// The same for any node whose inputs have values: its reference kernel runs for each new shape.
std::vector<Extent> fold_by_running(Rewriter& graph, const Node& node, const OpDef& def);

}  // namespace skiff
