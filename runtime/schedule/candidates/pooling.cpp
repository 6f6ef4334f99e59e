#include "runtime/ops/pooling.h"

#include <algorithm>

#include "kernels/pooling.h"
#include "platform/interruption.h"
#include "runtime/schedule/candidates/float_types.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

class FastPool final : public RowKernel {
 public:
  explicit FastPool(const KernelRequest& request)
      : kernels_(kernels_for(request)), given_(request.op_as<Pooling>().geometry()) {}

  static Fit fit(const KernelRequest& request) {
    const PoolGeometry& g = request.op_as<Pooling>().geometry();
    const bool needs_float32 = g.kind == PoolKind::lp || request.call.has_output(1);
    const DType type = request.call.in().type;
    const bool fits = (needs_float32 ? type == DType::f32 : is_kernel_type(request, type)) &&
                      request.call.has_output(0) &&
                      (g.kind != PoolKind::lp || g.p == 1 || g.p == 2) &&
                      (request.dynamic || suits(g));
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& /*call*/) const override { return suits(given_); }

  void reshape(const Call& /*call*/) override {
    PoolGeometry& g = geometry_ = given_;
    work_ = row_work(g) * static_cast<double>(g.batch) *
            static_cast<double>(g.depth.output * g.height.output);
    // Adaptive windows that divide the input are ordinary ones.
    if (!g.adaptive || !divides(g.depth) || !divides(g.height) || !divides(g.width)) return;
    g.adaptive = false;
    for (WindowAxis* axis : {&g.depth, &g.height, &g.width})
      axis->kernel = axis->stride = axis->input / axis->output;
  }

  bool streams() const override { return !geometry_.adaptive; }
  const WindowAxis* rows_of(size_t) const override { return &geometry_.height; }
  size_t row_scratch_bytes(int64_t) const override { return kernels_.scratch_bytes(given_); }
  void run_rows(const RowCall& call) const override {
    kernels_.pool(geometry_, {.input = call.inputs[0],
                              .first = call.first,
                              .last = call.last,
                              .last_column = geometry_.width.output,
                              .output = call.output.at<void>(call.first),
                              .scratch = call.scratch});
  }

  // Threads share out the rows, or the columns of a signal.
  void run(const Call& call) override {
    const PoolGeometry& g = geometry_;
    const bool by_columns = call.out().rank() == 3;
    const int64_t rows = g.depth.output * g.height.output;
    const int64_t each = by_columns ? g.width.output : rows;
    const size_t scratch = align_up(row_scratch_bytes(rows));
    const auto run_range = [&](size_t begin, size_t end, size_t slot) {
      for (auto at = static_cast<int64_t>(begin); at < static_cast<int64_t>(end);) {
        const int64_t image = at / each, first = at % each;
        const int64_t last = std::min(each, first + static_cast<int64_t>(end) - at);
        const int64_t start =
            (image * rows + (by_columns ? 0 : first)) * g.width.output * g.channels;
        kernels_.pool(g,
                      {.input = rows_of_image(call.in(), image),
                       .first = by_columns ? 0 : first,
                       .last = by_columns ? 1 : last,
                       .first_column = by_columns ? first : 0,
                       .last_column = by_columns ? last : g.width.output,
                       .output = call.out().address(start),
                       .indices = call.has_output(1) ? call.out(1).as<int64_t>() + start : nullptr,
                       .image = image,
                       .scratch = call.scratch + slot * scratch});
        at += last - first;
      }
    };
    call.pool->for_ranges(static_cast<size_t>(g.batch * each), work_, run_range);
  }

 private:
  // A sum needs float32.
  static const PoolKernels& kernels_for(const KernelRequest& request) {
    const bool sums = request.op_as<Pooling>().geometry().kind != PoolKind::max;
    return (sums ? stored_kernels<PoolKernels>
                 : fastest_kernels<PoolKernels>)(request.isa, request.call.in().type);
  }

  static bool divides(const WindowAxis& axis) {
    return axis.input != 0 && axis.output != 0 && axis.input % axis.output == 0;
  }

  static double row_work(const PoolGeometry& g) {
    constexpr double kWorkOfTap = 4;
    double work = kWorkOfTap * static_cast<double>(g.width.output * g.channels);
    for (const WindowAxis* axis : {&g.depth, &g.height, &g.width})
      work *= static_cast<double>(most_taps(*axis, g.adaptive));
    return work;
  }

  static bool suits(const PoolGeometry& g) {
    const auto is_countable = [](int64_t rows, int64_t columns) {
      return rows <= kMaxExtent && rows * columns <= kMaxExtent;
    };
    return is_countable(g.depth.input * g.height.input, g.width.input) &&
           is_countable(g.depth.output * g.height.output, g.width.output) &&
           row_work(g) <= kMostUnbrokenWork;
  }

  const PoolKernels& kernels_;
  const PoolGeometry& given_;
  PoolGeometry geometry_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Pool", .name = "pool", .fit = FastPool::fit, .create = make_kernel<FastPool>},
};

}  // namespace

std::span<const Candidate> pooling_candidates() { return kCandidates; }

}  // namespace skiff
