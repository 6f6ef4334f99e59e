#pragma once

#include "kernels/reference/reduction.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Reduces the axes in input 1, or those from the attribute "from_axis" on. Without any, it reduces
// all, or none if "empty_axes_keep" is set.
class Reduce final : public Operator {
 public:
  explicit Reduce(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  ReduceKind kind() const { return kind_; }
  uint32_t axes() const { return axes_; }  // a bit set
  uint32_t reduced_axes(const Shape& given, int rank) const;

 private:
  ReduceKind kind_;
  bool keep_dims_, empty_axes_keep_;
  std::optional<int64_t> from_axis_;
  uint32_t axes_ = 0;
};

// Along "axis", or with "flatten" over all axes from there on. "log" gives log-softmax.
class Softmax final : public Operator {
 public:
  explicit Softmax(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const AxisSplit& split() const { return split_; }
  bool logarithm() const { return logarithm_; }

 private:
  int64_t axis_;
  bool flatten_, logarithm_;
  AxisSplit split_;
};

}  // namespace skiff
