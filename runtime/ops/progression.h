#pragma once

#include "kernels/reference/reduction.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Running sums, or with `product` running products, along the axis that input 1 names.
class CumSum final : public Operator {
 public:
  explicit CumSum(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const AxisSplit& split() const { return split_; }
  bool exclusive() const { return exclusive_; }
  bool reverse() const { return reverse_; }
  bool multiplies() const { return product_; }

 private:
  template <class Read, class Write>
  void scan(const Read& read, const Write& write) const;

  bool exclusive_, reverse_, product_;
  AxisSplit split_;
};

}  // namespace skiff
