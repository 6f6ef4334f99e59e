#include "runtime/ops/resize.h"

#include <cmath>

#include "kernels/reference/resize.h"

namespace skiff {
namespace {

enum Input : size_t { kData, kScales, kSizes, kAxes, kRegion };

bool is_given(const Call& call, size_t index) {
  return call.has_input(index) && call.in(index).elements() != 0;
}

int64_t to_extent(double length) {
  if (length > kMaxExtent) fail(Status::limit_exceeded, "an extent of ", length, " is too large");
  return static_cast<int64_t>(length);
}

constexpr OpDef kOps[] = {
    {.name = "Resize",
     .inputs = {1, 5},
     .attributes = "mode coordinate_transformation_mode nearest_mode antialias exclude_outside "
                   "cubic_coeff_a extrapolation_value keep_aspect_ratio_policy float32_positions",
     .shape_values = input_set(kScales, kSizes, kAxes, kRegion),
     .fixed_values = input_set(kAxes),
     .create = make<Resize>},
};

}  // namespace

std::span<const OpDef> resize_ops() { return kOps; }

Resize::Resize(const Node& node)
    : aspect_(node.attributes.choice<Aspect>("keep_aspect_ratio_policy",
                                             "stretch not_larger not_smaller")) {
  const Attributes& given = node.attributes;
  method_ = {
      given.choice<ResizeMode>("mode", kResizeModeWords),
      given.choice<ResizeCoordinates>("coordinate_transformation_mode", kResizeCoordinateWords),
      given.choice<NearestRounding>("nearest_mode", kNearestRoundingWords),
      given.flag("antialias"),
      given.flag("exclude_outside"),
      given.real("cubic_coeff_a", -0.75),
      given.real("extrapolation_value", 0),
      given.flag("float32_positions")};
}

void Resize::infer(const Call& call) {
  const TensorView& x = call.in();
  require_supported(x.type != DType::boolean || method_.mode == ResizeMode::nearest,
                    "it cannot interpolate bool");
  rank_ = static_cast<size_t>(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) axes_[axis] = {method_, x.shape[axis], x.shape[axis]};
  Shape named = is_given(call, kAxes) ? call.in(kAxes).integers() : identity_order(x.rank());
  resolve_axes(named, x.rank());
  for (int64_t& axis : named) axis = resolve_axis(axis, x.rank());

  const bool scaled = is_given(call, kScales);
  require(scaled != is_given(call, kSizes), "it needs either scales or sizes");
  const TensorView& target = call.in(scaled ? kScales : kSizes);
  require(target.elements() == named.rank(), "it has ", target.elements(),
          scaled ? " scales" : " sizes", " for ", named.rank(), " axes");
  if (scaled) {
    apply_scales(target, named);
  } else {
    apply_sizes(target.integers(), named);
  }
  if (method_.coordinates == ResizeCoordinates::tf_crop_and_resize && is_given(call, kRegion)) {
    apply_region(call.in(kRegion), named);
  }
  Shape shape;
  for (const ResizeAxis& axis : axes()) shape.push_back(axis.output);
  checked_bytes(x.type, shape);
  // PyTorch and ONNX Runtime copy where the scales are too near to 1 to change any extent. When
  // antialiasing, they decide that for each axis.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (method_.antialias ? shape[axis] == x.shape[axis] : shape == x.shape)
      axes_[axis].numerator = axes_[axis].denominator;
  }
  call.set_output(0, x.type, shape);
}

void Resize::apply_scales(const TensorView& scales, const Shape& named) {
  for (int i = 0; i < named.rank(); ++i) {
    ResizeAxis& axis = axes_[named[i]];
    const double scale = scales.real(i);
    require(scale > 0 && std::isfinite(scale), "scale ", scale, " is not a positive number");
    // Rounded to float32, as the scale was, so that 10 pixels times 0.7 are 7.
    const double length = scale * static_cast<double>(axis.input);
    axis.output = to_extent(length < 0x1p20 ? static_cast<float>(length) : length);
    axis.numerator = scale;
  }
}

void Resize::apply_sizes(const Shape& sizes, const Shape& named) {
  ResizeAxis deciding;
  for (int i = 0; i < named.rank(); ++i) {
    ResizeAxis& axis = axes_[named[i]];
    require(sizes[i] >= 0 && sizes[i] <= kMaxExtent, "sizes ", sizes, " are out of range");
    require(axis.input > 0 || (sizes[i] == 0 && aspect_ == Aspect::stretch),
            "it cannot resize an empty axis");
    axis.output = sizes[i];
    axis.numerator = static_cast<double>(axis.output);
    axis.denominator = static_cast<double>(axis.input);
    const bool smaller = axis.output * deciding.input < deciding.output * axis.input;
    if (i == 0 || smaller == (aspect_ == Aspect::not_larger)) deciding = axis;
  }
  if (aspect_ == Aspect::stretch) return;
  for (const int64_t index : named) {
    ResizeAxis& axis = axes_[index];
    axis.numerator = deciding.numerator;
    axis.denominator = deciding.denominator;
    axis.output =
        to_extent(static_cast<double>(axis.input) * axis.numerator / axis.denominator + 0.5);
  }
}

void Resize::apply_region(const TensorView& roi, const Shape& named) {
  require(roi.elements() == int64_t{2} * named.rank(), "its region has ", roi.elements(),
          " values for ", named.rank(), " axes");
  for (int i = 0; i < named.rank(); ++i) {
    axes_[named[i]].roi_begin = roi.real(i);
    axes_[named[i]].roi_end = roi.real(named.rank() + i);
  }
}

size_t Resize::scratch_bytes(const Call& /*call*/) const {
  return reference::resize_scratch_bytes(axes());
}

void Resize::run(const Call& call) {
  reference::resize(axes(), call.in(), call.out(), call.scratch);
}

double Resize::multiply_adds(const Call& /*call*/) const {
  double count = 1;
  for (const ResizeAxis& axis : axes()) count *= static_cast<double>(axis.output * axis.taps());
  return method_.mode == ResizeMode::nearest ? 0 : count;
}

}  // namespace skiff
