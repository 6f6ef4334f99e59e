#include "kernels/reference/suppression.h"

#include <algorithm>

#include "platform/interruption.h"

namespace skiff::reference {
namespace {

float intersection_over_union(const Box& a, const Box& b) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  if (height <= 0 || width <= 0) return 0;
  return height * width / (a.area() + b.area() - height * width);
}

}  // namespace

std::span<Ranked> suppress(const Box* boxes, std::span<Ranked> candidates, float threshold,
                           int64_t most) {
  check_interruption();
  rank_highest(candidates, candidates.size());
  std::span<Ranked> kept;
  WorkMeter meter;
  for (const Ranked candidate : candidates) {
    if (static_cast<int64_t>(kept.size()) >= most) break;
    meter.add(std::ssize(kept));
    const bool covered = std::any_of(kept.begin(), kept.end(), [&](const Ranked& better) {
      return intersection_over_union(boxes[better.position], boxes[candidate.position]) > threshold;
    });
    if (covered) continue;
    kept = candidates.first(kept.size() + 1);
    kept.back() = candidate;
  }
  return kept;
}

}  // namespace skiff::reference
