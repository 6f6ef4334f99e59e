// Greedy non-maximum suppression.
#pragma once

#include <algorithm>

#include "kernels/reference/ranking.h"

namespace skiff::reference {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
};

inline Box box_around(float y, float x, float height, float width) {
  return {y - height / 2, x - width / 2, y + height / 2, x + width / 2};
}

// From two opposite corners (y, x), or if `centred` from x, y, width and height.
inline Box box_of(const float* v, bool centred) {
  if (centred) return box_around(v[1], v[0], v[3], v[2]);
  return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
}

// Goes through `candidates`, whose positions are in `boxes`, from the highest key down, and keeps
// up to `most` whose intersection over union with each one kept before is at most `threshold`.
// Returns those, which it has moved to the front.
std::span<Ranked> suppress(const Box* boxes, std::span<Ranked> candidates, float threshold,
                           int64_t most);

}  // namespace skiff::reference
