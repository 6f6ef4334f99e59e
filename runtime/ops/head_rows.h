// An operand that a step may read through strides, where a projection has left it.
#pragma once

#include "runtime/ops/operator.h"

namespace skiff {

// With the attribute "source", the operand counts as a tensor of rank 4 and of the attribute
// "shape". The source gives its first element and the strides of its first three axes.
class HeadRows {
 public:
  explicit HeadRows(const Node& node)
      : planned_shape_(node.attributes.shape("shape")),
        planned_source_(node.attributes.shape("source")) {}

  void infer(const Call& call, size_t input) {
    if (!is_strided()) {
      shape = call.in(input).shape;
      return;
    }
    shape = call.symbols->value(planned_shape_);
    source_ = call.symbols->value(planned_source_);
  }

  bool is_strided() const { return !planned_source_.empty(); }
  // Where a row begins, for rank 4.
  int64_t offset(int64_t batch, int64_t head, int64_t row) const {
    return is_strided() ? source_[0] + batch * source_[1] + head * source_[2] + row * source_[3]
                        : ((batch * shape[1] + head) * shape[2] + row) * shape[3];
  }

  Shape shape;

 private:
  Shape planned_shape_, planned_source_, source_;
};

}  // namespace skiff
