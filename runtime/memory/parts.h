// Slices and concatenations without a copy: the part lies within the whole.
#pragma once

#include "runtime/memory/memory_plan.h"

namespace skiff {

// For a Slice whose output is one run of its input's bytes, where that starts.
std::optional<size_t> contiguous_slice_offset(const Graph& graph, const Node& node);

// Moves parts into the blocks of their wholes, wherever that is safe and does not raise the peak,
// and marks the nodes that are left with nothing to do. `last_writes` has, for each block, the last
// node that writes to it. A block that has moved is left with size 0.
void place_parts_in_wholes(const Graph& graph, std::vector<int> last_writes, MemoryPlan& plan);

}  // namespace skiff
