#pragma once

#include <string>

#include "runtime/schedule/plan.h"

namespace skiff {

// An SVG picture of the arena: each buffer by lifetime and offset, the peak and the lower bound.
std::string plot_plan(const Plan& plan);

}  // namespace skiff
