// Resizing is separable: along each axis, an output position is a weighted sum of a few input
// positions. All the modes differ only in these tables, so kernels need know nothing of them.
#pragma once

#include <cstdint>

namespace skiff {

enum class ResizeMode { nearest, linear, cubic };
inline constexpr char kResizeModeWords[] = "nearest linear cubic";

enum class ResizeCoordinates {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize,
};
inline constexpr char kResizeCoordinateWords[] =
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
    "tf_half_pixel_for_nn tf_crop_and_resize";

enum class NearestRounding { round_prefer_floor, round_prefer_ceil, floor, ceil };
inline constexpr char kNearestRoundingWords[] = "round_prefer_floor round_prefer_ceil floor ceil";

struct ResizeMethod {
  ResizeMode mode = ResizeMode::nearest;
  ResizeCoordinates coordinates = ResizeCoordinates::half_pixel;
  NearestRounding rounding = NearestRounding::round_prefer_floor;
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_a = -0.75;
  double extrapolation_value = 0;
  bool float32_positions = false;  // as in TFLite, where the rounding may select another pixel
};

// Only tf_crop_and_resize gives this index, for all taps of a position. The output there is the
// extrapolation value.
inline constexpr int32_t kOutsideInput = -1;

struct ResizeAxis {
  ResizeMethod method;
  int64_t input = 1, output = 1;
  // The scale is a fraction, so that a position halfway between two pixels is exactly that.
  double numerator = 1, denominator = 1;
  double roi_begin = 0, roi_end = 1;

  // Output position i is input position i.
  bool is_identity() const;
  // Input positions for each output position: 1 for nearest and for an identity, 2 for linear,
  // 4 for cubic, and more with antialiasing.
  int64_t taps() const;
  // Bounds output * taps() for these extents and all smaller ones.
  int64_t table_capacity() const;
  // Writes two tables of [output, taps()]. Indices are clamped into the input.
  void fill_tables(int32_t* indices, float* weights) const;
  void fill_tables(int32_t* indices, double* weights) const;
  // Writes one row of each.
  void fill_taps(int64_t position, int32_t* indices, double* weights) const;
};

}  // namespace skiff
