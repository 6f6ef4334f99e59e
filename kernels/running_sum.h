#pragma once

#include "kernels/accumulation.h"

namespace skiff {

// Running sums of float32 down columns. Unlike those of find_scan() they stay in float32, since
// converting would take longer than the memory does.
struct RunningSumKernels {
  ScanKernel down_columns;
};

}  // namespace skiff
