#include "kernels/simd/softmax.h"

#include "kernels/float_normalization.h"

namespace skiff::SKIFF_ISA {
namespace {

void softmax_columns(const float* x, float* y, size_t length, size_t columns, size_t stride,
                     bool logarithm) {
  for_each_vector(columns, [&](size_t column, size_t count) SKIFF_LAMBDA {
    const size_t end = column + length * stride;
    Vec peak = splat(kMinusInfinity);
    for (size_t at = column; at < end; at += stride)
      peak = at_least(peak, load_first(x + at, count));
    Vec sum{};
    Vec lost{};  // Kahan's correction
    for (size_t at = column; at < end; at += stride) {
      const Vec shifted = load_first(x + at, count) - peak;
      const Vec term = exp_below_88(shifted);
      store_first(y + at, logarithm ? shifted : term, count);
      const Vec next = sum + (term - lost);
      lost = (next - sum) - (term - lost);
      sum = next;
    }
    const Vec factor = logarithm ? splat(1) : 1 / sum;
    const Vec shift = logarithm ? -log(sum) : Vec{};
    for (size_t at = column; at < end; at += stride) {
      store_first(y + at, fma(load_first(y + at, count), factor, shift), count);
    }
  });
}

constexpr size_t kShortRow = 12;

// Short rows would leave lanes idle, so they are turned into columns.
void softmax_short_rows(const float* x, float* y, size_t rows, size_t length, bool logarithm) {
  constexpr size_t kBatch = 64;
  float turned[kShortRow * kBatch];
  for (size_t first = 0; first < rows; first += kBatch) {
    const size_t count = smaller(rows - first, kBatch);
    for (size_t at = 0; at < length; ++at) {
      for (size_t row = 0; row < count; ++row)
        turned[at * kBatch + row] = x[(first + row) * length + at];
    }
    softmax_columns(turned, turned, length, count, kBatch, logarithm);
    for (size_t at = 0; at < length; ++at) {
      for (size_t row = 0; row < count; ++row)
        y[(first + row) * length + at] = turned[at * kBatch + row];
    }
  }
}

void softmax_rows(const float* x, float* y, size_t rows, size_t length, bool logarithm) {
  if (length <= kShortRow) return softmax_short_rows(x, y, rows, length, logarithm);
  for (; rows > 0; --rows, x += length, y += length) {
    const float peak = row_maximum(x, length);
    const Vec sum = splat(exponentiate_row(x, logarithm ? nullptr : y, length, peak));
    const Vec term = logarithm ? log(sum) : 1 / sum;
    for_each_vector(length, [&](size_t at, size_t count) SKIFF_LAMBDA {
      store_first(
          y + at,
          logarithm ? load_first(x + at, count) - peak - term : load_first(y + at, count) * term,
          count);
    });
  }
}

constexpr SoftmaxKernels kKernels{softmax_rows, softmax_columns};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(SoftmaxKernels, kKernels)
