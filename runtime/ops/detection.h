#pragma once

#include <optional>

#include "runtime/ops/operator.h"

namespace skiff {

// Inputs: boxes [batch, n, 4], scores [batch, classes, n], and optionally the most boxes for each
// class, the overlap above which one is dropped and the score that one must exceed. Gives rows of
// (batch, class, box).
class NonMaxSuppression final : public Operator {
 public:
  explicit NonMaxSuppression(const Node& node);

  void infer(const Call& call) override;
  int counted_axis(size_t /*output*/) const override { return 0; }
  size_t scratch_bytes(const Call& call) const override;
  double multiply_adds(const Call& call) const override;
  void run(const Call& call) override;

  bool centred() const { return centred_; }
  int64_t most() const { return most_; }
  static float overlap(const Call& call);
  static std::optional<double> lowest_score(const Call& call);

 private:
  bool centred_;
  int64_t most_ = 0;
};

}  // namespace skiff
