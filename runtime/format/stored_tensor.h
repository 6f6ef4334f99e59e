#pragma once

#include "runtime/format/container.h"

namespace skiff {

// `is_written` says that the caller or a node gives the tensor its value, so that any stored data
// is passed over. A constant in NC4HW4 comes back in NCHW.
Tensor read_tensor(Container& file, const fb::TensorDef& stored, bool is_written);

}  // namespace skiff
