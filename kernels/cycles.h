// What the estimates of kernels share. They count the cycles of a core with two vector
// multiply-adds a cycle.
#pragma once

#include <cstdint>

namespace skiff {

// For each term of a product's sums. A panel of one vector loads a value for each multiply-add.
inline constexpr double kLeastCyclesPerTerm = 0.7;
// Turns cycles into work as ThreadPool counts it.
inline constexpr double kWorkPerCycle = 16;
inline constexpr double kWorkPerCopiedByte = 2;

constexpr double real(int64_t value) { return static_cast<double>(value); }

}  // namespace skiff
