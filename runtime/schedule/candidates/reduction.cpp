#include "runtime/ops/reduction.h"

#include <algorithm>
#include <optional>

#include "kernels/dispatch.h"
#include "kernels/float_elementwise.h"
#include "kernels/float_reduction.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

std::optional<Fold> fold_for(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::sum:
    case ReduceKind::mean: return Fold::sum;
    case ReduceKind::sum_square:
    case ReduceKind::l2: return Fold::sum_square;
    case ReduceKind::max: return Fold::max;
    case ReduceKind::min: return Fold::min;
    default: return {};
  }
}

// Nothing unless the reduced axes are neighbours, but for extents of 1.
std::optional<AxisSplit> split_for(const Shape& shape, uint32_t axes) {
  AxisSplit split;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((axes >> axis & 1) == 0) {
      (split.length == 1 ? split.outer : split.inner) *= shape[axis];
    } else if (shape[axis] != 1 && split.inner != 1) {
      return {};
    } else {
      split.length *= shape[axis];
    }
  }
  return split;
}

class FastReduce final : public Kernel {
 public:
  explicit FastReduce(const KernelRequest& request)
      : kernels_(vector_kernels<ReductionKernels>(request.isa)),
        elementwise_(vector_kernels<ElementwiseKernels>(request.isa)),
        op_(request.op_as<Reduce>()),
        fold_(fold_for(op_.kind()).value_or(Fold::sum)) {}

  static Fit fit(const KernelRequest& request) {
    const Reduce& op = request.op_as<Reduce>();
    const bool fits = request.call.in().type == DType::f32 && fold_for(op.kind()) &&
                      split_for(request.call.in().shape, op.axes());
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override {
    return split_for(call.in().shape, op_.axes()).has_value();
  }
  void reshape(const Call& call) override {
    split_ = split_for(call.in().shape, op_.axes()).value_or(split_);
  }

  void run(const Call& call) override {
    const float* x = call.in().as<float>();
    float* y = call.out().as<float>();
    const auto outer = static_cast<size_t>(split_.outer);
    const auto length = static_cast<size_t>(split_.length);
    const auto inner = static_cast<size_t>(split_.inner);
    const float scale = op_.kind() == ReduceKind::mean ? 1 / static_cast<float>(length) : 1;
    const double work = 3 * static_cast<double>(outer * length * inner);
    constexpr size_t kGroup = 64;
    const size_t groups = (inner + kGroup - 1) / kGroup;
    call.pool->for_ranges(outer * groups, work, [&](size_t begin, size_t end, size_t) {
      if (inner == 1) {
        return kernels_.fold_rows(fold_, x + begin * length, end - begin, length, scale, y + begin);
      }
      for (size_t index = begin; index < end; ++index) {
        const size_t first = index / groups * inner;
        const size_t column = index % groups * kGroup;
        kernels_.fold_columns(fold_, x + first * length + column, length,
                              std::min(kGroup, inner - column), inner, scale, y + first + column);
      }
    });
    if (op_.kind() == ReduceKind::l2) elementwise_.unary({UnaryKind::sqrt}, y, y, outer * inner);
  }

 private:
  const ReductionKernels& kernels_;
  const ElementwiseKernels& elementwise_;
  const Reduce& op_;
  Fold fold_;
  AxisSplit split_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Reduce", .name = "reduce", .fit = FastReduce::fit, .create = make_kernel<FastReduce>},
};

}  // namespace

std::span<const Candidate> reduction_candidates() { return kCandidates; }

}  // namespace skiff
