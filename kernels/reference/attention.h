#pragma once

#include "kernels/attention.h"
#include "kernels/tensor_view.h"

namespace skiff {

// How far the scores have come when they are given out.
enum class ScoreStage { product, capped, masked, softmax };
inline constexpr char kScoreStageWords[] = "product capped masked softmax";

namespace reference {

// Each view starts at this head's first element.
struct AttentionViews {
  TensorView q, k, v, bias, y;  // bias may have no data
  TensorView scores;            // [queries, all_keys], or no data
  ScoreStage stage = ScoreStage::product;
  int64_t all_keys = 0;  // those beyond head.keys count as masked
};

// `scratch` has room for all_keys + 2 (depth + value_depth) doubles.
void attend(const AttentionHead& head, const AttentionViews& views, double* scratch);

}  // namespace reference
}  // namespace skiff
