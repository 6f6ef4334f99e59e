// What conditional execution becomes in a specialized graph. A predicate is a bool [1].
//
//   Masked(x, predicate)      x again, under the predicate's mask
//   Merge(B predicates, B x K values, K defaults?, the predicate of its own mask?)
//   Fail(predicate)           fails every run in which the mask is on
#pragma once

#include "runtime/ops/operator.h"

namespace skiff {

// Keeps all that is known of `x` but its value.
TensorId masked(GraphBuilder& graph, TensorId x, TensorId predicate);

// Whether at most one of a CondExecPred's outputs can ever be on.
bool has_exclusive_outputs(const Graph& graph, const Node& test);

}  // namespace skiff
