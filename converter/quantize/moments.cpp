#include "converter/quantize/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "platform/error.h"

namespace skiff {
namespace {

template <class T>
T median(std::vector<T> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::vector<size_t> order_by_size(const std::vector<float>& squares, size_t block) {
  std::vector<float> largest(squares.size() / block);
  for (size_t i = 0; i < squares.size(); ++i) {
    largest[i / block] = std::max(largest[i / block], squares[i]);
  }
  std::vector<size_t> order(squares.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](size_t i) {
    return std::tuple(largest[i / block], i / block, squares[i], i);
  };
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return key(a) < key(b); });
  return order;
}

}  // namespace

void SecondMoments::add(const MatrixView& inputs, const ThreadPool& pool) {
  // In some layers a text's first token is a thousand times as large as the others, and would leave
  // float32 no digits for them. So none counts as more than this many times the median.
  constexpr double kLargestNorm = 8;
  if (inputs.rows == 0) return;
  std::vector<double> squares(inputs.rows);
  for (size_t row = 0; row < inputs.rows; ++row) {
    for (size_t i = 0; i < channels_; ++i) squares[row] += double{inputs(row, i)} * inputs(row, i);
  }
  if (!std::isfinite(std::accumulate(squares.begin(), squares.end(), 0.0)))
    fail(Status::run_failed, "its input is not finite, so it cannot be quantized");
  const double limit = kLargestNorm * kLargestNorm * median(squares);
  std::vector<float> limited(inputs.rows * channels_);
  for (size_t row = 0; row < inputs.rows; ++row) {
    const bool is_large = limit > 0 && squares[row] > limit;
    const float factor = is_large ? static_cast<float>(std::sqrt(limit / squares[row])) : 1;
    for (size_t i = 0; i < channels_; ++i) limited[i * inputs.rows + row] = factor * inputs(row, i);
  }
  const MatrixView x = dense(limited.data(), channels_, inputs.rows);
  add_lower_product(x, x.transposed(), sums_.data(), channels_, pool);
}

ErrorFeedback SecondMoments::feedback(size_t block, float damping, const ThreadPool& pool) const {
  const size_t size = channels_;
  std::vector<float> squares(size);
  for (size_t i = 0; i < size; ++i) squares[i] = sums_[i * (size + 1)];
  const float largest = *std::max_element(squares.begin(), squares.end());
  require_supported(std::isfinite(largest), "its inputs are too large to be squared");
  // Most channels may have been zero throughout, or all.
  constexpr float kLeastShare = 1e-6F;
  const float unit =
      std::isnormal(largest * kLeastShare) ? std::max(median(squares), largest * kLeastShare) : 1;

  ErrorFeedback result{order_by_size(squares, block), std::vector<float>(size),
                       std::vector<float>(size * size)};
  float* const factor = result.shares.data();
  // Rounding can leave the sums short of positive definite. Enough damping always mends that.
  for (;; damping *= 10) {
    for (size_t i = 0; i < size; ++i) {
      for (size_t j = 0; j <= i; ++j) {
        const auto [low, high] = std::minmax(result.order[i], result.order[j]);
        factor[i * size + j] = sums_[high * size + low] / unit;
      }
      factor[i * (size + 1)] += damping;
    }
    if (factor_cholesky(factor, size, pool)) break;
    require_supported(std::isfinite(damping), "its inputs are too large to be squared");
  }
  for (size_t i = 0; i < size; ++i) {
    const float pivot = factor[i * (size + 1)];
    result.costs[i] = pivot * pivot;
    for (size_t j = i + 1; j < size; ++j) factor[i * size + j] = factor[j * size + i] / pivot;
  }
  return result;
}

}  // namespace skiff
