// The loops over a group have a fixed count and cannot alias, so the compiler makes vectors of them
// for every type.
#include "kernels/accumulation.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

// The totals of so many neighbouring lines stay in the first-level cache, while each row of them is
// long enough for the prefetcher.
constexpr size_t kBand = 256;

template <class T, class Total, Accumulate kKind, bool kIsBoolean = false>
struct Accumulator {
  static constexpr size_t kGroup = sizeof(Vec) / smaller(sizeof(T), sizeof(float));

  SKIFF_INLINE static Total neutral() {
    if constexpr (kKind == Accumulate::sum || kKind == Accumulate::product) {
      return kKind == Accumulate::product ? 1 : 0;
    } else {
      constexpr bool kIsSigned = T(-1) < T(1);
      constexpr auto kHighest =
          static_cast<T>(UINT64_MAX >> (64 - 8 * sizeof(T) + (kIsSigned ? 1 : 0)));
      return kKind == Accumulate::min ? kHighest : static_cast<T>(~kHighest);
    }
  }
  SKIFF_INLINE static Total add(Total total, Total x) {
    if constexpr (kKind == Accumulate::sum) return total + x;
    if constexpr (kKind == Accumulate::product) return total * x;
    return kKind == Accumulate::max ? larger(total, x) : smaller(total, x);
  }
  SKIFF_INLINE static T result(Total total) {
    return kIsBoolean ? total != 0 : static_cast<T>(total);
  }

  template <size_t kCount, bool kStores>
  SKIFF_INLINE static void add_group(const T* __restrict x, Total* __restrict totals,
                                     T* __restrict y) {
    for (size_t i = 0; i < kCount; ++i) {
      totals[i] = add(totals[i], x[i]);
      if constexpr (kStores) y[i] = result(totals[i]);
    }
  }

  template <bool kStores>
  SKIFF_INLINE static void add_row(const T* x, size_t count, Total* totals, T* y) {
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
      for (size_t first = 0; first < columns; first += kBand) {
        const size_t start = (block * length + (order.reverse ? length - 1 : 0)) * pitch + first;
        const size_t count = smaller(kBand, columns - first);
        const T* x = static_cast<const T*>(from) + start;
        T* y = static_cast<T*>(to) + start;
        if (count == 1) {
          Total total = neutral();
          *y = result(total);
          for (ptrdiff_t row = 0; row < rows; ++row)
            y[(row + skipped) * step] = result(total = add(total, x[row * step]));
          continue;
        }
        Total totals[kBand];
        for (size_t i = 0; i < count; ++i) y[i] = result(totals[i] = neutral());
        for (ptrdiff_t row = 0; row < rows; ++row)
          add_row<true>(x + row * step, count, totals, y + (row + skipped) * step);
      }
    }
  }

  // Integers may be taken in any order.
  SKIFF_INLINE static Total total_of_row(const T* x, size_t length) {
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
      for (size_t first = 0; first < columns; first += kBand) {
        const size_t count = smaller(kBand, columns - first);
        Total totals[kBand];
        for (size_t i = 0; i < count; ++i) totals[i] = neutral();
        for (size_t row = 0; row < length; ++row)
          add_row<false>(x + row * pitch + first, count, totals, y + first);
        for (size_t i = 0; i < count; ++i) y[first + i] = result(totals[i]);
      }
    }
  }
};

ScanKernel find_scan(Accumulate kind, DType type) {
  using enum Accumulate;
  if (kind == product && type == DType::f32) return Accumulator<float, double, product>::scan;
  if (kind != sum) return nullptr;
  if (type == DType::f32) return Accumulator<float, double, sum>::scan;
  if (type == DType::i32) return Accumulator<uint32_t, uint32_t, sum>::scan;
  return type == DType::i64 ? Accumulator<uint64_t, uint64_t, sum>::scan : nullptr;
}

template <class T, bool kIsBoolean = false>
TotalKernel find_extreme(Accumulate kind) {
  return kind == Accumulate::max ? Accumulator<T, T, Accumulate::max, kIsBoolean>::total
                                 : Accumulator<T, T, Accumulate::min, kIsBoolean>::total;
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

constexpr AccumulationKernels kKernels{find_scan, find_total};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(AccumulationKernels, kKernels)
