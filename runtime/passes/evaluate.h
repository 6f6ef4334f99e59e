// Applies a node's shape rule, and its reference kernel where its inputs are known.
#pragma once

#include "runtime/ops/operator.h"

namespace skiff {

// What has been used of the limits by one Rewriter, and by those that it starts for loop bodies.
struct Spent {
  // Counts the work as folding, unless that would pass the limit.
  bool afford(double work, const Limits& limits);

  double fold_work = 0;
  double recipe_work = 0;  // a recipe is charged once as folding, but runs each time it is loaded
  int64_t body_nodes = 0;
};

class Rewriter;

// Sets the types and shapes of the node's outputs. Returns true if it could give them values, so
// that the node is no longer needed. Arithmetic on expressions always can. With `must_fold`, so can
// any operator on short tensors that have values.
bool infer_and_fold(Rewriter& graph, Node& node, const OpDef& def, bool must_fold);

}  // namespace skiff
