#pragma once

#include <algorithm>
#include <cstdint>

namespace skiff {

// Positions [first, last) along an axis. The code in simd/ has a Span of its own.
struct Interval {
  int64_t first = 0, last = 0;

  int64_t size() const { return last - first; }
  bool empty() const { return last <= first; }
  bool holds(int64_t position) const { return position >= first && position < last; }

  // Those positions i of this interval for which start + i * step lies within `bounds`.
  Interval mapped_into(Interval bounds, int64_t start, int64_t step) const {
    const auto first_to_reach = [&](int64_t bound) {
      const int64_t distance = bound - start;
      if (distance <= first * step) return first;
      return std::min(step == 1 ? distance : (distance + step - 1) / step, last);
    };
    return {first_to_reach(bounds.first), first_to_reach(bounds.last)};
  }
};

}  // namespace skiff
