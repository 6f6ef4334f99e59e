// The loops over a group have a fixed count and cannot alias, so the compiler makes vectors of them
// for every type.
#include "kernels/accumulation.h"

#include <algorithm>

namespace skiff {
namespace {

constexpr size_t kVectorBytes = 16;

template <class T, class Total, Accumulate kKind, bool kIsBoolean = false>
struct Accumulator {
  static constexpr size_t kGroup = kVectorBytes / std::min(sizeof(T), sizeof(float));

  static Total neutral() {
    if constexpr (kKind == Accumulate::sum || kKind == Accumulate::product) {
      return kKind == Accumulate::product ? 1 : 0;
    } else {
      constexpr bool kIsSigned = T(-1) < T(1);
      constexpr auto kHighest =
          static_cast<T>(UINT64_MAX >> (64 - 8 * sizeof(T) + (kIsSigned ? 1 : 0)));
      return kKind == Accumulate::min ? kHighest : static_cast<T>(~kHighest);
    }
  }
  static Total add(Total total, Total x) {
    if constexpr (kKind == Accumulate::sum) return total + x;
    if constexpr (kKind == Accumulate::product) return total * x;
    return kKind == Accumulate::max ? std::max(total, x) : std::min(total, x);
  }
  static T result(Total total) { return kIsBoolean ? total != 0 : static_cast<T>(total); }

  template <size_t kCount, bool kStores>
  [[gnu::always_inline]] static void add_group(const T* __restrict x, Total* __restrict totals,
                                               T* __restrict y) {
    for (size_t i = 0; i < kCount; ++i) {
      totals[i] = add(totals[i], x[i]);
      if constexpr (kStores) y[i] = result(totals[i]);
    }
  }

  template <bool kStores>
  [[gnu::always_inline]] static void add_row(const T* x, size_t count, Total* totals, T* y) {
    size_t at = 0;
    for (; at + kGroup <= count; at += kGroup)
      add_group<kGroup, kStores>(x + at, totals + at, y + at);
    for (; at < count; ++at) add_group<1, kStores>(x + at, totals + at, y + at);
  }

  // An exclusive scan is an inclusive one that is written a row later.
  static void scan(const Lines& lines, ScanOrder order, const void* from, void* to) {
    const auto [blocks, length, pitch, columns] = lines;
    const ptrdiff_t step = static_cast<ptrdiff_t>(pitch) * (order.reverse ? -1 : 1);
    const ptrdiff_t skipped = order.exclusive ? 1 : 0,
                    rows = static_cast<ptrdiff_t>(length) - skipped;
    for (size_t block = 0; block < blocks; ++block) {
      for (size_t first = 0; first < columns; first += kLineBand) {
        const size_t start = (block * length + (order.reverse ? length - 1 : 0)) * pitch + first;
        const size_t count = std::min(kLineBand, columns - first);
        const T* x = static_cast<const T*>(from) + start;
        T* y = static_cast<T*>(to) + start;
        if (count == 1) {
          Total total = neutral();
          *y = result(total);
          for (ptrdiff_t row = 0; row < rows; ++row)
            y[(row + skipped) * step] = result(total = add(total, x[row * step]));
          continue;
        }
        Total totals[kLineBand];
        for (size_t i = 0; i < count; ++i) y[i] = result(totals[i] = neutral());
        for (ptrdiff_t row = 0; row < rows; ++row)
          add_row<true>(x + row * step, count, totals, y + (row + skipped) * step);
      }
    }
  }

  // Integers may be taken in any order.
  static Total total_of_row(const T* x, size_t length) {
    constexpr bool kIsExact = sizeof(Total) == sizeof(T);
    Total total = neutral();
    size_t at = 0;
    if (kIsExact && length >= 2 * kGroup) {
      Total totals[kGroup];
      for (Total& each : totals) each = neutral();
      for (; at + kGroup <= length; at += kGroup) add_group<kGroup, false>(x + at, totals, nullptr);
      for (const Total each : totals) total = add(total, each);
    }
    for (; at < length; ++at) total = add(total, x[at]);
    return total;
  }

  static void total(const Lines& lines, const void* from, void* to) {
    const auto [blocks, length, pitch, columns] = lines;
    for (size_t block = 0; block < blocks; ++block) {
      const T* x = static_cast<const T*>(from) + block * length * pitch;
      T* y = static_cast<T*>(to) + block * pitch;
      if (pitch == 1) {
        *y = result(total_of_row(x, length));
        continue;
      }
      for (size_t first = 0; first < columns; first += kLineBand) {
        const size_t count = std::min(kLineBand, columns - first);
        Total totals[kLineBand];
        for (size_t i = 0; i < count; ++i) totals[i] = neutral();
        for (size_t row = 0; row < length; ++row)
          add_row<false>(x + row * pitch + first, count, totals, y + first);
        for (size_t i = 0; i < count; ++i) y[first + i] = result(totals[i]);
      }
    }
  }
};

template <class T, bool kIsBoolean = false>
TotalKernel find_extreme(Accumulate kind) {
  return kind == Accumulate::max ? Accumulator<T, T, Accumulate::max, kIsBoolean>::total
                                 : Accumulator<T, T, Accumulate::min, kIsBoolean>::total;
}

}  // namespace

ScanKernel find_scan(Accumulate kind, DType type) {
  using enum Accumulate;
  if (kind == product && type == DType::f32) return Accumulator<float, double, product>::scan;
  if (kind != sum) return nullptr;
  if (type == DType::f32) return Accumulator<float, double, sum>::scan;
  if (type == DType::i32) return Accumulator<uint32_t, uint32_t, sum>::scan;
  return type == DType::i64 ? Accumulator<uint64_t, uint64_t, sum>::scan : nullptr;
}

TotalKernel find_total(Accumulate kind, DType type) {
  using enum Accumulate;
  if (kind == product)
    return type == DType::f32 ? Accumulator<float, double, product>::total : nullptr;
  if (kind == sum) {
    if (type == DType::i32) return Accumulator<uint32_t, uint32_t, sum>::total;
    return type == DType::i64 ? Accumulator<uint64_t, uint64_t, sum>::total : nullptr;
  }
  switch (type) {
    case DType::boolean: return find_extreme<uint8_t, true>(kind);
    case DType::u8: return find_extreme<uint8_t>(kind);
    case DType::i8: return find_extreme<int8_t>(kind);
    case DType::i32: return find_extreme<int32_t>(kind);
    case DType::i64: return find_extreme<int64_t>(kind);
    default: return nullptr;
  }
}

}  // namespace skiff
