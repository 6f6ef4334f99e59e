// Only the logits of a prompt's last position are ever sampled, and the product that gives them is
// a decoder's largest.
#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

// Drops all rows but the last as early as every node up to that output works row by row. That
// takes in the final product and norm, and usually the last feed-forward block. Leaves a graph of
// another form as it is. The graph is plain and sorted, and needs sorting again.
void keep_last_position(Graph& graph, size_t output);

}  // namespace skiff
