#pragma once

#include "kernels/rotation.h"
#include "runtime/ops/head_rows.h"

namespace skiff {

// Rotate(x, cos, sin) turns "pairs" pairs in each row of x, which has rank 4. A pair is two
// neighbours if "interleaved", else one element from each half of those that turn. The rows of cos
// and sin broadcast to those of x, and have a column for each pair or for each element of one.
class Rotate final : public Operator {
 public:
  explicit Rotate(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const Rotation& rotation() const { return rotation_; }
  // Gives the first element of each row in x, in the angles and in the result.
  void for_each_row(FunctionRef<void(int64_t, int64_t, int64_t)> visit) const;

 private:
  HeadRows x_;
  Rotation rotation_;
  Shape angle_strides_;
};

}  // namespace skiff
