// The operators that passes make for encoded and for shared weights. See passes/block_products.h.
#pragma once

#include "runtime/ops/elementwise.h"

namespace skiff {

// BlockMatMul(x, residual, weights, bias, weights, bias, ...): x, rounded to int8 in blocks as
// kernels/block_product.h says, times each of up to three [N, K] matrices. The residual and the
// activation belong to the first product. Each product is an output, but with "gated" the one
// output is the first times the second.
class BlockMatMul final : public Operator {
 public:
  static constexpr size_t kMostProducts = 3, kResidual = 1;
  static constexpr size_t weights_input(size_t product) { return 2 + 2 * product; }
  static constexpr size_t bias_input(size_t product) { return 3 + 2 * product; }

  explicit BlockMatMul(const Node& node);

  void infer(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  size_t products() const { return products_; }
  bool is_gated() const { return is_gated_; }
  const UnaryFunction& activation() const { return activation_; }

 private:
  size_t products_;
  bool is_gated_;
  UnaryFunction activation_;
};

}  // namespace skiff
