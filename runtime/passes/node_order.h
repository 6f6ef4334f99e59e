#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

// Reorders a specialized graph's nodes where that lowers the largest sum of live bytes. Nodes with
// an effect keep their order among each other.
void order_for_low_peak(Graph& graph);

}  // namespace skiff
