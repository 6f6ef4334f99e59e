// Finding the smallest arena is NP-hard, but a greedy placement in a good order nearly always
// meets the lower bound. So a few orders are tried, and then the best is repaired: blocks that
// ended above the bound go earlier next time.
#include "runtime/memory/offsets.h"

#include <algorithm>
#include <numeric>

#include "platform/error.h"
#include "platform/function_ref.h"
#include "platform/memory.h"
#include "runtime/memory/occupancy.h"

namespace skiff {
namespace {

// Bounds the search, in blocks placed.
constexpr size_t kMostWork = 60'000;
constexpr size_t kMostRepairs = 400;

struct Item {
  Block* block;
  uint64_t size;  // aligned
  std::vector<Span> busy;
  uint64_t offset = 0;

  int length() const { return block->last - block->first + 1; }
};

// The sum of live bytes at each node.
std::vector<uint64_t> live_bytes(std::span<const Block> blocks, uint64_t alignment) {
  std::vector<uint64_t> live;
  for (const Block& block : blocks) {
    live.resize(std::max(live.size(), static_cast<size_t>(block.last) + 2));
    const uint64_t size = (block.size + alignment - 1) / alignment * alignment;
    live[block.first] += size;
    live[block.last + 1] -= size;
    for (const Span idle : block.idle) {
      live[idle.first] -= size;
      live[idle.last + 1] += size;
    }
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

class Search {
 public:
  explicit Search(std::span<Block> blocks) : Search(blocks, live_bytes(blocks, kAlignment)) {}

  uint64_t run() {
    const int nodes = occupancy_.nodes();
    const std::vector<Item*> by_size = sorted([](const Item& item) { return item.size; });
    // A chain does best with its tensors at the two ends in turn.
    const std::vector<Item*> by_time = sorted([&](const Item& item) -> uint64_t {
      return item.length() > nodes / 2 ? nodes + item.length() : nodes - item.block->first;
    });
    const std::vector<Item*> by_area = sorted([](const Item& item) {
      return std::min<uint64_t>(item.size, UINT32_MAX) * static_cast<uint64_t>(item.length());
    });
    for (const std::vector<Item*>* order : {&by_size, &by_time, &by_area}) {
      for (const bool both_ends : {false, true}) {
        if (!is_near(100)) attempt(*order, both_ends);
      }
    }
    const size_t repairs = std::min(kMostRepairs, kMostWork / std::max<size_t>(items_.size(), 1));
    std::vector<Item*> order = by_size;
    constexpr size_t kEagerRepairs = 24;
    for (size_t round = 0; round < repairs && !is_near(round < kEagerRepairs ? 100 : 32); ++round) {
      attempt(order, false);
      promote(order);
    }
    return best_;
  }

 private:
  Search(std::span<Block> blocks, const std::vector<uint64_t>& live)
      : occupancy_(static_cast<int>(live.size())) {
    for (const uint64_t bytes : live) bound_ = std::max(bound_, bytes);
    for (Block& block : blocks) {
      block.offset = 0;
      const uint64_t size = (uint64_t{block.size} + kAlignment - 1) / kAlignment * kAlignment;
      if (size != 0) items_.push_back({&block, size, busy_spans(block)});
    }
  }

  // Within one part in `parts` of the bound.
  bool is_near(uint64_t parts) const { return best_ <= bound_ + bound_ / parts; }

  // Highest first.
  std::vector<Item*> sorted(FunctionRef<uint64_t(const Item&)> rank) {
    std::vector<std::pair<uint64_t, Item*>> ranked;
    ranked.reserve(items_.size());
    for (Item& item : items_) ranked.emplace_back(~rank(item), &item);
    std::sort(ranked.begin(), ranked.end());
    std::vector<Item*> order;
    order.reserve(ranked.size());
    for (const auto& entry : ranked) order.push_back(entry.second);
    return order;
  }

  void attempt(const std::vector<Item*>& order, bool both_ends) {
    occupancy_.clear();
    uint64_t end = 0;
    for (Item* item : order) {
      occupancy_.look_at(item->busy);
      item->offset = occupancy_.lowest_gap(item->size);
      if (both_ends && item->offset != 0) {
        const std::optional<uint64_t> high = occupancy_.highest_gap(item->size, bound_);
        if (high && bound_ - *high - item->size < item->offset) item->offset = *high;
      }
      occupancy_.take(item->busy, {item->offset, item->offset + item->size});
      end = std::max(end, item->offset + item->size);
    }
    if (end >= best_) return;
    best_ = end;
    for (const Item& item : items_) item.block->offset = static_cast<size_t>(item.offset);
  }

  // By a pseudo-random distance, since a fixed one soon goes round in circles.
  void promote(std::vector<Item*>& order) {
    for (size_t index = 1; index < order.size(); ++index) {
      if (order[index]->offset + order[index]->size <= bound_ + bound_ / 100) continue;
      random_ = random_ * 6364136223846793005U + 1442695040888963407U;
      const auto from = order.begin() + static_cast<ptrdiff_t>(index);
      std::rotate(order.begin() + static_cast<ptrdiff_t>((random_ >> 33) % index), from, from + 1);
    }
  }

  Occupancy occupancy_;
  std::vector<Item> items_;
  uint64_t bound_ = 0;
  uint64_t best_ = UINT64_MAX;
  uint64_t random_ = 1;
};

}  // namespace

std::vector<Span> busy_spans(const Block& block) {
  std::vector<Span> busy;
  int first = block.first;
  for (const Span idle : block.idle) {
    if (idle.first > first) busy.push_back({first, idle.first - 1});
    first = idle.last + 1;
  }
  if (first <= block.last) busy.push_back({first, block.last});
  return busy;
}

size_t assign_offsets(std::span<Block> blocks) {
  return checked_size(static_cast<int64_t>(Search(blocks).run()));
}

Peak find_peak(std::span<const Block> blocks) {
  const std::vector<uint64_t> live = live_bytes(blocks, 1);
  const auto highest = std::max_element(live.begin(), live.end());
  if (highest == live.end()) return {};
  return {checked_size(static_cast<int64_t>(*highest)), static_cast<int>(highest - live.begin())};
}

}  // namespace skiff
