#pragma once

#include <string_view>

namespace skiff {

// Where set, it is told of each operator that is looked up. A selective build learns from it what
// a model needs, with all that lowering, folding and the passes bring in.
extern void (*operator_usage_observer)(std::string_view name);

}  // namespace skiff
