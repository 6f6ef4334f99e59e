#include "runtime/memory/occupancy.h"

#include <algorithm>

namespace skiff {
namespace {

using Range = Occupancy::Range;

// Both bounds keep the time near-linear in an arena that is full of holes, and cost only space.
constexpr int kMostGapsTried = 256;
constexpr size_t kMostRanges = 256;

// The first range that ends above `address`.
template <class Ranges>
auto first_above(Ranges& ranges, uint64_t address) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](const Range& range) { return range.end <= address; });
}

void add(std::vector<Range>& ranges, Range added) {
  const auto first = added.begin == 0 ? ranges.begin() : first_above(ranges, added.begin - 1);
  auto last = first;
  for (; last != ranges.end() && last->begin <= added.end; ++last) {
    added = {std::min(added.begin, last->begin), std::max(added.end, last->end)};
  }
  if (first != last) {
    *first = added;
    ranges.erase(first + 1, last);
  } else if (ranges.size() < kMostRanges) {
    ranges.insert(first, added);
  } else if (first == ranges.end()) {
    ranges.back().end = added.end;
  } else {
    first->begin = added.begin;
  }
}

}  // namespace

Occupancy::Occupancy(int nodes) : nodes_(nodes), tree_(2 * static_cast<size_t>(nodes)) {}

void Occupancy::clear() {
  for (Branch& branch : tree_) {
    branch.throughout.clear();
    branch.ever.clear();
  }
}

// Shows `visit` the branches that make up the span, as covered, and those above them.
template <class Visit>
void Occupancy::walk(Span span, size_t branch, Span nodes, const Visit& visit) {
  const bool covered = span.first <= nodes.first && nodes.last <= span.last;
  visit(tree_[branch], covered);
  if (covered) return;
  const int middle = nodes.first + (nodes.last - nodes.first) / 2;
  const size_t right = branch + 2 * static_cast<size_t>(middle - nodes.first + 1);
  if (span.first <= middle) walk(span, branch + 1, {nodes.first, middle}, visit);
  if (span.last > middle) walk(span, right, {middle + 1, nodes.last}, visit);
}

void Occupancy::take(std::span<const Span> spans, Range bytes) {
  for (const Span span : spans) {
    walk(span, 0, {0, nodes_ - 1}, [&](Branch& branch, bool covered) {
      add(branch.ever, bytes);
      if (covered) add(branch.throughout, bytes);
    });
  }
}

void Occupancy::look_at(std::span<const Span> spans) {
  seen_.clear();
  for (const Span span : spans) {
    walk(span, 0, {0, nodes_ - 1}, [&](const Branch& branch, bool covered) {
      const Ranges& ranges = covered ? branch.ever : branch.throughout;
      if (!ranges.empty()) seen_.push_back(&ranges);
    });
  }
}

uint64_t Occupancy::lowest_gap(uint64_t size) const {
  uint64_t offset = 0;
  for (int tried = 0; tried < kMostGapsTried;) {
    const int before = tried;
    for (const Ranges* ranges : seen_) {
      const auto next = first_above(*ranges, offset);
      if (next == ranges->end() || next->begin >= offset + size) continue;
      offset = next->end;
      ++tried;
    }
    if (tried == before) return offset;
  }
  for (const Ranges* ranges : seen_) offset = std::max(offset, ranges->back().end);
  return offset;
}

std::optional<uint64_t> Occupancy::highest_gap(uint64_t size, uint64_t limit) const {
  for (int tried = 0; tried < kMostGapsTried;) {
    const int before = tried;
    for (const Ranges* ranges : seen_) {
      if (limit < size) return {};
      const auto next = first_above(*ranges, limit - size);
      if (next == ranges->end() || next->begin >= limit) continue;
      limit = next->begin;
      ++tried;
    }
    if (tried == before) return limit - size;
  }
  return {};
}

}  // namespace skiff
