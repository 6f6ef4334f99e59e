// Places blocks whose sizes change, in one pass and without allocating.
//
// The search in offsets.h has put them in some order. Of two that live at the same time, the upper
// one stays above, and lies as low as that allows. So smaller blocks never need a larger arena.
#pragma once

#include "runtime/memory/offsets.h"

namespace skiff {

class Stacking {
 public:
  Stacking() = default;
  // The blocks have their offsets. Those without a size are left out.
  explicit Stacking(std::span<const Block> blocks);

  // Sets the offsets for the present sizes, and returns the end of the highest block.
  size_t place(std::span<Block> blocks) const;

  // Each block comes after all that lie below it.
  const std::vector<int>& order() const { return order_; }

 private:
  std::vector<int> order_;
  std::vector<int> below_;    // for each of the order, the blocks right under it
  std::vector<size_t> ends_;  // of those lists
};

}  // namespace skiff
