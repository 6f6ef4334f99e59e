// Operators that find the largest or smallest elements along an axis.
#pragma once

#include "kernels/reference/reduction.h"
#include "runtime/ops/operator.h"

namespace skiff {

class ArgReduce final : public Operator {
 public:
  explicit ArgReduce(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const AxisSplit& split() const { return split_; }
  bool smallest() const { return smallest_; }
  bool takes_last() const { return last_; }

 private:
  int64_t axis_;
  bool smallest_, keep_dims_, last_;
  AxisSplit split_;
};

// Gives the k best values, best first, and their positions.
class TopK final : public Operator {
 public:
  explicit TopK(const Node& node);

  void infer(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  void run(const Call& call) override;

  const AxisSplit& split() const { return split_; }
  int64_t k() const { return k_; }
  bool largest() const { return largest_; }

 private:
  int64_t axis_;
  bool largest_;
  int64_t k_ = 0;
  AxisSplit split_;
};

}  // namespace skiff
