#include "kernels/resize_axis.h"

#include <algorithm>
#include <cmath>

namespace skiff {
namespace {

double source_position(const ResizeAxis& axis, int64_t position) {
  const auto at = static_cast<double>(position);
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const double unrounded_output = input * axis.numerator / axis.denominator;
  const auto in_float32 = [](double x, double from, double to) -> double {
    return static_cast<float>(x) * (static_cast<float>(from) / static_cast<float>(to));
  };
  const auto unscaled = [&](double x) {
    if (axis.method.float32_positions) return in_float32(x, input, output);
    const double result = x * axis.denominator / axis.numerator;
    // A float32 scale of 0.6 means 3/5: its representation error must not select another pixel.
    const bool snaps = axis.method.mode == ResizeMode::nearest && axis.denominator == 1;
    return snaps && result < 0x1p20 ? static_cast<float>(result) : result;
  };
  switch (axis.method.coordinates) {
    case ResizeCoordinates::half_pixel: return unscaled(at + 0.5) - 0.5;
    case ResizeCoordinates::half_pixel_symmetric:
      return input / 2 * (1 - output / unrounded_output) + unscaled(at + 0.5) - 0.5;
    case ResizeCoordinates::pytorch_half_pixel: return output > 1 ? unscaled(at + 0.5) - 0.5 : 0;
    case ResizeCoordinates::align_corners:
      if (output > 1 && axis.method.float32_positions) return in_float32(at, input - 1, output - 1);
      return output > 1 ? at * (input - 1) / (output - 1) : 0;
    case ResizeCoordinates::asymmetric: return unscaled(at);
    case ResizeCoordinates::tf_half_pixel_for_nn: return unscaled(at + 0.5);
    case ResizeCoordinates::tf_crop_and_resize: break;
  }
  const double span = (axis.roi_end - axis.roi_begin) * (input - 1);
  return axis.roi_begin * (input - 1) + (output > 1 ? at * span / (output - 1) : span / 2);
}

double nearest(NearestRounding rounding, double x) {
  switch (rounding) {
    case NearestRounding::round_prefer_floor: return std::ceil(x - 0.5);
    case NearestRounding::round_prefer_ceil: return std::floor(x + 0.5);
    case NearestRounding::floor: return std::floor(x);
    case NearestRounding::ceil: break;
  }
  return std::ceil(x);
}

double filter(const ResizeMethod& method, double distance) {
  const double x = std::abs(distance);
  if (method.mode == ResizeMode::linear) return std::max(1 - x, 0.0);
  const double a = method.cubic_a;
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

int64_t filter_radius(const ResizeMethod& method) {
  return method.mode == ResizeMode::cubic ? 2 : 1;
}

// Antialiasing widens the filter by the factor by which the axis shrinks.
double widening(const ResizeAxis& axis) {
  const bool widens = axis.method.antialias && axis.output > 0;
  return widens ? std::max(axis.denominator / axis.numerator, 1.0) : 1;
}

template <class Weight>
void fill(const ResizeAxis& axis, int64_t begin, int64_t end, int32_t* indices, Weight* weights) {
  const ResizeMethod& method = axis.method;
  const int64_t taps = axis.taps();
  const auto last = static_cast<double>(axis.input - 1);
  const auto clamped = [&](double x) { return static_cast<int32_t>(std::clamp(x, 0.0, last)); };
  const bool is_identity = axis.is_identity();
  const double width = widening(axis);
  for (int64_t position = begin; position < end; ++position, indices += taps, weights += taps) {
    const double x = is_identity ? static_cast<double>(position) : source_position(axis, position);
    if (method.coordinates == ResizeCoordinates::tf_crop_and_resize && !(x >= 0 && x <= last)) {
      std::fill_n(indices, taps, kOutsideInput);
      std::fill_n(weights, taps, Weight{0});
      continue;
    }
    if (taps == 1) {
      *indices = clamped(nearest(method.rounding, x));
      *weights = 1;
      continue;
    }
    const double first = std::floor(x) + 1 - static_cast<double>(taps) / 2;
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double source = first + static_cast<double>(tap);
      const bool excluded = method.exclude_outside && (source < 0 || source > last);
      indices[tap] = clamped(source);
      weights[tap] = static_cast<Weight>(excluded ? 0 : filter(method, (source - x) / width));
      total += weights[tap];
    }
    if ((!method.antialias && !method.exclude_outside) || total == 0) continue;
    for (int64_t tap = 0; tap < taps; ++tap)
      weights[tap] = static_cast<Weight>(weights[tap] / total);
  }
}

}  // namespace

bool ResizeAxis::is_identity() const {
  return input == output && numerator == denominator && roi_begin == 0 && roi_end == 1;
}

int64_t ResizeAxis::taps() const {
  if (method.mode == ResizeMode::nearest || is_identity()) return 1;
  const double radius = static_cast<double>(filter_radius(method)) * widening(*this);
  return 2 * static_cast<int64_t>(std::ceil(radius));
}

int64_t ResizeAxis::table_capacity() const {
  if (method.mode == ResizeMode::nearest) return output;
  const int64_t radius = filter_radius(method);
  // Rounding the output's extent at most doubles it.
  return method.antialias ? 4 * radius * input + (2 * radius + 2) * output : 2 * radius * output;
}

void ResizeAxis::fill_tables(int32_t* indices, float* weights) const {
  fill(*this, 0, output, indices, weights);
}

void ResizeAxis::fill_tables(int32_t* indices, double* weights) const {
  fill(*this, 0, output, indices, weights);
}

void ResizeAxis::fill_taps(int64_t position, int32_t* indices, double* weights) const {
  fill(*this, position, position + 1, indices, weights);
}

}  // namespace skiff
