// A series of operators that only move elements costs a pass over the tensor for each. These make
// one pass of it.
#pragma once

#include "runtime/passes/rewriter.h"

namespace skiff {

// A rule for sink_transposes(). Makes one of two transposes with only reshapes between, and moves
// one past the reshape that makes an image of tokens.
bool sink_across_reshapes(Rewriter& graph, const Node& node);
// Joins DepthToSpace and SpaceToDepth with the transposes that have not cancelled around them.
void merge_block_shuffles(Rewriter& graph);
// Makes one Gather of the slices and concats that reorder whole rows of a tensor, as a roll does,
// and of the transposes next to them, such as a partition into windows.
void gather_reordered_rows(Rewriter& graph);

}  // namespace skiff
