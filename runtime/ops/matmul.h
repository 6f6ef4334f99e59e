#pragma once

#include "kernels/reference/linear.h"
#include "runtime/ops/elementwise.h"

namespace skiff {

// NumPy's matmul, with optional transposes of the last two axes. Inputs are a, b, and optionally
// bias and residual. Where b has no batch, a's batch is part of m.
class MatMul final : public Operator {
 public:
  explicit MatMul(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  const MatMulGeometry& geometry() const { return geometry_; }
  const UnaryFunction& activation() const { return activation_; }

 private:
  bool transpose_a_, transpose_b_;
  UnaryFunction activation_;
  MatMulGeometry geometry_;
};

}  // namespace skiff
