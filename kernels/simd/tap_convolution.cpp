#include "kernels/tap_convolution.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

// Calls visit(first column, lanes), with a constant for the whole vectors.
template <class Visit>
SKIFF_INLINE void over_columns(size_t columns, const Visit& visit) {
  size_t at = 0;
  for (; at + kLanes <= columns; at += kLanes) visit(at, kLanes);
  if (at < columns) visit(at, columns - at);
}

void start(size_t rows, size_t columns, const float* bias, const float* residual, float* to,
           size_t to_row) {
  for (size_t row = 0; row < rows * to_row; row += to_row) {
    over_columns(
        columns, [&](size_t at, size_t lanes) __attribute__((always_inline)) {
          Vec sum = bias != nullptr ? load_first(bias + at, lanes) : Vec{};
          if (residual != nullptr) sum += load_first(residual + row + at, lanes);
          store_first(to + row + at, sum, lanes);
        });
  }
}

void add(size_t rows, size_t columns, const float* from, size_t from_row, float* to,
         size_t to_row) {
  for (size_t row = 0; row < rows; ++row) {
    const float* const term = from + row * from_row;
    float* const sum = to + row * to_row;
    over_columns(
        columns, [&](size_t at, size_t lanes) __attribute__((always_inline)) {
          store_first(sum + at, load_first(sum + at, lanes) + load_first(term + at, lanes), lanes);
        });
  }
}

void add_scaled(size_t rows, size_t columns, const float* from, const float* factors, float* to,
                size_t to_row) {
  for (size_t row = 0; row < rows; ++row) {
    const float* const term = from + row * columns;
    float* const sum = to + row * to_row;
    over_columns(
        columns, [&](size_t at, size_t lanes) __attribute__((always_inline)) {
          const Vec x = load_first(term + at, lanes), factor = load_first(factors + at, lanes);
          store_first(sum + at, fma(x, factor, load_first(sum + at, lanes)), lanes);
        });
  }
}

constexpr TapConvKernels kKernels{start, add, add_scaled};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(TapConvKernels, kKernels)
