// Stores tensors in 16 bits where Options::precision asks for that and no harm is to be expected.
#pragma once

#include <span>

#include "runtime/passes/rewriter.h"

namespace skiff {

// `written` are the nodes before any pass had fused them, for Options::kept_in_float32.
void assign_precisions(Rewriter& graph, std::span<const Node> written);

}  // namespace skiff
