// Denormal floats can make a multiply-add a hundred times slower, and mean nothing in a long sum.
// So the steps that sum many products flush them to zero, and all others keep them.
#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

// Whether a single constant or an attribute is a denormal, as in log(x + 1e-40). Such a guard may
// be fused into a product, so the model runs without any flushing.
bool has_denormal_guard(const Graph& plain);

}  // namespace skiff
