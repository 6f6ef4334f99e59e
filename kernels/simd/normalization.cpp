#include "kernels/float_normalization.h"
#include "kernels/simd/softmax.h"
#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {
namespace {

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
  const Stored* const scale = stored(data.scale);
  const Stored* const bias = stored(data.bias);
  for (size_t row = begin; row < end; ++row) {
    const Stored* x = stored(data.x) + row * length;
    Stored* const y = stored(data.y) + row * length;
    if (data.residual != nullptr) {
      const Stored* const residual = stored(data.residual) + row * length;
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
      const Vec gain = scale != nullptr ? load_one(scale + parameter) * factor : splat(factor);
      const Vec shift = bias != nullptr ? load_one(bias + parameter) : Vec{};
      for_each_vector(rows.run, [&](size_t at, size_t count) SKIFF_LAMBDA {
        store_first(y + first + at, fma(value(first + at, count) - mean, gain, shift), count);
      });
    }
  }
}

void column_moments(const void* from, size_t rows, size_t columns, bool centers, float* means,
                    float* squares) {
  const Stored* const x = stored(from);
  // The hardware does not foresee a walk down columns, so the rows after these are fetched in
  // order.
  auto ahead = reinterpret_cast<uintptr_t>(x + rows * columns);
  for_each_vector(columns, [&](size_t column, size_t count) SKIFF_LAMBDA {
    const auto sum_down = [&](const auto& term) SKIFF_LAMBDA {
      Vec even{};
      Vec odd{};
      size_t row = 0;
      for (; row + 2 <= rows; row += 2, ahead += kLanes * sizeof(Stored)) {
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

void normalize_columns(const void* from, void* to, size_t rows, size_t columns, const float* means,
                       const float* factors, const float* shifts) {
  const Stored* x = stored(from);
  Stored* y = stored(to);
  for (; rows > 0; --rows, x += columns, y += columns) {
    for_each_vector(columns, [&](size_t at, size_t count) SKIFF_LAMBDA {
      const Vec centered = load_first(x + at, count) - load_first(means + at, count);
      store_first(y + at,
                  fma(centered, load_first(factors + at, count), load_first(shifts + at, count)),
                  count);
    });
  }
}

constexpr NormalizationKernels kKernels{normalize_rows, column_moments, normalize_columns};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(NormalizationKernels, kKernels)
