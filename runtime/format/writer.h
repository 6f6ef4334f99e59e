#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

// The bytes of a .ms file for a module of plain graphs; the same module gives the same bytes.
// Tensors that nothing refers to are left out, and equal constants are stored once.
Blob write_module(const Module& module);

}  // namespace skiff
