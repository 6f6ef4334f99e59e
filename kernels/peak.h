// What a core can do at best, as a yardstick for profiles.
#pragma once

#include <cstddef>

namespace skiff {

struct PeakKernels {
  // Keeps the multipliers busy without touching memory, and returns the multiply-adds done.
  double (*multiply_add)(size_t rounds, float* sink);
};

// float32 multiply-adds a second, on one core and the active instruction set.
double measure_core_peak();

}  // namespace skiff
