#include "runtime/session/operators.h"

#include "platform/fork.h"
#include "runtime/ops/registry.h"

namespace skiff {

#define SKIFF_OP_FAMILY(family) std::span<const OpDef> family##_ops();
#include "runtime/ops/families.def"
#undef SKIFF_OP_FAMILY

namespace {

OpTable collect_ops() {
  OpTable table;
#define SKIFF_OP_FAMILY(family) table.add(family##_ops());
#include "runtime/ops/families.def"
#undef SKIFF_OP_FAMILY
  return table;
}

}  // namespace

void register_operators() { made_once<collect_ops>().install(); }

}  // namespace skiff
