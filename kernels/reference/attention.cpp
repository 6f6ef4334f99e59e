#include "kernels/reference/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "platform/interruption.h"

namespace skiff::reference {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

void load_row(const TensorView& from, int64_t first, int64_t count, double* to) {
  load_elements(from.type, from.address(first), static_cast<size_t>(count), to);
  if (from.type != DType::i8) return;
  float scale = 0;  // see cache_rows.h
  std::memcpy(&scale, from.address(first + count), sizeof scale);
  for (int64_t index = 0; index < count; ++index) to[index] *= scale;
}

// Returns whether the row is defined; if not, it is all zeros or all NaNs.
bool softmax(double* scores, int64_t count, UndefinedRows rule) {
  double* const end = scores + count;
  const bool masked = std::all_of(scores, end, [](double score) { return score == kMasked; });
  const double peak = masked ? kMasked : *std::max_element(scores, end);
  double sum = 0;
  for (double* score = scores; score != end; ++score) sum += * score = std::exp(*score - peak);
  const bool zero = rule == UndefinedRows::zero ? std::isnan(sum)
                                                : rule == UndefinedRows::zero_if_masked && masked;
  for (double* score = scores; score != end; ++score) *score = zero ? 0 : *score / sum;
  return !masked && !std::isnan(sum);
}

}  // namespace

void attend(const AttentionHead& head, const AttentionViews& views, double* scratch) {
  double* const scores = scratch;
  double* const query = scores + views.all_keys;
  double* const key = query + head.depth;
  double* const value = key + head.depth;
  double* const sum = value + head.value_depth;
  for (int64_t i = 0; i < head.queries; ++i) {
    check_interruption();
    const auto report = [&](ScoreStage stage, int64_t j) {
      if (views.scores.data == nullptr || views.stage != stage) return;
      views.scores.set_real(i * views.all_keys + j, scores[j]);
    };
    const auto is_seen = [&](int64_t j) {
      return j < head.keys && j >= i + head.lowest && j <= i + head.highest;
    };
    load_row(views.q, i * head.q_row, head.depth, query);
    for (int64_t j = 0; j < views.all_keys; ++j) {
      load_row(views.k, j * head.k_row, head.depth, key);
      scores[j] = head.scale * std::inner_product(query, query + head.depth, key, 0.0);
      report(ScoreStage::product, j);
      if (head.softcap > 0) scores[j] = head.softcap * std::tanh(scores[j] / head.softcap);
      report(ScoreStage::capped, j);
      if (!is_seen(j)) {
        scores[j] = kMasked;
      } else if (views.bias.data != nullptr) {
        const double bias = views.bias.real(i * head.bias_row + j * head.bias_column);
        scores[j] = head.bias_fills && bias <= kMaskingScore ? bias : scores[j] + bias;
      }
      report(ScoreStage::masked, j);
    }
    const bool defined = softmax(scores, views.all_keys, head.undefined_rows);
    const bool is_nan =
        views.all_keys == 0 ? head.undefined_rows == UndefinedRows::nan : std::isnan(scores[0]);
    std::fill_n(sum, head.value_depth, is_nan ? std::numeric_limits<double>::quiet_NaN() : 0);
    for (int64_t j = 0; j < views.all_keys; ++j) {
      report(ScoreStage::softmax, j);
      if (!defined || !is_seen(j)) continue;
      load_row(views.v, j * head.v_row, head.value_depth, value);
      for (int64_t d = 0; d < head.value_depth; ++d) sum[d] += scores[j] * value[d];
    }
    store_elements(views.y.type, sum, static_cast<size_t>(head.value_depth),
                   views.y.address(i * head.y_row));
  }
}

}  // namespace skiff::reference
