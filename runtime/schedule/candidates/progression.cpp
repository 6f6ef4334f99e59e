#include "runtime/ops/progression.h"

#include "kernels/dispatch.h"
#include "kernels/running_sum.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

class FastCumSum final : public Kernel {
 public:
  explicit FastCumSum(const KernelRequest& request)
      : op_(request.op_as<CumSum>()), scan_(kernel_for(request)) {
    if (request.call.in().type == DType::f32 && !op_.multiplies())
      wide_scan_ = vector_kernels<RunningSumKernels>(request.isa).down_columns;
  }

  static Fit fit(const KernelRequest& request) {
    return kernel_for(request) != nullptr ? Fit::good : Fit::no;
  }

  void run(const Call& call) override {
    constexpr double kWorkPerElement = 20;  // in multiply-adds
    const AxisSplit& split = op_.split();
    const ScanKernel kernel = split.inner >= kLeastWide ? wide_scan_ : scan_;
    const auto scan = [&](const Lines& lines, size_t line) {
      const auto start = static_cast<int64_t>(line_start(lines, line));
      kernel(lines, {op_.exclusive(), op_.reverse()}, call.in().address(start),
             call.out().address(start));
    };
    call.pool->for_ranges(static_cast<size_t>(split.outer * split.inner),
                          kWorkPerElement * static_cast<double>(call.in().elements()),
                          [&](size_t begin, size_t end, size_t) {
                            for_line_ranges(static_cast<size_t>(split.length),
                                            static_cast<size_t>(split.inner), begin, end, scan);
                          });
  }

 private:
  static constexpr int64_t kLeastWide = 16;  // neighbouring lines

  static ScanKernel kernel_for(const KernelRequest& request) {
    const Accumulate kind =
        request.op_as<CumSum>().multiplies() ? Accumulate::product : Accumulate::sum;
    return find_scan(kind, request.call.in().type);
  }

  const CumSum& op_;
  ScanKernel scan_, wide_scan_ = scan_;
};

constexpr Candidate kCandidates[] = {
    {.op = "CumSum", .name = "cum_sum", .fit = FastCumSum::fit, .create = make_kernel<FastCumSum>},
};

}  // namespace

std::span<const Candidate> progression_candidates() { return kCandidates; }

}  // namespace skiff
