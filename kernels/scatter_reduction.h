// How a scatter joins an update with what is there.
#pragma once

#include "kernels/elementwise.h"

namespace skiff {

enum class ScatterReduction { none, add, mul, max, min };
inline constexpr char kScatterReductionWords[] = "none add mul max min";

// Of any reduction but `none`.
constexpr BinaryKind binary_kind_of(ScatterReduction reduction) {
  constexpr BinaryKind kKinds[] = {BinaryKind::add, BinaryKind::mul, BinaryKind::max,
                                   BinaryKind::min};
  return kKinds[static_cast<int>(reduction) - 1];
}

}  // namespace skiff
