#pragma once

#include "runtime/schedule/plan.h"

namespace skiff {

using PlanMaker = FunctionRef<std::unique_ptr<Plan>(Graph)>;

struct Budget {
  uint64_t bytes;
  const char* option;  // that sets `bytes`; null where that is the size of a lent arena
};

// The message for an arena that does not fit.
std::string over_budget(size_t bytes, Budget budget, std::string_view detail = {});

// The first plan that plan_within() tries, whatever its arena. This spares a copy of the graph.
std::unique_ptr<Plan> fastest_plan(Graph graph, const PlanContext& context, PlanMaker make_plan);

// The fastest plan whose arena is within the budget. Where there is none, fails with the smallest
// budget that can be met.
std::unique_ptr<Plan> plan_within(Budget budget, const Graph& graph, const PlanContext& context,
                                  PlanMaker make_plan);

}  // namespace skiff
