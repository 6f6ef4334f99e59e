// Applies a node's shape rule, and its reference kernel where its inputs are known.
#pragma once

#include "runtime/ops/operator.h"

namespace skiff {

// Sets the types and shapes of the node's outputs. Returns true if it could make them constants,
// so that the node is no longer needed. `fold_work` is what is left of Limits::fold_work.
bool infer_and_fold(Graph& graph, const Node& node, const OpDef& def, const Limits& limits,
                    double& fold_work);

}  // namespace skiff
