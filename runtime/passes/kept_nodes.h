// The names in Options::kept_in_float32.
#pragma once

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

bool is_kept(const Node& node, const Options& options);

// Whether the name stands for a node of any entry, or of a branch or a loop in one.
bool has_node(const Module& module, std::string_view name);

// Refuses a name that the module lacks. Adds those of the nodes within a kept branch or loop.
void resolve_kept_names(const Module& module, Options& options);

}  // namespace skiff
