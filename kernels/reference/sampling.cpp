#include "kernels/reference/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/reference/access.h"
#include "platform/interruption.h"

namespace skiff::reference {
namespace {

// The weighted pixels that make up one sample.
template <int kMost>
struct Taps {
  int count = 0;
  int64_t pixels[kMost];
  double weights[kMost];

  void add(int64_t pixel, double weight) {
    pixels[count] = pixel;
    weights[count++] = weight;
  }
  double sample(const TensorView& x, int64_t first, int64_t stride) const {
    double sum = 0;
    for (int i = 0; i < count; ++i) sum += weights[i] * load(x, first + pixels[i] * stride);
    return sum;
  }
};
using AxisTaps = Taps<4>;
using PointTaps = Taps<64>;

// Taps outside the image are dropped or moved into it.
void add_tap(const GridSampling& sampling, double position, int64_t extent, double weight,
             AxisTaps& taps) {
  const auto last = static_cast<double>(extent - 1);
  if (position < 0 || position > last) {
    if (sampling.outside == Outside::zeros) return;
    if (sampling.outside == Outside::reflection && extent > 1) {
      // The mirrors stand on the outermost pixels, or half a pixel beyond them.
      const double margin = sampling.align_corners ? 0 : 0.5;
      position = std::abs(std::remainder(position + margin, 2 * (last + 2 * margin))) - margin;
    }
    position = std::clamp(position, 0.0, last);
  }
  taps.add(static_cast<int64_t>(position), weight);
}

double cubic_weight(double distance) {
  constexpr double kA = -0.75;
  if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return kA * (((distance - 5) * distance + 8) * distance - 4);
}

AxisTaps axis_taps(const GridSampling& sampling, double position, int64_t extent) {
  constexpr double kFarAway = 0x1p50;
  AxisTaps taps;
  if (std::isnan(position) || extent == 0) return taps;
  position = std::clamp(position, -kFarAway, kFarAway);
  if (sampling.interpolation == Interpolation::nearest) {
    add_tap(sampling, std::nearbyint(position), extent, 1, taps);
    return taps;
  }
  const bool cubic = sampling.interpolation == Interpolation::cubic;
  const double below = std::floor(position);
  for (int step = cubic ? -1 : 0; step <= (cubic ? 2 : 1); ++step) {
    const double distance = std::abs(below + step - position);
    add_tap(sampling, below + step, extent, cubic ? cubic_weight(distance) : 1 - distance, taps);
  }
  return taps;
}

// `positions` has one entry for each of up to three `extents`.
void point_taps(const GridSampling& sampling, const double* positions, const Shape& extents,
                PointTaps& taps) {
  taps.count = 0;
  taps.add(0, 1);
  for (int axis = 0; axis < extents.rank(); ++axis) {
    const AxisTaps along = axis_taps(sampling, positions[axis], extents[axis]);
    // From the back, so that each tap is read before it is overwritten.
    for (int i = taps.count - 1; i >= 0; --i) {
      for (int j = along.count - 1; j >= 0; --j) {
        taps.pixels[i * along.count + j] = taps.pixels[i] * extents[axis] + along.pixels[j];
        taps.weights[i * along.count + j] = taps.weights[i] * along.weights[j];
      }
    }
    taps.count *= along.count;
  }
}

template <class Real>
double pixel_position(Real coordinate, int64_t extent, bool align_corners) {
  const auto size = static_cast<Real>(extent);
  return align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
}

// The channels that share the work of finding each sample's taps.
constexpr int64_t kChannelBlock = 32;

// One cell of `channels` channels, the first of which begins at element `first`. Following ONNX,
// the maximum is that of the weighted pixels, not of the samples.
void pool_cell(bool maximum, const CellAxis& rows, const CellAxis& columns, const Shape& extents,
               const TensorView& x, int64_t first, int64_t channels, double* results) {
  const GridSampling clamped{Interpolation::linear, Outside::border};
  const int64_t stride = x.shape[3];
  std::fill_n(results, channels, maximum ? -std::numeric_limits<double>::infinity() : 0);
  double inside = 0;
  PointTaps taps;
  for (int64_t row = rows.first; row < rows.end && columns.first < columns.end; ++row) {
    for (int64_t column = columns.first; column < columns.end; ++column) {
      double at[2] = {rows.position(row), columns.position(column)};
      if (!CellAxis::move_inside(at[0], extents[0]) || !CellAxis::move_inside(at[1], extents[1]))
        continue;
      point_taps(clamped, at, extents, taps);
      ++inside;
      for (int64_t c = 0; c < channels; ++c) {
        if (!maximum) results[c] += taps.sample(x, first + c, stride);
        for (int i = 0; maximum && i < taps.count; ++i) {
          results[c] =
              std::max(results[c], taps.weights[i] * load(x, first + c + taps.pixels[i] * stride));
        }
      }
    }
  }
  const double count = rows.count * columns.count;
  for (double& result : std::span(results, static_cast<size_t>(channels))) {
    if (inside == 0) {
      result = 0;
    } else if (!maximum) {
      result /= count;
    } else if (inside < count) {
      result = std::max(result, 0.0);
    }
  }
}

}  // namespace

CellAxis::CellAxis(const RoiSampling& sampling, double low, double high, int64_t cell,
                   int64_t cells, int64_t extent) {
  const double size = (high - low) * sampling.scale;
  const double cell_size =
      (sampling.half_pixel ? size : std::max(size, 1.0)) / static_cast<double>(cells);
  count = sampling.samples > 0 ? static_cast<double>(sampling.samples)
                               : std::ceil(static_cast<float>(cell_size));
  step = cell_size / count;
  start = low * sampling.scale - (sampling.half_pixel ? 0.5 : 0) +
          static_cast<double>(cell) * cell_size + step / 2;
  first = 0;
  end = sampling.samples;
  if (sampling.samples > 0 || !(count >= 1 && count < 0x1p50 && std::isfinite(start))) return;
  const auto index_at = [&](double position) {
    return static_cast<int64_t>(std::clamp((position - start) / step, 0.0, count));
  };
  first = index_at(-2);
  end = std::min(index_at(static_cast<double>(extent) + 2), first + most_samples(sampling, extent));
}

void grid_sample(const GridSampling& sampling, const TensorView& x, const TensorView& grid,
                 const TensorView& y) {
  const Shape extents = x.shape.slice(1, x.rank() - 1);
  const int axes = extents.rank();
  const int64_t channels = x.shape.back(), pixels = extents.elements();
  const int64_t points = y.shape.product(1, y.rank() - 1);
  PointTaps taps;
  WorkMeter meter;
  for (int64_t index = 0; index < x.shape[0] * points; ++index) {
    double positions[3] = {};
    for (int axis = 0; axis < axes; ++axis) {
      const double value = load(grid, (index + 1) * axes - 1 - axis);
      // In the grid's precision, so that ties fall as they did in training.
      positions[axis] =
          grid.type == DType::f64
              ? pixel_position(value, extents[axis], sampling.align_corners)
              : pixel_position(static_cast<float>(value), extents[axis], sampling.align_corners);
    }
    point_taps(sampling, positions, extents, taps);
    const int64_t first = index / points * pixels * channels;
    for (int64_t c = 0; c < channels; ++c) {
      meter.add(taps.count);
      store(y, index * channels + c, taps.sample(x, first + c, channels));
    }
  }
}

void affine_grid(bool align_corners, const TensorView& theta, const TensorView& grid) {
  const int axes = grid.rank() - 2;
  const Shape lines = grid.shape.slice(0, axes);
  const int64_t width = grid.shape[axes];
  const auto coordinate = [align_corners](int64_t position, int64_t extent) {
    const int64_t span = std::max<int64_t>(align_corners ? extent - 1 : extent, 1);
    return static_cast<double>(2 * position + 1 - extent) / static_cast<double>(span);
  };
  Shape at = Shape::filled(axes, 0);
  int64_t index = 0;
  do {
    // Along a line only the first coordinate changes.
    double slopes[3] = {}, starts[3] = {};
    for (int row = 0; row < axes; ++row) {
      const int64_t first = (at[0] * axes + row) * (axes + 1);
      slopes[row] = load(theta, first);
      starts[row] = load(theta, first + axes);
      for (int i = 1; i < axes; ++i)
        starts[row] += load(theta, first + i) * coordinate(at[axes - i], lines[axes - i]);
    }
    const auto write_line = [&](const auto& write) {
      for (int64_t x = 0; x < width; ++x, index += axes) {
        const double from = coordinate(x, width);
        write(index, slopes[0] * from + starts[0]);
        write(index + 1, slopes[1] * from + starts[1]);
        if (axes == 3) write(index + 2, slopes[2] * from + starts[2]);
      }
    };
    if (grid.type == DType::f32) {
      write_line([y = grid.as<float>()](int64_t i, double v) { y[i] = static_cast<float>(v); });
    } else {
      write_line([&](int64_t i, double v) { store(grid, i, v); });
    }
  } while (advance(at, lines));
}

void roi_align(const RoiSampling& sampling, const TensorView& x, const TensorView& boxes,
               const TensorView& images, const TensorView& y) {
  const Shape extents = x.shape.slice(1, 3);
  const int64_t channels = x.shape[3], height = y.shape[1], width = y.shape[2];
  WorkMeter meter;
  for (int64_t box = 0; box < y.shape[0]; ++box) {
    const int64_t image = load_position(images, box, x.shape[0]);
    const auto edge = [&](int side) { return load(boxes, 4 * box + side); };
    for (int64_t first = 0; first < channels; first += kChannelBlock) {
      const int64_t count = std::min(kChannelBlock, channels - first);
      for (int64_t cell = 0; cell < height * width; ++cell) {
        const CellAxis rows(sampling, edge(1), edge(3), cell / width, height, extents[0]);
        const CellAxis columns(sampling, edge(0), edge(2), cell % width, width, extents[1]);
        meter.add(count * (1 + (rows.end - rows.first) * (columns.end - columns.first)));
        double results[kChannelBlock];
        pool_cell(sampling.maximum, rows, columns, extents, x,
                  image * extents.elements() * channels + first, count, results);
        for (int64_t c = 0; c < count; ++c)
          store(y, (box * height * width + cell) * channels + first + c, results[c]);
      }
    }
  }
}

void deformed_columns(const Window& window, int64_t groups, const TensorView& x,
                      const TensorView& offsets, const TensorView* mask,
                      const TensorView& columns) {
  const WindowAxis &height = window.height, &width = window.width;
  const Shape extents{height.input, width.input};
  const int64_t pixels = extents.elements(), points = height.output * width.output;
  const int64_t per_group = x.shape[1] / groups;
  PointTaps taps;
  WorkMeter meter;
  for (int64_t row = 0; row < window.batch * groups * window.taps(); ++row) {
    const int64_t tap = row % window.taps(), first = row / window.taps() * per_group;
    for (int64_t point = 0; point < points; ++point) {
      const double at[2] = {
          static_cast<double>(height.source(point / width.output, tap / width.kernel)) +
              load(offsets, 2 * row * points + point),
          static_cast<double>(width.source(point % width.output, tap % width.kernel)) +
              load(offsets, (2 * row + 1) * points + point)};
      point_taps({}, at, extents, taps);
      const double weight = mask != nullptr ? load(*mask, row * points + point) : 1;
      for (int64_t plane = first; plane < first + per_group; ++plane) {
        meter.add(taps.count);
        store(columns, (plane * window.taps() + tap) * points + point,
              weight * taps.sample(x, plane * pixels, 1));
      }
    }
  }
}

}  // namespace skiff::reference
