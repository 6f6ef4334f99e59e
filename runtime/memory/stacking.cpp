#include "runtime/memory/stacking.h"

#include <algorithm>
#include <map>

#include "platform/error.h"
#include "platform/memory.h"

namespace skiff {

Stacking::Stacking(std::span<const Block> blocks) {
  std::vector<std::pair<uint64_t, const Block*>> by_offset;
  for (const Block& block : blocks) {
    if (block.size != 0) by_offset.emplace_back(block.offset, &block);
  }
  std::sort(by_offset.begin(), by_offset.end());

  // From each node on, the highest block so far.
  std::map<int, int> skyline{{0, -1}};
  for (const auto& [offset, block] : by_offset) {
    const int index = order_.emplace_back(static_cast<int>(block - blocks.data()));
    for (const Span span : busy_spans(*block)) {
      for (const int node : {span.first, span.last + 1})
        skyline.emplace(node, std::prev(skyline.upper_bound(node))->second);
      for (auto top = skyline.find(span.first); top->first <= span.last; top = skyline.erase(top)) {
        if (top->second >= 0) below_.push_back(top->second);
      }
      skyline.emplace(span.first, index);
    }
    ends_.push_back(below_.size());
  }
}

size_t Stacking::place(std::span<Block> blocks) const {
  const auto end_of = [&](int index) {
    const Block& block = blocks[static_cast<size_t>(index)];
    return block.offset + (uint64_t{block.size} + kAlignment - 1) / kAlignment * kAlignment;
  };
  size_t highest = 0, next = 0;
  for (size_t position = 0; position < order_.size(); ++position) {
    uint64_t offset = 0;
    for (; next < ends_[position]; ++next) offset = std::max(offset, end_of(below_[next]));
    blocks[static_cast<size_t>(order_[position])].offset = static_cast<size_t>(offset);
    highest = std::max(highest, checked_size(static_cast<int64_t>(end_of(order_[position]))));
  }
  return highest;
}

}  // namespace skiff
