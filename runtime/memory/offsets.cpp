#include "runtime/memory/offsets.h"

#include <algorithm>
#include <vector>

#include "platform/error.h"
#include "platform/memory.h"

namespace skiff {

bool live_together(const Block& a, const Block& b) {
  const int last = std::min(a.last, b.last);
  for (int node = std::max(a.first, b.first); node <= last;) {
    const int start = node;
    for (const std::vector<Span>* idle : {&a.idle, &b.idle}) {
      const auto span = std::partition_point(idle->begin(), idle->end(),
                                             [&](Span each) { return each.last < node; });
      if (span != idle->end() && span->first <= node) node = span->last + 1;
    }
    if (node == start) return true;
  }
  return false;
}

// Largest first, each into the lowest gap among the blocks that live at the same time.
size_t assign_offsets(std::span<Block> blocks) {
  std::vector<Block*> order;
  for (Block& block : blocks) order.push_back(&block);
  std::stable_sort(order.begin(), order.end(), [](auto* a, auto* b) { return a->size > b->size; });
  std::vector<const Block*> placed;  // by offset
  size_t end = 0;
  for (Block* block : order) {
    block->offset = 0;
    for (const Block* other : placed) {
      if (!live_together(*other, *block)) continue;
      if (other->offset >= block->offset + block->size) break;
      block->offset = std::max(block->offset, align_up(other->offset + other->size));
    }
    end = std::max(end, checked_size(static_cast<int64_t>(block->offset + block->size)));
    const auto after = std::partition_point(placed.begin(), placed.end(), [&](const Block* other) {
      return other->offset <= block->offset;
    });
    placed.insert(after, block);
  }
  return align_up(end);
}

Peak find_peak(std::span<const Block> blocks) {
  std::vector<size_t> changes;
  for (const Block& block : blocks) {
    changes.resize(std::max(changes.size(), static_cast<size_t>(block.last) + 2));
    changes[block.first] += block.size;
    changes[block.last + 1] -= block.size;
    for (const Span span : block.idle) {
      changes[span.first] -= block.size;
      changes[span.last + 1] += block.size;
    }
  }
  Peak peak;
  size_t live = 0;
  for (size_t node = 0; node < changes.size(); ++node) {
    live += changes[node];
    if (live > peak.bytes) peak = {live, static_cast<int>(node)};
  }
  return peak;
}

}  // namespace skiff
