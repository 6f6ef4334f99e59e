#include "kernels/ranking.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace skiff {
namespace {

// Up to this many items, insertion is faster than the tables of a radix sort.
constexpr size_t kMostInserted = 48;
// The values that top_k() scans before it may tighten its bound.
constexpr size_t kScanBlock = 256;
// The values that it reads twice, to have a bound from the start.
constexpr size_t kFirstLook = 1024;

// Sorts only the best k.
void insert_best(Keyed* items, size_t count, size_t k) {
  for (size_t next = 1; next < count; ++next) {
    const Keyed item = items[next];
    if (next >= k && item.key >= items[k - 1].key) continue;
    size_t place = std::min(next, k - 1);
    for (; place > 0 && items[place - 1].key > item.key; --place) items[place] = items[place - 1];
    items[place] = item;
  }
}

size_t most_collected(size_t length, size_t k) { return std::min(length, 2 * k + kScanBlock); }

}  // namespace

int32_t rank_key(float value, bool largest) {
  const auto bits = std::bit_cast<int32_t>(value);
  const int32_t key = std::isnan(value) ? kNanMagnitude : (bits < 0 ? -(bits & INT32_MAX) : bits);
  return largest ? -key : key;
}

void sort_by_key(Keyed* items, size_t count, Keyed* spare) {
  if (count <= kMostInserted) return insert_best(items, count, count);
  constexpr int kDigits = 4;  // even, so that the result ends where it began
  const auto digit = [](const Keyed& item, int index) {
    return (static_cast<uint32_t>(item.key) ^ 0x80000000) >> (8 * index) & 0xff;
  };
  uint32_t starts[kDigits][256] = {};
  for (size_t i = 0; i < count; ++i) {
    const Keyed item = items[i];
#pragma GCC unroll 4
    for (int index = 0; index < kDigits; ++index) ++starts[index][digit(item, index)];
  }
  for (int index = 0; index < kDigits; ++index, std::swap(items, spare)) {
    uint32_t total = 0;
    for (uint32_t& start : starts[index]) {
      const uint32_t size = start;
      start = total;
      total += size;
    }
    for (size_t i = 0; i < count; ++i) spare[starts[index][digit(items[i], index)]++] = items[i];
  }
}

size_t top_k_items(size_t length, size_t k) { return 2 * most_collected(length, k); }

void top_k(const RankingKernels& kernels, const float* x, size_t length, size_t k, bool largest,
           Keyed* items) {
  Keyed* const spare = items + most_collected(length, k);
  int32_t bound = kernels.first_bound(x, std::min(length, kFirstLook), k, largest);
  size_t count = 0;
  for (size_t first = 0; first < length; first += kScanBlock) {
    const size_t end = std::min(first + kScanBlock, length);
    count += kernels.collect(x, first, end, largest, bound, items + count);
    if (count < 2 * k && end < length) continue;
    if (k <= kMostInserted / 2) {
      insert_best(items, count, k);
    } else {
      sort_by_key(items, count, spare);
    }
    count = k;
    bound = items[k - 1].key;
  }
}

}  // namespace skiff
