#include "runtime/ops/pooling.h"

#include <algorithm>

#include "kernels/convolution.h"
#include "kernels/dispatch.h"
#include "platform/interruption.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

class FastPool final : public RowKernel {
 public:
  explicit FastPool(const KernelRequest& request)
      : kernels_(vector_kernels<ConvKernels>(request.isa)),
        given_(request.op_as<Pooling>().geometry()) {}

  static Fit fit(const KernelRequest& request) {
    const PoolGeometry& g = request.op_as<Pooling>().geometry();
    const bool fits = request.all_are(DType::f32) && request.call.out().rank() <= 4 &&
                      g.kind != PoolKind::lp && (request.dynamic || suits(g));
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& /*call*/) const override { return suits(given_); }

  void reshape(const Call& call) override {
    geometry_ = given_;
    for (WindowAxis* axis : {&geometry_.height, &geometry_.width}) {
      if (geometry_.adaptive && divides(*axis))
        axis->kernel = axis->stride = axis->input / axis->output;
    }
    work_ = 4 * static_cast<double>(call.out().elements()) * static_cast<double>(geometry_.taps());
  }

  const WindowAxis* rows_of(size_t) const override { return &geometry_.height; }
  size_t row_scratch_bytes(int64_t) const override {
    return std::min(geometry_.height.kernel, geometry_.height.input) * sizeof(float*);
  }
  void run_rows(const RowCall& call) const override {
    kernels_.pool(geometry_, {.input = call.inputs[0],
                              .first = call.first,
                              .last = call.last,
                              .output = call.output.at<float>(call.first),
                              .scratch = call.scratch});
  }

 private:
  static bool divides(const WindowAxis& axis) {
    return axis.output != 0 && axis.input % axis.output == 0;
  }

  // Adaptive windows that divide the input are ordinary ones.
  static bool suits(const PoolGeometry& g) {
    const double row_work = static_cast<double>(g.width.output * g.channels) *
                            static_cast<double>(g.adaptive ? 1 : g.taps());
    return (!g.adaptive || (divides(g.height) && divides(g.width))) &&
           4 * row_work <= kMostUnbrokenWork;
  }

  const ConvKernels& kernels_;
  const PoolGeometry& given_;
  PoolGeometry geometry_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Pool", .name = "pool", .fit = FastPool::fit, .create = make_kernel<FastPool>},
};

}  // namespace

std::span<const Candidate> pooling_candidates() { return kCandidates; }

}  // namespace skiff
