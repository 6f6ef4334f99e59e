#include "runtime/ops/reduction.h"

#include <algorithm>
#include <optional>

#include "kernels/accumulation.h"
#include "kernels/dispatch.h"
#include "kernels/float_elementwise.h"
#include "kernels/float_reduction.h"
#include "platform/memory.h"
#include "runtime/schedule/candidates/float_types.h"

namespace skiff {
namespace {

std::optional<Fold> fold_for(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::sum:
    case ReduceKind::log_sum:
    case ReduceKind::mean: return Fold::sum;
    case ReduceKind::sum_square:
    case ReduceKind::l2: return Fold::sum_square;
    case ReduceKind::l1: return Fold::sum_abs;
    case ReduceKind::log_sum_exp: return Fold::log_sum_exp;
    case ReduceKind::max: return Fold::max;
    case ReduceKind::min: return Fold::min;
    default: return {};
  }
}

std::optional<Accumulate> accumulation_for(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::sum: return Accumulate::sum;
    case ReduceKind::prod: return Accumulate::product;
    case ReduceKind::max: return Accumulate::max;
    case ReduceKind::min: return Accumulate::min;
    default: return {};
  }
}

// Each pass reduces one run of neighbouring axes, from the last run to the first. Extents of 1 do
// not end a run.
struct Passes {
  Passes() = default;
  Passes(const Shape& shape, uint32_t axes) {
    AxisSplit split;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      if ((axes >> axis & 1) == 0) {
        (split.length == 1 ? split.inner : split.outer) *= shape[axis];
        continue;
      }
      if (shape[axis] != 1 && split.outer != 1) {
        splits[count++] = {split.outer * shape.product(0, axis + 1), split.length, split.inner};
        split = {1, 1, split.outer * split.inner};
      }
      split.length *= shape[axis];
    }
    splits[count++] = split;
  }

  AxisSplit splits[kMaxRank];
  int count = 0;
};

class PassingReduce : public Kernel {
 public:
  void reshape(const Call& call) final { passes_ = {call.in().shape, op_.axes()}; }

  size_t scratch_bytes(const Call& call) const final {
    size_t bytes = 0;
    for (int pass = 0; pass + 1 < passes_.count; ++pass) bytes += result_bytes(call, pass);
    return bytes;
  }

  void run(const Call& call) override {
    const void* x = call.in().data;
    std::byte* scratch = call.scratch;
    for (int pass = 0; pass < passes_.count; ++pass) {
      const bool is_last = pass + 1 == passes_.count;
      void* y = is_last ? call.out().data : scratch;
      reduce(call, pass, x, y);
      x = y;
      if (!is_last) scratch += result_bytes(call, pass);
    }
  }

 protected:
  explicit PassingReduce(const KernelRequest& request) : op_(request.op_as<Reduce>()) {}

  virtual void reduce(const Call& call, int pass, const void* x, void* y) const = 0;

  const Reduce& op_;
  Passes passes_;

 private:
  size_t result_bytes(const Call& call, int pass) const {
    const AxisSplit& split = passes_.splits[pass];
    return align_up(static_cast<size_t>(split.outer * split.inner) * element_size(call.in().type));
  }
};

class FloatReduce final : public PassingReduce {
 public:
  explicit FloatReduce(const KernelRequest& request)
      : PassingReduce(request),
        kernels_(stored_kernels<ReductionKernels>(request.isa, request.call.in().type)),
        elementwise_(vector_kernels<UnaryKernels>(request.isa)),
        fold_(fold_for(op_.kind()).value_or(Fold::sum)) {}

  static Fit fit(const KernelRequest& request) {
    const ReduceKind kind = request.op_as<Reduce>().kind();
    const DType type = request.call.in().type;
    const bool may_be_narrow = kind == ReduceKind::mean || kind == ReduceKind::max;
    const bool fits =
        may_be_narrow ? is_kernel_type(request, type) : type == DType::f32 && fold_for(kind);
    return fits ? Fit::good : Fit::no;
  }

  void run(const Call& call) override {
    PassingReduce::run(call);
    float* y = call.out().as<float>();
    const auto count = static_cast<size_t>(call.out().elements());
    if (op_.kind() == ReduceKind::l2) elementwise_.unary({UnaryKind::sqrt}, y, y, count);
    if (op_.kind() == ReduceKind::log_sum) elementwise_.unary({UnaryKind::log}, y, y, count);
  }

 private:
  void reduce(const Call& call, int pass, const void* x, void* y) const override {
    const ElementSize element(call.in().type);
    const auto outer = static_cast<size_t>(passes_.splits[pass].outer);
    const auto length = static_cast<size_t>(passes_.splits[pass].length);
    const auto inner = static_cast<size_t>(passes_.splits[pass].inner);
    const Fold fold = pass > 0 && fold_ == Fold::sum_square ? Fold::sum : fold_;
    const float scale = op_.kind() == ReduceKind::mean ? 1 / static_cast<float>(length) : 1;
    constexpr double kWorkPerTerm = 3, kWorkPerExponential = 30;  // in multiply-adds
    const double work = (fold == Fold::log_sum_exp ? kWorkPerExponential : kWorkPerTerm) *
                        static_cast<double>(outer * length * inner);
    constexpr size_t kGroup = 64;
    const size_t groups = (inner + kGroup - 1) / kGroup;
    call.pool->for_ranges(outer * groups, work, [&](size_t begin, size_t end, size_t) {
      if (inner == 1) {
        return kernels_.fold_rows(fold, element.at(x, begin * length), end - begin, length, scale,
                                  element.at(y, begin));
      }
      for (size_t index = begin; index < end; ++index) {
        const size_t first = index / groups * inner;
        const size_t column = index % groups * kGroup;
        kernels_.fold_columns(fold, element.at(x, first * length + column), length,
                              std::min(kGroup, inner - column), inner, scale,
                              element.at(y, first + column));
      }
    });
  }

  const ReductionKernels& kernels_;
  const UnaryKernels& elementwise_;
  Fold fold_;
};

// Integers, bool, and products of floats.
class ExactReduce final : public PassingReduce {
 public:
  explicit ExactReduce(const KernelRequest& request)
      : PassingReduce(request), total_(kernel_for(request)) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits =
        kernel_for(request) != nullptr && is_exact(request.call, request.op_as<Reduce>());
    return fits ? Fit::good : Fit::no;
  }
  bool takes(const Call& call) const override { return is_exact(call, op_); }

 private:
  static TotalKernel kernel_for(const KernelRequest& request) {
    const std::optional<Accumulate> kind = accumulation_for(request.op_as<Reduce>().kind());
    return kind ? find_total(*kind, request.call.in().type) : nullptr;
  }

  // Between two passes, a product of floats could overflow.
  static bool is_exact(const Call& call, const Reduce& op) {
    return !is_float(call.in().type) || Passes(call.in().shape, op.axes()).count == 1;
  }

  void reduce(const Call& call, int pass, const void* x, void* y) const override {
    constexpr double kWorkPerByte = 3;  // in multiply-adds
    const size_t size = element_size(call.in().type);
    const auto length = static_cast<size_t>(passes_.splits[pass].length);
    const auto inner = static_cast<size_t>(passes_.splits[pass].inner);
    const size_t count = static_cast<size_t>(passes_.splits[pass].outer) * inner;
    const auto total = [&](const Lines& lines, size_t line) {
      total_(lines, static_cast<const std::byte*>(x) + line_start(lines, line) * size,
             static_cast<std::byte*>(y) + line * size);
    };
    call.pool->for_ranges(count, kWorkPerByte * static_cast<double>(count * length * size),
                          [&](size_t begin, size_t end, size_t) {
                            for_line_ranges(length, inner, begin, end, total);
                          });
  }

  TotalKernel total_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Reduce", .name = "reduce", .fit = FloatReduce::fit, .create = make_kernel<FloatReduce>},
    {.op = "Reduce",
     .name = "reduce_exact",
     .fit = ExactReduce::fit,
     .create = make_kernel<ExactReduce>},
};

}  // namespace

std::span<const Candidate> reduction_candidates() { return kCandidates; }

}  // namespace skiff
