#pragma once

#include "runtime/ops/operator.h"

namespace skiff {

// Turns a Random node into a KeyedRandom, which always gives the numbers of the session's next
// draw.
void fix_draw(Graph& graph, Node& node, const RunControl& control);

}  // namespace skiff
