// Finds attention that is spelled out as two matrix products around a softmax.
#pragma once

#include <optional>
#include <vector>

#include "kernels/attention.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

// Something that is added to the scores.
struct ScoreTerm {
  TensorId tensor = kAbsent;
  Shape scores;  // their shape where it is broadcast against them
  double factor = 1;
  // For a mask, `tensor` is bool, and the term is `factor` where it equals `masks_when`, else 0.
  std::optional<bool> masks_when;
};

struct AttentionPattern {
  const Node* scores = nullptr;  // the product of queries and keys
  double scale = 1;
  double softcap = 0;
  std::vector<ScoreTerm> terms;
  bool guards_nan = false;
};

// `product` is the MatMul that would weigh the values.
std::optional<AttentionPattern> match_attention(Rewriter& graph, const Node& product);

}  // namespace skiff
