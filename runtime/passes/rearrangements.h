// A series of operators that only move elements costs a pass over the tensor for each. These make
// one pass of it.
#pragma once

#include "runtime/passes/rewriter.h"

namespace skiff {

// A rule for a sweep: makes one of the Transpose `node` and another with only reshapes between.
bool merge_across_reshapes(Rewriter& graph, const Node& node);
// The same for DepthToSpace and SpaceToDepth. Runs late, since transposes cancel around those.
void merge_block_shuffles(Rewriter& graph);
// Makes one Gather of the slices and concats that reorder whole rows of a tensor, as a roll does,
// and of the transposes next to them, such as a partition into windows.
void gather_reordered_rows(Rewriter& graph);

}  // namespace skiff
