// Reading float32 images between their pixels. A sample is a list of weighted pixels, which is
// worked out once and then applied to all channels. Images are channels-last unless it says
// otherwise.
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

// What one tap of a deformable convolution reads, bilinearly, for one row of outputs.
struct DeformedTap {
  const float* planes;  // [channels, height, width]
  size_t channels;
  int32_t height, width;
  int32_t top, left, stride;          // without offsets, output i reads (top, left + i * stride)
  const float *down, *across, *mask;  // for each output; the mask may be null
  size_t outputs;
  float* y;
  size_t y_pitch;  // from one channel to the next
};

struct SamplingKernels {
  // `grid` has image.axes coordinates for each of the `points`, last axis first.
  void (*grid_sample)(const GridSampling&, const GridImage& image, const float* grid, size_t points,
                      float* y);
  // One pixel, as the weighted sum over every pair of a row and a column.
  void (*blend_cell)(const float* image, TapList rows, TapList columns, size_t channels, float* y);
  // The same with the largest weighted pixel, or `least`. A NaN is passed over.
  void (*peak_of_cell)(const float* image, TapList rows, TapList columns, float least,
                       size_t channels, float* y);
  void (*deformed_tap)(const DeformedTap&);
};

}  // namespace skiff
