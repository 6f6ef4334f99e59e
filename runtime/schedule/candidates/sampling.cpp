// GridSample, RoiAlign and the columns of a deformable convolution, in float32.
#include "runtime/ops/sampling.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/roi_align.h"
#include "platform/memory.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

// Taps hold 32-bit offsets.
bool has_small_images(const Call& call) {
  return call.in().shape.product(1, call.in().rank()) <= INT32_MAX;
}

class FastGridSample final : public Kernel {
 public:
  explicit FastGridSample(const KernelRequest& request)
      : kernels_(vector_kernels<SamplingKernels>(request.isa)),
        sampling_(request.op_as<GridSample>().sampling()) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits =
        request.all_are(DType::f32) && has_small_extents(request.call) &&
        taps_of(request.op_as<GridSample>().sampling(), request.call) <= kMostGridTaps;
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override { return has_small_extents(call); }

  void run(const Call& call) override {
    const Shape& x = call.in().shape;
    const int rank = x.rank();
    GridImage first_image{
        call.in().as<float>(), static_cast<size_t>(rank - 2), {}, static_cast<size_t>(x.back())};
    for (int axis = 1; axis < rank - 1; ++axis)
      first_image.extents[axis - 1] = static_cast<int32_t>(x[axis]);
    const auto image_size = static_cast<size_t>(x.product(1, rank));
    const auto points = static_cast<size_t>(call.out().shape.product(1, rank - 1));
    const size_t total = static_cast<size_t>(x[0]) * points;
    const double work = static_cast<double>(total) * static_cast<double>(taps_of(sampling_, call)) *
                        (kWorkPerTap + kWorkPerChannel * static_cast<double>(x.back()));
    call.pool->for_ranges(total, work, [&](size_t begin, size_t end, size_t) {
      GridImage image = first_image;
      for (size_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, points - begin % points);
        image.data = first_image.data + begin / points * image_size;
        kernels_.grid_sample(sampling_, image, call.in(1).as<float>() + begin * image.axes, count,
                             call.out().as<float>() + begin * image.channels);
      }
    });
  }

 private:
  // In multiply-adds of a matrix product.
  static constexpr double kWorkPerTap = 50, kWorkPerChannel = 4;

  static size_t taps_of(const GridSampling& sampling, const Call& call) {
    if (sampling.interpolation == Interpolation::nearest) return 1;
    return size_t{1} << (call.in().rank() - 2) *
                            (sampling.interpolation == Interpolation::cubic ? 2 : 1);
  }

  static bool has_small_extents(const Call& call) {
    const Shape& x = call.in().shape;
    return has_small_images(call) &&
           *std::max_element(x.begin() + 1, x.end() - 1) <= kMostGridExtent;
  }

  const SamplingKernels& kernels_;
  GridSampling sampling_;
};

class FastRoiAlign final : public Kernel {
 public:
  explicit FastRoiAlign(const KernelRequest& request)
      : kernels_(vector_kernels<SamplingKernels>(request.isa)), op_(request.op_as<RoiAlign>()) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits = request.call.in().type == DType::f32 && has_small_images(request.call);
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override { return has_small_images(call); }
  size_t scratch_bytes(const Call& call) const override {
    return checked_size(checked_multiply(call.pool->threads(), slot_bytes(call)));
  }

  void run(const Call& call) override {
    const Shape& y = call.out().shape;
    const size_t bytes = slot_bytes(call);
    const auto task = [&](size_t begin, size_t end, size_t slot) {
      align_rois(kernels_, op_.sampling(), call.in(0), call.in(1), call.in(2), call.out(),
                 static_cast<int64_t>(begin), static_cast<int64_t>(end),
                 call.scratch + slot * bytes);
    };
    call.pool->for_ranges(static_cast<size_t>(y[0] * y[1]),
                          kWorkPerProduct * op_.multiply_adds(call), task);
  }

 private:
  static constexpr double kWorkPerProduct = 2;  // each needs a load of its own

  size_t slot_bytes(const Call& call) const {
    return align_up(roi_scratch_bytes(op_.sampling(), call.in().shape, call.out().shape));
  }

  const SamplingKernels& kernels_;
  const RoiAlign& op_;
};

class FastDeformedColumns final : public Kernel {
 public:
  explicit FastDeformedColumns(const KernelRequest& request)
      : kernels_(vector_kernels<SamplingKernels>(request.isa)),
        op_(request.op_as<DeformedColumns>()) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits =
        request.all_are(DType::f32) && is_small(request.op_as<DeformedColumns>().window());
    return fits ? Fit::good : Fit::no;
  }
  bool takes(const Call& /*call*/) const override { return is_small(op_.window()); }

  void run(const Call& call) override {
    constexpr double kWorkPerOutput = 100;  // in multiply-adds
    const Window& window = op_.window();
    const int64_t rows = window.batch * op_.groups() * window.taps() * window.height.output;
    call.pool->for_ranges(static_cast<size_t>(rows),
                          kWorkPerOutput * static_cast<double>(call.out().elements()),
                          [&](size_t begin, size_t end, size_t) {
                            for (size_t row = begin; row < end; ++row)
                              kernels_.deformed_tap(tap_of(call, static_cast<int64_t>(row)));
                          });
  }

 private:
  // Positions are float32, which within this many pixels is exact to a four-thousandth of one.
  static constexpr int64_t kMostPixels = 1 << 12;

  static bool is_small(const Window& window) {
    const auto fits = [](const WindowAxis& axis) {
      return axis.input + axis.pad_begin + axis.pad_end <= kMostPixels &&
             axis.stride <= kMostPixels;
    };
    return fits(window.height) && fits(window.width);
  }

  // `index` counts through [batch, groups, taps, output rows].
  DeformedTap tap_of(const Call& call, int64_t index) const {
    const Window& window = op_.window();
    const WindowAxis &height = window.height, &width = window.width;
    const int64_t row = index % height.output, plane = index / height.output,
                  tap = plane % window.taps();
    const int64_t points = height.output * width.output, point = row * width.output;
    const int64_t channels = call.in().shape[1] / op_.groups(),
                  channel = plane / window.taps() * channels;
    const float* offsets = call.in(1).as<float>() + 2 * plane * points + point;
    return {.planes = call.in().as<float>() + channel * height.input * width.input,
            .channels = static_cast<size_t>(channels),
            .height = static_cast<int32_t>(height.input),
            .width = static_cast<int32_t>(width.input),
            .top = static_cast<int32_t>(height.source(row, tap / width.kernel)),
            .left = static_cast<int32_t>(width.source(0, tap % width.kernel)),
            .stride = static_cast<int32_t>(width.stride),
            .down = offsets,
            .across = offsets + points,
            .mask = call.has_input(2) ? call.in(2).as<float>() + plane * points + point : nullptr,
            .outputs = static_cast<size_t>(width.output),
            .y = call.out().as<float>() + (channel * window.taps() + tap) * points + point,
            .y_pitch = static_cast<size_t>(window.taps() * points)};
  }

  const SamplingKernels& kernels_;
  const DeformedColumns& op_;
};

constexpr Candidate kCandidates[] = {
    {.op = "DeformedColumns",
     .name = "deformed_columns",
     .fit = FastDeformedColumns::fit,
     .create = make_kernel<FastDeformedColumns>},
    {.op = "GridSample",
     .name = "grid_sample",
     .fit = FastGridSample::fit,
     .create = make_kernel<FastGridSample>},
    {.op = "RoiAlign",
     .name = "roi_align",
     .fit = FastRoiAlign::fit,
     .create = make_kernel<FastRoiAlign>},
};

}  // namespace

std::span<const Candidate> sampling_candidates() { return kCandidates; }

}  // namespace skiff
