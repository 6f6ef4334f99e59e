// Pooling, resizing and arg-max of bytes.
#include "kernels/dispatch.h"
#include "kernels/reference/reduction.h"
#include "kernels/selection.h"
#include "platform/interruption.h"
#include "runtime/ops/integer.h"
#include "runtime/schedule/candidates/plain_candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

class FastIntegerPool final : public RowKernel {
 public:
  explicit FastIntegerPool(const KernelRequest& request)
      : kernels_(vector_kernels<IntegerElementwiseKernels>(request.isa)), job_(job_of(request)) {}

  static Fit fit(const KernelRequest& request) {
    const Call& call = request.call;
    const bool fits =
        call.in().rank() == 4 && is_byte(call.in().type) && !call.has_output(1) &&
        (request.node.op != "Pool" || !request.node.attributes.has("output_extents")) &&
        can_stop(*job_of(request).geometry);
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& /*call*/) const override { return can_stop(*job_.geometry); }
  void reshape(const Call& call) override {
    work_ = static_cast<double>(call.out().elements()) * static_cast<double>(job_.geometry->taps());
  }

  const WindowAxis* rows_of(size_t) const override { return &job_.geometry->height; }

  void run_rows(const RowCall& call) const override {
    IntegerPoolJob job = job_;
    job.x = call.inputs[0];
    job.y = call.output;
    job.first_row = call.first;
    job.last_row = call.last;
    kernels_.pool(job);
  }

 private:
  static bool can_stop(const PoolGeometry& g) {
    return static_cast<double>(g.width.output * g.channels) * static_cast<double>(g.taps()) <=
           kMostUnbrokenWork;
  }

  static IntegerPoolJob job_of(const KernelRequest& request) {
    if (request.node.op != "Pool") return request.op_as<IntegerPool>().job();
    return {&request.op_as<Pooling>().geometry(), ByteCoding::of(request.call.in().type, 0)};
  }

  const IntegerElementwiseKernels& kernels_;
  IntegerPoolJob job_;
};

// Keeps the last two input rows, already resized along the width.
class FastIntegerResize final : public RowKernel {
 public:
  explicit FastIntegerResize(const KernelRequest& request)
      : kernels_(vector_kernels<IntegerElementwiseKernels>(request.isa)),
        op_(request.op_as<IntegerResize>()) {}

  static Fit fit(const KernelRequest&) { return Fit::good; }

  void reshape(const Call& call) override {
    op_.fill_taps(1, rows_);
    op_.fill_taps(2, columns_);
    channels_ = static_cast<size_t>(call.out().shape.back());
    line_floats_ = align_up(columns_.size() * channels_ + 16, 16);
    work_ = 8 * static_cast<double>(call.out().elements());
  }

  bool streams() const override { return false; }
  const WindowAxis* rows_of(size_t) const override { return nullptr; }
  size_t row_scratch_bytes(int64_t) const override { return 2 * line_floats_ * sizeof(float); }

  void run_rows(const RowCall& call) const override {
    const ByteCoding in = op_.in(), out = op_.out();
    int32_t held[2] = {-1, -1};
    // The two rows are equal or neighbours, so their parity gives each a place.
    const auto line = [&](int32_t row) {
      float* place =
          reinterpret_cast<float*>(call.scratch) + static_cast<size_t>(row % 2) * line_floats_;
      if (held[row % 2] != row) {
        kernels_.blend_columns(call.inputs[0].at<uint8_t>(row), in, columns_.data(),
                               columns_.size(), channels_, place);
        held[row % 2] = row;
      }
      return place;
    };
    for (int64_t row = call.first; row < call.last; ++row) {
      const LinearTaps& taps = rows_[static_cast<size_t>(row)];
      kernels_.blend_rows(line(taps.index[0]), taps.weight[0], line(taps.index[1]), taps.weight[1],
                          columns_.size() * channels_, out, call.output.at<uint8_t>(row));
    }
  }

 private:
  const IntegerElementwiseKernels& kernels_;
  const IntegerResize& op_;
  std::vector<LinearTaps> rows_, columns_;
  size_t channels_ = 0, line_floats_ = 0;
};

class FastByteArgReduce final : public Kernel {
 public:
  explicit FastByteArgReduce(const KernelRequest& request)
      : kernels_(vector_kernels<IntegerElementwiseKernels>(request.isa)),
        axis_(axis_of(request)),
        // The smallest byte is the largest once all its bits are flipped.
        flip_(ByteCoding::of(request.call.in().type, 0).flip ^
              (request.node.attributes.word("kind", "max") == "max" ? 0 : 0xff)) {}

  static Fit fit(const KernelRequest& request) {
    const TensorView& x = request.call.in();
    const bool fits = is_byte(x.type) && x.shape[axis_of(request)] <= kLongest &&
                      !request.node.attributes.flag("select_last_index");
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override { return call.in().shape[axis_] <= kLongest; }
  void reshape(const Call& call) override {
    split_ = AxisSplit::of(call.in().shape, axis_, axis_ + 1);
  }

  void run(const Call& call) override {
    const auto length = static_cast<size_t>(split_.length),
               inner = static_cast<size_t>(split_.inner);
    call.pool->for_ranges(
        static_cast<size_t>(split_.outer), 8 * static_cast<double>(call.in().elements()),
        [&](size_t begin, size_t end, size_t) {
          kernels_.arg_max(call.in().as<uint8_t>() + begin * length * inner, flip_, end - begin,
                           length, inner, call.out().as<int64_t>() + begin * inner);
        });
  }

 private:
  static constexpr int64_t kLongest = (1 << 23) - 1;

  static int axis_of(const KernelRequest& request) {
    return resolve_axis(request.node.attributes.integer("axis", 0), request.call.in().rank());
  }

  const IntegerElementwiseKernels& kernels_;
  int axis_;
  AxisSplit split_;
  int32_t flip_;
};

constexpr auto kInteger = Candidate::Source::simd_integer;

constexpr Candidate kCandidates[] = {
    candidate<FastIntegerPool, kInteger>("Pool", "int8_max_pool"),
    candidate<FastIntegerPool, kInteger>("IntegerPool", "int8_average_pool"),
    candidate<FastIntegerResize, kInteger>("IntegerResize", "int8_resize"),
    candidate<FastByteArgReduce, kInteger>("ArgReduce", "int8_arg_reduce"),
};

}  // namespace

std::span<const Candidate> integer_spatial_candidates() { return kept_rows<kCandidates>(); }

}  // namespace skiff
