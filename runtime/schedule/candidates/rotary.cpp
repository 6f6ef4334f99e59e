#include "runtime/ops/rotary.h"

#include "kernels/dispatch.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

class RotateRows final : public Kernel {
 public:
  explicit RotateRows(const KernelRequest& request)
      : op_(request.op_as<Rotate>()), kernels_(vector_kernels<RotationKernels>(request.isa)) {}

  static Fit fit(const KernelRequest& request) {
    return request.all_are(DType::f32) ? Fit::good : Fit::no;
  }

  void run(const Call& call) override {
    op_.for_each_row([&](int64_t x, int64_t angles, int64_t y) {
      kernels_.rotate(op_.rotation(), call.in().as<float>() + x, call.in(1).as<float>() + angles,
                      call.in(2).as<float>() + angles, call.out().as<float>() + y);
    });
  }

 private:
  const Rotate& op_;
  const RotationKernels& kernels_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Rotate", .name = "rotate", .fit = RotateRows::fit, .create = make_kernel<RotateRows>},
};

}  // namespace

std::span<const Candidate> rotary_candidates() { return kCandidates; }

}  // namespace skiff
