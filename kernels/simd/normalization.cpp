#include "kernels/float_normalization.h"
#include "kernels/simd/softmax.h"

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

// The sum of term(at, count) over a row, whose lanes beyond `count` are ignored.
template <class Term>
SKIFF_INLINE float sum_over(size_t length, const Term& term) {
  constexpr size_t kBlock = 2048;  // a long sum of floats would drift
  double total = 0;
  for (size_t at = 0; at < length;) {
    const size_t end = smaller(at + kBlock, length);
    Vec sums[4] = {};
    for (; at + 4 * kLanes <= end; at += 4 * kLanes) {
      SKIFF_UNROLL
      for (size_t part = 0; part < 4; ++part) sums[part] += term(at + part * kLanes, kLanes);
    }
    for (; at + kLanes <= end; at += kLanes) sums[0] += term(at, kLanes);
    if (at < end) sums[1] += keep_first(term(at, end - at), end - at, Vec{});
    at = end;
    total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return static_cast<float>(total);
}

void normalize_rows(const NormalizedRows& rows, const NormalizeData& data, size_t begin,
                    size_t end) {
  const size_t length = rows.length;
  const float* const scale = data.scale;
  const float* const bias = data.bias;
  for (size_t row = begin; row < end; ++row) {
    const float* x = data.x + row * length;
    float* const y = data.y + row * length;
    if (data.residual != nullptr) {
      const float* const residual = data.residual + row * length;
      for_each_vector(length, [&](size_t at, size_t count) SKIFF_LAMBDA {
        store_first(y + at, load_first(x + at, count) + load_first(residual + at, count), count);
      });
      x = y;
    }
    const auto value = [&](size_t at, size_t count)
                           SKIFF_LAMBDA { return load_first(x + at, count); };
    const float mean = rows.centers ? sum_over(length, value) / static_cast<float>(length) : 0;
    const float squares = sum_over(length, [&](size_t at, size_t count) SKIFF_LAMBDA {
      const Vec centered = value(at, count) - mean;
      return centered * centered;
    });
    const float factor = 1 / __builtin_sqrtf(squares / static_cast<float>(length) + rows.epsilon);
    if (rows.run == 0) {
      for_each_vector(length, [&](size_t at, size_t count) SKIFF_LAMBDA {
        const Vec gain = scale != nullptr ? load_first(scale + at, count) * factor : splat(factor);
        const Vec shift = bias != nullptr ? load_first(bias + at, count) : Vec{};
        store_first(y + at, fma(value(at, count) - mean, gain, shift), count);
      });
      continue;
    }
    size_t parameter = row % rows.period * (length / rows.run);
    for (size_t first = 0; first < length; first += rows.run, ++parameter) {
      const Vec gain = splat(scale != nullptr ? scale[parameter] * factor : factor);
      const Vec shift = splat(bias != nullptr ? bias[parameter] : 0);
      for_each_vector(rows.run, [&](size_t at, size_t count) SKIFF_LAMBDA {
        store_first(y + first + at, fma(value(first + at, count) - mean, gain, shift), count);
      });
    }
  }
}

void column_moments(const float* x, size_t rows, size_t columns, bool centers, float* means,
                    float* squares) {
  // The hardware does not foresee a walk down columns, so the rows after these are fetched in
  // order.
  auto ahead = reinterpret_cast<uintptr_t>(x + rows * columns);
  for_each_vector(columns, [&](size_t column, size_t count) SKIFF_LAMBDA {
    const auto sum_down = [&](const auto& term) SKIFF_LAMBDA {
      Vec even{};
      Vec odd{};
      size_t row = 0;
      for (; row + 2 <= rows; row += 2, ahead += sizeof(Vec)) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        even += term(load_first(x + row * columns + column, count));
        odd += term(load_first(x + (row + 1) * columns + column, count));
      }
      if (row < rows) even += term(load_first(x + row * columns + column, count));
      return even + odd;
    };
    Vec mean{};
    if (centers)
      mean = sum_down([](Vec value) SKIFF_LAMBDA { return value; }) / static_cast<float>(rows);
    store_first(means + column, mean, count);
    store_first(squares + column,
                sum_down([&](Vec value) SKIFF_LAMBDA { return (value - mean) * (value - mean); }),
                count);
  });
}

void normalize_columns(const float* x, float* y, size_t rows, size_t columns, const float* means,
                       const float* factors, const float* shifts) {
  for (; rows > 0; --rows, x += columns, y += columns) {
    for_each_vector(columns, [&](size_t at, size_t count) SKIFF_LAMBDA {
      const Vec centered = load_first(x + at, count) - load_first(means + at, count);
      store_first(y + at,
                  fma(centered, load_first(factors + at, count), load_first(shifts + at, count)),
                  count);
    });
  }
}

constexpr NormalizationKernels kKernels{softmax_rows, softmax_columns, normalize_rows,
                                        column_moments, normalize_columns};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(NormalizationKernels, kKernels)
