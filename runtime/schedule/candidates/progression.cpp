#include "runtime/ops/progression.h"

#include "kernels/accumulation.h"
#include "kernels/dispatch.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

class FastCumSum final : public Kernel {
 public:
  explicit FastCumSum(const KernelRequest& request)
      : op_(request.op_as<CumSum>()), scan_(kernel_for(request)) {}

  static Fit fit(const KernelRequest& request) {
    return kernel_for(request) != nullptr ? Fit::good : Fit::no;
  }

  void run(const Call& call) override {
    constexpr double kWorkPerElement = 20;  // in multiply-adds
    const AxisSplit& split = op_.split();
    const auto scan = [&](const Lines& lines, size_t line) {
      const auto start = static_cast<int64_t>(line_start(lines, line));
      scan_(lines, {op_.exclusive(), op_.reverse()}, call.in().address(start),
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
  static ScanKernel kernel_for(const KernelRequest& request) {
    const Accumulate kind =
        request.op_as<CumSum>().multiplies() ? Accumulate::product : Accumulate::sum;
    return vector_kernels<AccumulationKernels>(request.isa).scan(kind, request.call.in().type);
  }

  const CumSum& op_;
  ScanKernel scan_;
};

constexpr Candidate kCandidates[] = {
    {.op = "CumSum", .name = "cum_sum", .fit = FastCumSum::fit, .create = make_kernel<FastCumSum>},
};

}  // namespace

std::span<const Candidate> progression_candidates() { return kCandidates; }

}  // namespace skiff
