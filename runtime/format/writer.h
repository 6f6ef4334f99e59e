// Writes a module of plain graphs as a .ms file. The same module gives the same bytes. Tensors that
// nothing refers to are left out, and equal constants are stored once.
#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

// The pieces of the file, for write_file(). Large constants are not copied. The file has the lowest
// version from `least_version` on that suits the module.
std::vector<Blob> file_parts(const Module& module, uint32_t least_version = 1);

// The same in one piece.
Blob write_module(const Module& module, uint32_t least_version = 1);

// All that comes before the segments in a file of version 2: the FlatBuffer `tables` with a header,
// padded to a multiple of `alignment`. `rest` bytes are to follow.
Blob with_header(const Blob& tables, size_t alignment, uint64_t rest);

}  // namespace skiff
