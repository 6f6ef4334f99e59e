#pragma once

#include "runtime/schedule/plan.h"

namespace skiff {

using PlanMaker = FunctionRef<std::unique_ptr<Plan>(Graph)>;

// The fastest plan whose arena has at most `budget` bytes. Where there is none, fails with the
// smallest budget that can be met.
std::unique_ptr<Plan> plan_within(uint64_t budget, const Graph& graph, const PlanContext& context,
                                  PlanMaker make_plan);

}  // namespace skiff
