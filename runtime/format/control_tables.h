// The typed tables that follow Generic in the schema. Each is the operator of the same name.
#pragma once

#include "runtime/format/container.h"

namespace skiff {

// The operator's table must be present.
Attributes control_attributes(const fb::OpDef& op);

}  // namespace skiff
