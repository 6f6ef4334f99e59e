#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {
namespace {

template <class From, class To>
SKIFF_INLINE void convert(size_t rows, size_t columns, const From* from, ptrdiff_t from_row, To* to,
                          ptrdiff_t to_row) {
  if (from_row == to_row && static_cast<ptrdiff_t>(columns) == to_row) {
    columns *= rows;
    rows = 1;
  }
  for (; rows != 0; --rows, from += from_row, to += to_row) {
    const auto value = [&](size_t at) __attribute__((always_inline)) { return load(from + at); };
    size_t at = fill_turns<4>(to, columns, value);
    for (; at + kLanes <= columns; at += kLanes) store(to + at, value(at));
    if (at < columns) store_first(to + at, load_first(from + at, columns - at), columns - at);
  }
}

void widen_matrix(size_t rows, size_t columns, const void* from, ptrdiff_t from_row, float* to,
                  ptrdiff_t to_row) {
  convert(rows, columns, stored(from), from_row, to, to_row);
}

void narrow_matrix(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, void* to,
                   ptrdiff_t to_row) {
  convert(rows, columns, from, from_row, stored(to), to_row);
}

constexpr ConversionKernels kKernels{widen_matrix, narrow_matrix};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(ConversionKernels, kKernels)
