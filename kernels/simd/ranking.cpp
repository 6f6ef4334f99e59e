#include "kernels/ranking.h"

#include "kernels/simd/fold_halves.h"
#include "kernels/simd/lane_mask.h"

namespace skiff::SKIFF_ISA {
namespace {

SKIFF_INLINE IntVec splat_int(int32_t value) { return IntVec{} + value; }

// rank_key() on vectors, with a key of the caller's choice for NaN.
struct Keys {
  SKIFF_INLINE Keys(bool largest, int32_t nan)
      : flip(splat_int(largest ? -1 : 0)), nan_key(splat_int(nan)) {}

  SKIFF_INLINE IntVec operator()(Vec x) const {
    constexpr int32_t kInfinity = 0x7f800000;
    const IntVec magnitude = bits_of(x) & INT32_MAX, negate = (bits_of(x) >> 31) ^ flip;
    return magnitude > kInfinity ? nan_key : (magnitude ^ negate) - negate;
  }

  IntVec flip, nan_key;
};

size_t collect(const float* x, size_t first, size_t end, bool largest, int32_t bound,
               Keyed* items) {
  const Keys keys_of(largest, largest ? -kNanMagnitude : kNanMagnitude);
  size_t count = 0;
  const auto take = [&](size_t at, size_t width) __attribute__((always_inline)) {
    const IntVec keys = keys_of(load_first(x + at, width));
    uint32_t bits = lane_bits(keys < bound) & first_lane_bits(width);
    if (bits == 0) return;
    int32_t each[kLanes];
    store_as(each, keys);
    for (; bits != 0; bits &= bits - 1) {
      const auto lane = static_cast<size_t>(__builtin_ctz(bits));
      items[count++] = {each[lane], static_cast<uint32_t>(at + lane)};
    }
  };
  for (; first + kLanes <= end; first += kLanes) take(first, kLanes);
  if (first < end) take(first, end - first);
  return count;
}

SKIFF_INLINE int32_t lowest_lane(IntVec keys) {
  const auto lower = [](auto a, auto b) { return a < b ? a : b; };
  auto quad = fold_halves(keys, lower);
  quad = lower(quad, __builtin_shufflevector(quad, quad, 2, 3, 0, 1));
  return lower(quad, __builtin_shufflevector(quad, quad, 1, 0, 3, 2))[0];
}

// Takes the best of each lane. At least k values are as good as the k-th best of those.
int32_t first_bound(const float* x, size_t length, size_t k, bool largest) {
  if (k > kLanes || length < kLanes) return kAboveAllKeys;
  const Keys keys_of(largest, largest ? -kNanMagnitude : kNanMagnitude);
  IntVec best = keys_of(load(x));
  for (size_t at = kLanes; at + kLanes <= length; at += kLanes) {
    const IntVec keys = keys_of(load(x + at));
    best = keys < best ? keys : best;
  }
  IntVec as_good{};
  SKIFF_UNROLL
  for (size_t lane = 0; lane < kLanes; ++lane) as_good -= best >= best[lane];
  return lowest_lane(as_good >= static_cast<int32_t>(k) ? best : splat_int(kAboveAllKeys)) + 1;
}

// Each lane keeps its best, and the lanes are joined without a branch, which short rows would
// mispredict. Positions are negated where the last one wins.
void arg_rows(ArgSearch search, const float* x, size_t rows, size_t length, int64_t* y) {
  const Keys keys_of(search.largest, -kNanMagnitude);
  const int32_t tie = search.last ? 1 : 0, sign = search.last ? -1 : 1;
  // The last vector overlaps the one before, unless it is the only one.
  const size_t tail = length - smaller(length, kLanes);
  const IntVec none = splat_int(kAboveAllKeys), lanes = lane_numbers() * sign;
  const IntVec is_real = lane_numbers() < static_cast<int32_t>(length - tail);
  for (size_t row = 0; row < rows; ++row, x += length) {
    IntVec best = none, found{}, position = lanes;
    const auto compare = [&](IntVec keys) __attribute__((always_inline)) {
      found = keys - tie < best ? position : found;
      best = keys < best ? keys : best;
    };
    for (size_t at = 0; at < tail; at += kLanes, position += sign * int32_t{kLanes})
      compare(keys_of(load(x + at)));
    position = lanes + sign * static_cast<int32_t>(tail);
    compare(tail != 0 ? keys_of(load(x + tail))
                      : (is_real ? keys_of(load_first(x, length)) : none));
    y[row] = sign * lowest_lane(best == lowest_lane(best) ? found : none);
  }
}

void arg_columns(ArgSearch search, const float* x, size_t length, size_t columns, size_t pitch,
                 int64_t* y) {
  // Long enough for the prefetcher, with its state in the first-level cache.
  constexpr size_t kBlock = 1024;
  const Keys keys_of(search.largest, -kNanMagnitude);
  const int32_t tie = search.last ? 1 : 0;
  for (size_t first = 0; first < columns; first += kBlock) {
    const size_t count = smaller(kBlock, columns - first);
    alignas(Vec) int32_t best[kBlock], found[kBlock];
    for (size_t at = 0; at < count; at += kLanes) {
      store_as(best + at, splat_int(kAboveAllKeys));
      store_as(found + at, IntVec{});
    }
    for (size_t row = 0; row < length; ++row) {
      const float* from = x + row * pitch + first;
      const IntVec position = splat_int(static_cast<int32_t>(row));
      const auto compare = [&](size_t at, size_t width) __attribute__((always_inline)) {
        const IntVec keys = keys_of(load_first(from + at, width));
        const auto before = load_as<IntVec>(best + at);
        store_as(best + at, keys < before ? keys : before);
        store_as(found + at, keys - tie < before ? position : load_as<IntVec>(found + at));
      };
      size_t at = 0;
      for (; at + kLanes <= count; at += kLanes) compare(at, kLanes);
      if (at < count) compare(at, count - at);
    }
    for (size_t at = 0; at < count; ++at) y[first + at] = found[at];
  }
}

// Each operation is that of the reference kernel, so that both drop the same boxes.
bool overlaps(const BoxColumns& boxes, size_t first, size_t end, float threshold) {
  static_assert(kLanes <= kBoxSlack);
  const Vec top = splat(boxes.top[end]), left = splat(boxes.left[end]);
  const Vec bottom = splat(boxes.bottom[end]), right = splat(boxes.right[end]);
  const Vec area = splat(boxes.area[end]);
  for (size_t at = first; at < end; at += kLanes) {
    const Vec height =
        at_most(load(boxes.bottom + at), bottom) - at_least(load(boxes.top + at), top);
    const Vec width =
        at_most(load(boxes.right + at), right) - at_least(load(boxes.left + at), left);
    const Vec shared = height * width;
    const Vec ratio = shared / (load(boxes.area + at) + area - shared);
    const uint32_t bits = lane_bits((((height <= 0) | (width <= 0)) ? Vec{} : ratio) > threshold);
    if (bits != 0) return (bits & first_lane_bits(end - at)) != 0;
  }
  return false;
}

constexpr RankingKernels kKernels{first_bound, collect, arg_rows, arg_columns, overlaps};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(RankingKernels, kKernels)
