// Finds the steps that have only a reference kernel, and would take a noticeable share of a run.
#pragma once

#include <string>
#include <vector>

#include "runtime/session/session.h"

namespace skiff {

// The steps of one operator.
struct SlowSteps {
  std::string op;
  std::string slowest;  // the name of that node
  size_t count = 0;
  double share = 0;  // of a run, estimated from sizes alone

  std::string warning() const;
};

// In the plan of a prepared session. The largest share comes first. Nothing is run, so a plan
// always gives the same answer.
std::vector<SlowSteps> find_slow_steps(const Session& session);

}  // namespace skiff
