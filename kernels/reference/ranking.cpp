#include "kernels/reference/ranking.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace skiff::reference {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

uint64_t element_key(const TensorView& x, int64_t index) {
  if (x.type == DType::i64) return x.as<uint64_t>()[index] ^ kSignBit;
  if (x.type == DType::i32) return static_cast<uint64_t>(x.as<int32_t>()[index]) ^ kSignBit;
  if (is_float(x.type)) return order_key(x.real(index));
  return static_cast<uint64_t>(x.integer(index)) ^ (is_unsigned(x.type) ? 0 : kSignBit);
}

template <bool kSmallest, class Read>
void find_extremes(const AxisSplit& split, bool last, const Read& read, int64_t* positions) {
  const int64_t start = last ? split.length - 1 : 0;
  const int64_t step = last ? -split.inner : split.inner;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t inner = 0; inner < split.inner; ++inner) {
      const int64_t first = (outer * split.length + start) * split.inner + inner;
      auto best = read(first);
      int64_t found = 0;
      for (int64_t i = 1; i < split.length && !std::isnan(best); ++i) {
        const auto value = read(first + i * step);
        const bool wins = kSmallest ? !(value >= best) : !(value <= best);
        best = wins ? value : best;
        found = wins ? i : found;
      }
      *positions++ = last ? start - found : found;
    }
  }
}

}  // namespace

uint64_t order_key(double value) {
  if (std::isnan(value)) return UINT64_MAX;
  const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : value);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

void rank_highest(std::span<Ranked> items, size_t count) {
  const auto middle = items.begin() + static_cast<ptrdiff_t>(std::min(count, items.size()));
  std::partial_sort(items.begin(), middle, items.end(), [](const Ranked& a, const Ranked& b) {
    return a.key != b.key ? a.key > b.key : a.position < b.position;
  });
}

void arg_reduce(const AxisSplit& split, bool smallest, bool last, const TensorView& x,
                int64_t* positions) {
  const auto find = [&](const auto& read) {
    if (smallest) return find_extremes<true>(split, last, read, positions);
    find_extremes<false>(split, last, read, positions);
  };
  if (x.type == DType::f32) return find([data = x.as<float>()](int64_t i) { return data[i]; });
  if (x.type == DType::u8) return find([data = x.as<uint8_t>()](int64_t i) { return data[i]; });
  if (x.type == DType::i8) return find([data = x.as<int8_t>()](int64_t i) { return data[i]; });
  if (x.type == DType::i32) return find([data = x.as<int32_t>()](int64_t i) { return data[i]; });
  if (x.type == DType::i64) return find([data = x.as<int64_t>()](int64_t i) { return data[i]; });
  if (is_float(x.type)) return find([&](int64_t i) { return x.real(i); });
  find([&](int64_t i) { return element_key(x, i); });
}

void top_k(const AxisSplit& split, int64_t k, bool largest, const TensorView& x, void* values,
           int64_t* positions, Ranked* scratch) {
  const TensorView out{values, x.type};
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t inner = 0; inner < split.inner; ++inner) {
      const int64_t first = outer * split.length * split.inner + inner;
      for (int64_t i = 0; i < split.length; ++i) {
        const uint64_t key = element_key(x, first + i * split.inner);
        scratch[i] = {largest ? key : ~key, i};
      }
      rank_highest({scratch, static_cast<size_t>(split.length)}, static_cast<size_t>(k));
      for (int64_t i = 0; i < k; ++i) {
        const int64_t target = (outer * k + i) * split.inner + inner;
        if (positions != nullptr) positions[target] = scratch[i].position;
        std::memcpy(out.address(target), x.address(first + scratch[i].position * split.inner),
                    element_size(x.type));
      }
    }
  }
}

}  // namespace skiff::reference
