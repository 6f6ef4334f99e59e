#pragma once

#include "runtime/ops/owned_call.h"
#include "runtime/schedule/plan.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {

// One node with a kernel that runs by rows, apart from any plan.
class ChainMember {
 public:
  // Null unless the kernel that the policy chooses streams. Its weights go to `held`.
  static std::unique_ptr<ChainMember> create(const Graph& graph, const Node& node,
                                             const PlanContext& context, std::vector<Blob>& held);

  // To follow new extents, set those of each input that a run reads, and then call follow().
  void set_shape(size_t input, const Shape& shape);
  // Infers and reshapes. False where the kernel cannot run these extents by rows.
  bool follow();
  // Grows whenever the extents change.
  uint64_t version() const { return version_; }

  const Node& node() const { return node_; }
  const RowKernel& kernel() const { return *kernel_; }
  const Candidate& candidate() const { return *candidate_; }
  const TensorView& output() const { return call_.out(); }
  int64_t height() const { return output().shape[1]; }
  size_t row_bytes() const { return output().bytes() / output().shape.product(0, 2); }
  size_t weight_bytes() const { return weight_bytes_; }
  double multiply_adds() const { return op_->multiply_adds(call_); }
  bool flushes() const { return flushes_; }

  // Whether a run reads that input.
  bool reads(size_t input) const;
  // The rows to compute at a time: enough to fill register tiles or, if `tight`, as few as can be.
  int64_t band_rows(bool tight) const;
  // Widens a range of output rows to whole granules.
  RowRange aligned(RowRange rows) const;

 private:
  ChainMember(const Node& node, const PlanContext& context)
      : node_(node), call_(node, context.pool, &context.control) {}

  bool has_empty_operand() const { return call_.in().elements() == 0 || output().elements() == 0; }

  const Node& node_;
  std::vector<Blob> parameters_;  // the values of the inputs that decide its shape
  OwnedCall call_;
  std::unique_ptr<Operator> op_;
  std::unique_ptr<RowKernel> kernel_;
  const Candidate* candidate_ = nullptr;
  InputSet unread_ = 0;
  size_t weight_bytes_ = 0;
  bool flushes_ = false;  // denormals
  uint64_t version_ = 1, followed_version_ = 1;
};

}  // namespace skiff
