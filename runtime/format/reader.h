#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

// Verifies a .ms file of any version up to ours and gives its plain graphs, with the operators of
// 2019 translated. Constants stay in `file`, and share its owner. Model checks the result.
Module read_module(Blob file, const Limits& limits);

}  // namespace skiff
