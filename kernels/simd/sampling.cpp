#include "kernels/sampling.h"

#include "kernels/simd/lane_mask.h"

namespace skiff::SKIFF_ISA {
namespace {

// With fewer, the lanes hold neighbouring points instead of channels.
constexpr size_t kLeastVectorChannels = 4;
// Beyond any image, and small enough for exact sums of halves.
constexpr float kFarAway = 2 * kMostGridExtent;

template <size_t kVectors>
SKIFF_INLINE void blend_vectors(const float* image, TapList rows, TapList columns, size_t width,
                                float* y) {
  Vec sums[kVectors];
  SKIFF_UNROLL
  for (Vec& sum : sums) sum = Vec{};
  for (const Tap* row = rows.taps; row != rows.taps + rows.count; ++row) {
    for (const Tap* column = columns.taps; column != columns.taps + columns.count; ++column) {
      const float* pixel = image + row->offset + column->offset;
      const Vec weight = splat(row->weight * column->weight);
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        sums[v] = fma(load_first(pixel + v * kLanes, width), weight, sums[v]);
    }
  }
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v) store_first(y + v * kLanes, sums[v], width);
}

void blend_cell(const float* image, TapList rows, TapList columns, size_t channels, float* y) {
  size_t c = 0;
  for (; c + 8 * kLanes <= channels; c += 8 * kLanes)
    blend_vectors<8>(image + c, rows, columns, kLanes, y + c);
  for (; c + 2 * kLanes <= channels; c += 2 * kLanes)
    blend_vectors<2>(image + c, rows, columns, kLanes, y + c);
  for (; c < channels; c += kLanes) blend_vectors<1>(image + c, rows, columns, channels - c, y + c);
}

void peak_of_cell(const float* image, TapList rows, TapList columns, float least, size_t channels,
                  float* y) {
  for (size_t c = 0; c < channels; c += kLanes) {
    Vec peak = splat(least);
    for (const Tap* row = rows.taps; row != rows.taps + rows.count; ++row) {
      for (const Tap* column = columns.taps; column != columns.taps + columns.count; ++column) {
        const Vec x = load_first(image + row->offset + column->offset + c, channels - c) *
                      (row->weight * column->weight);
        peak = x > peak ? x : peak;
      }
    }
    store_first(y + c, peak, channels - c);
  }
}

// Ties go to the even one. For magnitudes up to 2^22.
SKIFF_INLINE Vec nearest_integer(Vec x) { return x + 0x1.8p23F - 0x1.8p23F; }

// One tap for each lane's point. A tap that is not `inside` is not read.
struct Taps {
  IntVec offset, inside;
  Vec weight;
};

class GridAxis {
 public:
  GridAxis() = default;
  GridAxis(const GridSampling& sampling, int32_t extent, int32_t stride)
      : interpolation_(sampling.interpolation),
        aligns_corners_(sampling.align_corners),
        drops_outside_(sampling.outside == Outside::zeros),
        stride_(stride),
        last_(static_cast<float>(extent - 1)),
        margin_(sampling.align_corners ? 0 : 0.5F),
        period_(2 * (last_ + 2 * margin_)),
        reflects_(sampling.outside == Outside::reflection && extent > 1) {}

  // In pixels, of a coordinate between -1 and 1.
  SKIFF_INLINE Vec position_of(Vec coordinate) const {
    return aligns_corners_ ? (coordinate + 1) * 0.5F * last_
                           : ((coordinate + 1) * (last_ + 1) - 1) * 0.5F;
  }

  // Returns how many taps it has written.
  SKIFF_INLINE size_t find_taps(Vec position, Taps* taps) const {
    const IntVec is_number = position == position;
    position = is_number ? position : Vec{};
    if (reflects_ && lane_bits(abs(position) > kFarAway) != 0) drop_periods(position);
    position = clamp(position, splat(-kFarAway), splat(kFarAway));

    Vec first = nearest_integer(position);
    size_t count = 1;
    taps[0].weight = splat(1);
    if (interpolation_ != Interpolation::nearest) {
      first = first > position ? first - 1 : first;
      const Vec after = position - first, before = 1 - after;
      count = 2;
      taps[0].weight = before;
      taps[1].weight = after;
      if (interpolation_ == Interpolation::cubic) {
        count = 4;
        first -= 1;
        cubic_weights(after, taps[1].weight, taps[0].weight);
        cubic_weights(before, taps[2].weight, taps[3].weight);
      }
    }
    for (size_t tap = 0; tap < count; ++tap, first += 1) {
      const Vec pixel = clamp(reflects_ ? reflected(first) : first, Vec{}, splat(last_));
      taps[tap].inside = drops_outside_ ? is_number & (pixel == first) : is_number;
      taps[tap].offset = __builtin_convertvector(pixel, IntVec) * stride_;
    }
    return count;
  }

 private:
  // Of the pixels at `distance` and at 1 more.
  SKIFF_INLINE static void cubic_weights(Vec distance, Vec& near, Vec& far) {
    constexpr float kA = -0.75F;
    near = (1 - distance) * (1 + distance - (kA + 2) * distance * distance);
    far = kA * distance * (1 - distance) * (1 - distance);
  }

  // The mirrors stand on the outermost pixels, or half a pixel beyond them.
  SKIFF_INLINE Vec reflected(Vec pixel) const {
    const Vec shifted = pixel + margin_;
    const Vec rest = abs(shifted - nearest_integer(shifted * (1 / period_)) * period_);
    return at_most(rest, period_ - rest) - margin_;
  }

  [[gnu::noinline]] void drop_periods(Vec& position) const {
    constexpr float kFarthest = 0x1p50F;  // where the reference kernel stops
    position = clamp(position, splat(-kFarthest), splat(kFarthest));
    for (size_t lane = 0; lane < kLanes; ++lane)
      position[lane] = __builtin_fmodf(position[lane], period_);
  }

  Interpolation interpolation_ = Interpolation::linear;
  bool aligns_corners_ = false, drops_outside_ = false;
  int32_t stride_ = 0;
  float last_ = 0, margin_ = 0, period_ = 0;
  bool reflects_ = false;
};

// Lane i is from[i * step]. Those from `count` on repeat the last.
SKIFF_INLINE Vec load_strided(const float* from, size_t step, size_t count) {
  Vec x{};
  SKIFF_UNROLL
  for (size_t lane = 0; lane < kLanes; ++lane) x[lane] = from[smaller(lane, count - 1) * step];
  return x;
}

// Of a vector of points, with `positions` along each axis. Returns how many taps each has.
size_t find_taps(const GridAxis* axes, size_t rank, const Vec* positions, Taps* taps) {
  size_t count = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    Taps along[4];
    const size_t more = axes[axis].find_taps(positions[axis], axis == 0 ? taps : along);
    // From the back, so that each tap is read before it is overwritten.
    for (size_t i = count; i-- > 0;) {
      const Taps before = taps[i];
      for (size_t j = 0; j < more; ++j) {
        taps[i * more + j] = {before.offset + along[j].offset, before.inside & along[j].inside,
                              before.weight * along[j].weight};
      }
    }
    count = axis == 0 ? more : count * more;
  }
  return count;
}

// One channel of a vector of points.
SKIFF_INLINE Vec sample_points(const float* channel, const Taps* taps, size_t count) {
  Vec sum{};
  for (const Taps* tap = taps; tap != taps + count; ++tap) {
    Vec pixels{};
    SKIFF_UNROLL
    for (size_t lane = 0; lane < kLanes; ++lane) pixels[lane] = channel[tap->offset[lane]];
    sum = fma(from_bits(bits_of(pixels) & tap->inside), tap->weight, sum);
  }
  return sum;
}

SKIFF_INLINE void blend_points(const GridImage& image, const Taps* taps, size_t count,
                               size_t points, float* y) {
  for (size_t c = 0; c < image.channels; ++c) {
    const Vec sum = sample_points(image.data + c, taps, count);
    if (image.channels == 1) return store_first(y, sum, points);
    for (size_t lane = 0; lane < points; ++lane) y[lane * image.channels + c] = sum[lane];
  }
}

SKIFF_INLINE void blend_channels(const GridImage& image, const Taps* taps, size_t count,
                                 size_t points, float* y) {
  const Tap whole{0, 1};
  for (size_t lane = 0; lane < points; ++lane, y += image.channels) {
    Tap inside[kMostGridTaps];
    size_t found = 0;
    for (const Taps* tap = taps; tap != taps + count; ++tap) {
      inside[found] = {tap->offset[lane], tap->weight[lane]};
      found += static_cast<size_t>(tap->inside[lane] & 1);
    }
    blend_cell(image.data, {&whole, 1}, {inside, found}, image.channels, y);
  }
}

void grid_sample(const GridSampling& sampling, const GridImage& image, const float* grid,
                 size_t points, float* y) {
  GridAxis axes[3];  // last first, as the grid has them
  auto stride = static_cast<int32_t>(image.channels);
  for (size_t axis = 0; axis < image.axes; ++axis) {
    const int32_t extent = image.extents[image.axes - 1 - axis];
    axes[axis] = GridAxis(sampling, extent, stride);
    stride *= extent;
  }
  for (size_t first = 0; first < points; first += kLanes) {
    const size_t width = smaller(kLanes, points - first);
    Taps taps[kMostGridTaps];
    Vec positions[3];
    for (size_t axis = 0; axis < image.axes; ++axis)
      positions[axis] =
          axes[axis].position_of(load_strided(grid + first * image.axes + axis, image.axes, width));
    const size_t count = find_taps(axes, image.axes, positions, taps);
    if (image.channels < kLeastVectorChannels) {
      blend_points(image, taps, count, width, y + first * image.channels);
    } else {
      blend_channels(image, taps, count, width, y + first * image.channels);
    }
  }
}

void deformed_tap(const DeformedTap& tap) {
  constexpr GridSampling kBilinear;
  const GridAxis axes[] = {{kBilinear, tap.width, 1}, {kBilinear, tap.height, tap.width}};
  const size_t pixels = static_cast<size_t>(tap.height) * static_cast<size_t>(tap.width);
  for (size_t first = 0; first < tap.outputs; first += kLanes) {
    const size_t width = smaller(kLanes, tap.outputs - first);
    const IntVec left = (lane_numbers() + static_cast<int32_t>(first)) * tap.stride + tap.left;
    const Vec positions[] = {to_float(left) + load_first(tap.across + first, width),
                             static_cast<float>(tap.top) + load_first(tap.down + first, width)};
    const Vec mask = tap.mask != nullptr ? load_first(tap.mask + first, width) : splat(1);
    Taps taps[kMostGridTaps];
    const size_t count = find_taps(axes, 2, positions, taps);
    for (size_t c = 0; c < tap.channels; ++c)
      store_first(tap.y + c * tap.y_pitch + first,
                  sample_points(tap.planes + c * pixels, taps, count) * mask, width);
  }
}

constexpr SamplingKernels kKernels{grid_sample, blend_cell, peak_of_cell, deformed_tap};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(SamplingKernels, kKernels)
