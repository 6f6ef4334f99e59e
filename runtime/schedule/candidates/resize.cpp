#include "runtime/ops/resize.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/float_reduction.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// The first of the two neighbouring axes that hold all that changes, or -1.
int height_axis(std::span<const ResizeAxis> axes) {
  const auto rank = static_cast<int>(axes.size());
  for (const int height : {rank - 3, rank - 2}) {
    bool fits = height >= 0;
    for (int axis = 0; axis < rank; ++axis) {
      fits = fits && (axis == height || axis == height + 1 || axes[axis].is_identity());
    }
    if (fits) return height;
  }
  return -1;
}

struct Tables {
  void reserve(int64_t entries) {
    indices.reserve(static_cast<size_t>(entries));
    weights.reserve(static_cast<size_t>(entries));
  }

  // Does nothing where only other axes have changed.
  void fill(const ResizeAxis& axis) {
    if (taps != 0 && axis.input == filled.input && axis.output == filled.output &&
        axis.numerator == filled.numerator && axis.denominator == filled.denominator) {
      return;
    }
    const auto entries = static_cast<size_t>(axis.taps() * axis.output);
    taps = 0;  // in case there is no memory
    indices.resize(entries);
    weights.resize(entries);
    axis.fill_tables(indices.data(), weights.data());
    taps = static_cast<size_t>(axis.taps());
    filled = axis;
  }

  ResizeAxis filled;
  size_t taps = 0;
  std::vector<int32_t> indices;
  std::vector<float> weights;
};

// Blends input rows into one, and then pixels along it.
class FastResize final : public RowKernel {
 public:
  static constexpr size_t kMostTaps = 32;

  explicit FastResize(const KernelRequest& request)
      : kernels_(vector_kernels<ReductionKernels>(request.isa)),
        axes_(request.op_as<Resize>().axes()),
        dynamic_(request.dynamic) {}

  static Fit fit(const KernelRequest& request) {
    const Resize& op = request.op_as<Resize>();
    const bool fits = request.call.in().type == DType::f32 &&
                      op.method().coordinates != ResizeCoordinates::tf_crop_and_resize &&
                      suits(op.axes());
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& /*call*/) const override { return suits(axes_); }

  void reshape(const Call& call) override {
    height_ = height_axis(axes_);
    // Smaller extents may resize an axis that these leave as it is, or need more taps.
    for (size_t axis = std::max<size_t>(axes_.size(), 3) - 3; dynamic_ && axis < axes_.size();
         ++axis) {
      down_.reserve(axes_[axis].table_capacity());
      across_.reserve(axes_[axis].table_capacity());
    }
    down_.fill(axes_[height_]);
    across_.fill(axes_[height_ + 1]);
    rows_ = {axes_[height_].input, axes_[height_].output};
    channels_ = call.in().shape.product(height_ + 2, call.in().rank());
    input_row_ = channels_ * axes_[height_ + 1].input;
    const Shape& shape = call.out().shape;
    work_ = static_cast<double>(shape.elements()) * static_cast<double>(6 + across_.taps);
    if (down_.taps == 1) return;
    work_ += static_cast<double>(shape.product(0, height_ + 1)) * static_cast<double>(down_.taps) *
             static_cast<double>(input_row_);
  }

  // For the same reason, changing extents get room for the longest row on every thread.
  size_t scratch_bytes(const Call& call) const override {
    if (!dynamic_ || axes_[0].method.mode == ResizeMode::nearest)
      return RowKernel::scratch_bytes(call);
    const int rank = call.in().rank();
    const int64_t row = call.in().shape.product(std::max(rank - 2, 1), rank);
    const auto each = static_cast<int64_t>(align_up(static_cast<size_t>(row) * sizeof(float)));
    return checked_size(checked_multiply(each, call.pool->threads()));
  }

  bool streams() const override { return axes_.size() == 4 && height_ == 1; }
  const WindowAxis* rows_of(size_t input) const override { return input == 0 ? &rows_ : nullptr; }

  // Without a crop, the window never moves back.
  RowRange rows_read(size_t, RowRange band) const override {
    return {down_.indices[band.first * down_.taps], down_.indices[band.last * down_.taps - 1] + 1};
  }

  size_t row_scratch_bytes(int64_t) const override {
    return down_.taps > 1 ? input_row_ * sizeof(float) : 0;
  }

  void run_rows(const RowCall& call) const override {
    for (int64_t y = call.first; y < call.last; ++y) {
      const float* sources[kMostTaps] = {};
      for (size_t tap = 0; tap < down_.taps; ++tap) {
        sources[tap] = call.inputs[0].at<float>(down_.indices[y * down_.taps + tap]);
      }
      auto* const blended = reinterpret_cast<float*>(call.scratch);
      if (down_.taps > 1) {
        kernels_.blend_rows(sources, &down_.weights[y * down_.taps], down_.taps, input_row_,
                            blended);
      }
      kernels_.blend_pixels(down_.taps > 1 ? blended : sources[0],
                            {across_.indices.data(), across_.weights.data(), across_.taps},
                            axes_[height_ + 1].output, channels_, call.output.at<float>(y));
    }
  }

  // Other layouts run as a batch of images.
  void run(const Call& call) override {
    const auto as_images = [&](TensorView view) {
      view.shape = {view.shape.product(0, height_), view.shape[height_], view.shape[height_ + 1],
                    static_cast<int64_t>(channels_)};
      return view;
    };
    TensorView views[] = {as_images(call.in()), as_images(call.out())};
    TensorView* const operands[] = {&views[0], &views[1]};
    RowKernel::run({{operands, 1}, {operands + 1, 1}, call.scratch, call.pool});
  }

 private:
  static bool suits(std::span<const ResizeAxis> axes) {
    const int height = height_axis(axes);
    return height >= 0 && static_cast<size_t>(axes[height].taps()) <= kMostTaps;
  }

  const ReductionKernels& kernels_;
  std::span<const ResizeAxis> axes_;
  bool dynamic_;
  int height_ = 0;
  Tables down_, across_;
  WindowAxis rows_;
  size_t channels_ = 0, input_row_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "Resize", .name = "resize", .fit = FastResize::fit, .create = make_kernel<FastResize>},
};

}  // namespace

std::span<const Candidate> resize_candidates() { return kCandidates; }

}  // namespace skiff
