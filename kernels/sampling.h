// Reading channels-last float32 images between their pixels. A sample is a list of weighted pixels,
// which is worked out once and then applied to vectors of channels.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

enum class Interpolation { linear, nearest, cubic };
enum class Outside { zeros, border, reflection };

struct GridSampling {
  Interpolation interpolation = Interpolation::linear;
  Outside outside = Outside::zeros;
  bool align_corners = false;
};

// Up to this extent, float32 holds every position that reflection needs.
inline constexpr int64_t kMostGridExtent = 1 << 20;
// Of one sample. Cubic interpolation in three dimensions has more.
inline constexpr size_t kMostGridTaps = 16;

// It has fewer than 2^31 elements, and at least one.
struct GridImage {
  const float* data;
  size_t axes;
  int32_t extents[3];
  size_t channels;
};

struct Tap {
  int32_t offset;  // in elements
  float weight;
};

struct TapList {
  const Tap* taps;
  size_t count;
};

struct SamplingKernels {
  // `grid` has image.axes coordinates for each of the `points`, last axis first.
  void (*grid_sample)(const GridSampling&, const GridImage& image, const float* grid, size_t points,
                      float* y);
  // One pixel, as the weighted sum over every pair of a row and a column.
  void (*blend_cell)(const float* image, TapList rows, TapList columns, size_t channels, float* y);
};

}  // namespace skiff
