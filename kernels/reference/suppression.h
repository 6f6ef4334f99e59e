// Greedy non-maximum suppression.
#pragma once

#include "kernels/reference/ranking.h"

namespace skiff::reference {

struct Box {
  float top, left, bottom, right;
};

// Goes through `candidates`, whose positions are in `boxes`, from the highest key down, and keeps
// up to `most` whose intersection over union with each one kept before is at most `threshold`.
// Returns those, which it has moved to the front.
std::span<Ranked> suppress(const Box* boxes, std::span<Ranked> candidates, float threshold,
                           int64_t most);

}  // namespace skiff::reference
