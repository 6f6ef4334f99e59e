#include "runtime/ops/resize.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "kernels/resize.h"
#include "kernels/strided_copy.h"
#include "runtime/schedule/candidates/float_types.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// The middle one of three neighbouring axes that hold all that changes, or -1. The depth before it
// need not exist.
int height_axis(std::span<const ResizeAxis> axes) {
  const auto rank = static_cast<int>(axes.size());
  for (const int height : {rank - 3, rank - 2}) {
    bool fits = height >= 0;
    for (int axis = 0; axis < rank; ++axis) {
      fits = fits && (std::abs(axis - height) <= 1 || axes[axis].is_identity());
    }
    if (fits) return height;
  }
  return -1;
}

// The depth, unless it stays as it is and can count as a batch.
ResizeAxis depth_axis(std::span<const ResizeAxis> axes, int height) {
  return height > 0 && !axes[height - 1].is_identity() ? axes[height - 1] : ResizeAxis();
}

struct Tables {
  void reserve(int64_t entries) {
    indices.reserve(static_cast<size_t>(entries));
    weights.reserve(static_cast<size_t>(entries));
  }

  // Does nothing where only other axes have changed, and returns false.
  bool fill(const ResizeAxis& axis) {
    if (taps != 0 && axis.input == filled.input && axis.output == filled.output &&
        axis.numerator == filled.numerator && axis.denominator == filled.denominator) {
      return false;
    }
    const auto entries = static_cast<size_t>(axis.taps() * axis.output);
    taps = 0;  // in case there is no memory
    indices.resize(entries);
    weights.resize(entries);
    axis.fill_tables(indices.data(), weights.data());
    taps = static_cast<size_t>(axis.taps());
    filled = axis;
    return true;
  }

  // The same entries as blend_elements() reads them. The last output fills up its group.
  void fill_groups(const Tables& plain) {
    constexpr size_t kGroup = ResizeKernels::kGroup;
    const auto outputs = static_cast<size_t>(plain.filled.output);
    const size_t padded = (outputs + kGroup - 1) / kGroup * kGroup;
    indices.resize(padded * plain.taps);
    weights.resize(padded * plain.taps);
    for (size_t x = 0; x < padded; ++x) {
      for (size_t tap = 0; tap < plain.taps; ++tap) {
        const size_t from = std::min(x, outputs - 1) * plain.taps + tap;
        const size_t to = (x / kGroup * plain.taps + tap) * kGroup + x % kGroup;
        indices[to] = plain.indices[from];
        weights[to] = plain.weights[from];
      }
    }
    taps = plain.taps;
  }

  Blend blend() const { return {indices.data(), weights.data(), taps}; }

  ResizeAxis filled;
  size_t taps = 0;
  std::vector<int32_t> indices;
  std::vector<float> weights;
};

// Blends input rows into one, and then pixels along it. In 3-D, an image has the rows of all planes
// in turn.
class FastResize final : public RowKernel {
 public:
  static constexpr size_t kMostTaps = 64;

  explicit FastResize(const KernelRequest& request)
      : kernels_(fastest_kernels<ResizeKernels>(request.isa, request.call.in().type)),
        element_size_(element_size(request.call.in().type)),
        axes_(request.op_as<Resize>().axes()),
        dynamic_(request.dynamic) {}

  static Fit fit(const KernelRequest& request) {
    const Resize& op = request.op_as<Resize>();
    const bool fits = is_kernel_type(request, request.call.in().type) &&
                      op.method().coordinates != ResizeCoordinates::tf_crop_and_resize &&
                      suits(op.axes());
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& /*call*/) const override { return suits(axes_); }

  void reshape(const Call& call) override {
    height_ = height_axis(axes_);
    // Smaller extents may resize an axis that these leave as it is, or need more taps.
    for (size_t axis = std::max<size_t>(axes_.size(), 4) - 4; dynamic_ && axis < axes_.size();
         ++axis) {
      const int64_t entries = axes_[axis].table_capacity();
      for (Tables* tables : {&deep_, &down_, &across_}) tables->reserve(entries);
      grouped_.reserve(entries + int64_t{ResizeKernels::kGroup * kMostTaps});
    }
    deep_.fill(depth_axis(axes_, height_));
    down_.fill(axes_[height_]);
    if (across_.fill(axes_[height_ + 1])) grouped_.taps = 0;
    rows_ = {axes_[height_].input, axes_[height_].output};
    channels_ = call.in().shape.product(height_ + 2, call.in().rank());
    input_row_ = channels_ * axes_[height_ + 1].input;
    if (is_planar() && grouped_.taps == 0) grouped_.fill_groups(across_);
    const Shape& shape = call.out().shape;
    work_ = static_cast<double>(shape.elements()) * static_cast<double>(6 + across_.taps);
    if (row_taps() == 1) return;
    work_ += static_cast<double>(shape.product(0, height_ + 1)) * static_cast<double>(row_taps()) *
             static_cast<double>(input_row_);
  }

  // For the same reason, changing extents get room for the longest row on every thread.
  size_t scratch_bytes(const Call& call) const override {
    if (!dynamic_ || axes_[0].method.mode == ResizeMode::nearest)
      return RowKernel::scratch_bytes(call);
    const int rank = call.in().rank();
    const int64_t row = call.in().shape.product(std::max(rank - 2, 1), rank);
    const auto each = static_cast<int64_t>(align_up(static_cast<size_t>(row) * element_size_));
    return checked_size(checked_multiply(each, call.pool->threads()));
  }

  bool streams() const override {
    return axes_.size() == 4 && height_ == 1 && axes_[0].is_identity();
  }
  const WindowAxis* rows_of(size_t input) const override { return input == 0 ? &rows_ : nullptr; }

  // Without a crop, the window never moves back.
  RowRange rows_read(size_t, RowRange band) const override {
    return {down_.indices[band.first * down_.taps], down_.indices[band.last * down_.taps - 1] + 1};
  }

  size_t row_scratch_bytes(int64_t) const override {
    return row_taps() > 1 ? input_row_ * element_size_ : 0;
  }

  void run_rows(const RowCall& call) const override {
    const auto inputs = static_cast<size_t>(across_.filled.input);
    const auto outputs = static_cast<size_t>(across_.filled.output);
    auto plane = static_cast<size_t>(call.first / rows_.output);
    auto y = static_cast<size_t>(call.first % rows_.output);
    const void* sources[kMostTaps] = {};
    float weights[kMostTaps] = {};
    const auto row_bytes = static_cast<int64_t>(outputs * channels_ * element_size_);
    const bool is_nearest = row_taps() == 1;
    std::byte* above = nullptr;  // the row before, within this plane
    for (int64_t row = call.first; row < call.last; ++row, ++y) {
      if (y == static_cast<size_t>(rows_.output)) {
        y = 0;
        ++plane;
        above = nullptr;
      }
      void* const result = call.output.at<void>(row);
      const std::byte* const before = std::exchange(above, static_cast<std::byte*>(result));
      if (is_nearest && before != nullptr && down_.indices[y] == down_.indices[y - 1]) {
        // This file is compiled for size, which makes a slow instruction of a memcpy.
        copy_rows(1, row_bytes, before, 0, above, 0);
        continue;
      }
      size_t taps = 0;
      for (size_t d = plane * deep_.taps; d < (plane + 1) * deep_.taps; ++d) {
        for (size_t h = y * down_.taps; h < (y + 1) * down_.taps; ++h, ++taps) {
          sources[taps] =
              call.inputs[0].at<void>(deep_.indices[d] * rows_.input + down_.indices[h]);
          weights[taps] = deep_.weights[d] * down_.weights[h];
        }
      }
      void* const blended = call.scratch;
      if (taps > 1) kernels_.blend_rows(sources, weights, taps, input_row_, blended);
      const void* const line = taps > 1 ? blended : sources[0];
      if (is_planar()) {
        kernels_.blend_elements(line, inputs, grouped_.blend(), outputs, result);
      } else {
        kernels_.blend_pixels(line, inputs, across_.blend(), outputs, channels_, result);
      }
    }
  }

  // Other layouts run as a batch of images.
  void run(const Call& call) override {
    const int first = height_ > 0 && !axes_[height_ - 1].is_identity() ? height_ - 1 : height_;
    const auto as_images = [&](TensorView view) {
      view.shape = {view.shape.product(0, first), view.shape.product(first, height_ + 1),
                    view.shape[height_ + 1], static_cast<int64_t>(channels_)};
      return view;
    };
    TensorView views[] = {as_images(call.in()), as_images(call.out())};
    TensorView* const operands[] = {&views[0], &views[1]};
    RowKernel::run({{operands, 1}, {operands + 1, 1}, call.scratch, call.pool});
  }

 private:
  static bool suits(std::span<const ResizeAxis> axes) {
    const int height = height_axis(axes);
    if (height < 0) return false;
    const ResizeAxis depth = depth_axis(axes, height);
    const ResizeAxis& rows = axes[height];
    return static_cast<double>(depth.taps()) * static_cast<double>(rows.taps()) <= kMostTaps &&
           std::max(depth.input * rows.input, depth.output * rows.output) <= kMaxExtent;
  }

  size_t row_taps() const { return deep_.taps * down_.taps; }
  bool is_planar() const { return channels_ == 1 && across_.taps <= kMostTaps; }

  const ResizeKernels& kernels_;
  size_t element_size_;
  std::span<const ResizeAxis> axes_;
  bool dynamic_;
  int height_ = 0;
  Tables deep_, down_, across_, grouped_;
  WindowAxis rows_;
  size_t channels_ = 0, input_row_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "Resize", .name = "resize", .fit = FastResize::fit, .create = make_kernel<FastResize>},
};

}  // namespace

std::span<const Candidate> resize_candidates() { return kCandidates; }

}  // namespace skiff
