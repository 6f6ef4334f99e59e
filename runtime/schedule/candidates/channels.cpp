#include "runtime/ops/channels.h"

#include "kernels/cycles.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// Within a chain, this only moves bytes inside the cache.
class ChannelCopy final : public RowKernel {
 public:
  explicit ChannelCopy(const KernelRequest& request) : op_(request.op_as<Channels>()) {}

  void reshape(const Call& call) override {
    rows_ = {call.out().shape[1], call.out().shape[1]};
    work_ = kWorkPerCopiedByte * static_cast<double>(call.out().bytes());
  }

  const WindowAxis* rows_of(size_t) const override { return &rows_; }

  void run_rows(const RowCall& call) const override {
    for (int64_t y = call.first; y < call.last; ++y) {
      op_.copy([&](size_t input) { return call.inputs[input].at<std::byte>(y); }, 1,
               call.output.at<std::byte>(y));
    }
  }

  void run(const Call& call) override {
    call.pool->for_ranges(
        static_cast<size_t>(call.out().shape.product(0, 2)), work_,
        [&](size_t begin, size_t end, size_t) { op_.copy_rows(call, begin, end); });
  }

 private:
  const Channels& op_;
  WindowAxis rows_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Channels",
     .name = "copy_channels",
     .fit = [](const KernelRequest&) { return Fit::good; },
     .create = make_kernel<ChannelCopy>},
};

}  // namespace

std::span<const Candidate> channels_candidates() { return kCandidates; }

}  // namespace skiff
