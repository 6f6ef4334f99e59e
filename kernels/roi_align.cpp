#include "kernels/roi_align.h"

#include <algorithm>
#include <limits>

#include "kernels/reference/access.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

using reference::CellAxis;

int64_t most_taps(const reference::RoiSampling& sampling, int64_t extent) {
  return 2 * CellAxis::most_samples(sampling, extent);
}

// For the maximum, each sample inside the image has two taps of its own.
TapList taps_of(const CellAxis& cell, bool maximum, int64_t extent, int64_t stride, Tap* taps) {
  // Samples go one way, so only the latest taps can be on the same pixel.
  constexpr size_t kLatest = 3;
  size_t count = 0;
  const auto add = [&](int64_t pixel, double share) {
    const Tap tap{static_cast<int32_t>(pixel * stride),
                  static_cast<float>(maximum ? share : share / cell.count)};
    for (size_t i = count - std::min(count, kLatest); i < count && !maximum; ++i) {
      // A weight of 0 stays apart, since it makes NaN of an infinite pixel.
      if (taps[i].offset != tap.offset || (taps[i].weight == 0) != (tap.weight == 0)) continue;
      taps[i].weight += tap.weight;
      return;
    }
    taps[count++] = tap;
  };
  for (int64_t sample = cell.first; sample < cell.end; ++sample) {
    double position = cell.position(sample);
    if (!CellAxis::move_inside(position, extent)) continue;
    const auto below = static_cast<int64_t>(position);
    const double after = position - static_cast<double>(below);
    add(below, 1 - after);
    add(std::min(below + 1, extent - 1), after);
  }
  return {taps, count};
}

}  // namespace

// A list for each column of cells, then their taps, and those of one row.
size_t roi_scratch_bytes(const reference::RoiSampling& sampling, const Shape& x, const Shape& y) {
  constexpr int64_t kTapBytes = sizeof(Tap);
  const int64_t column = int64_t{sizeof(TapList)} + most_taps(sampling, x[2]) * kTapBytes;
  return checked_size(
      checked_multiply(y[2] + 1, std::max(column, most_taps(sampling, x[1]) * kTapBytes)));
}

void align_rois(const SamplingKernels& kernels, const reference::RoiSampling& sampling,
                const TensorView& x, const TensorView& boxes, const TensorView& images,
                const TensorView& y, int64_t begin, int64_t end, std::byte* scratch) {
  const int64_t height = x.shape[1], width = x.shape[2], channels = x.shape[3];
  const int64_t cell_rows = y.shape[1], cell_columns = y.shape[2];
  auto* columns = reinterpret_cast<TapList*>(scratch);
  Tap* row_taps = nullptr;
  const float* image = nullptr;
  double samples_across = 0;
  float* cell = y.as<float>() + begin * cell_columns * channels;
  WorkMeter meter;
  for (int64_t index = begin; index < end; ++index) {
    const int64_t box = index / cell_rows, row = index % cell_rows;
    const auto edge = [&](int side) { return reference::load(boxes, 4 * box + side); };
    if (index == begin || row == 0) {
      image = x.as<float>() +
              reference::load_position(images, box, x.shape[0]) * height * width * channels;
      row_taps = reinterpret_cast<Tap*>(columns + cell_columns);
      for (int64_t column = 0; column < cell_columns; ++column) {
        const CellAxis across(sampling, edge(0), edge(2), column, cell_columns, width);
        columns[column] = taps_of(across, sampling.maximum, width, channels, row_taps);
        row_taps += columns[column].count;
        samples_across = across.count;
        meter.add(across.end - across.first);
      }
    }
    const CellAxis down(sampling, edge(1), edge(3), row, cell_rows, height);
    const TapList rows = taps_of(down, sampling.maximum, height, width * channels, row_taps);
    meter.add(down.end - down.first);
    for (int64_t column = 0; column < cell_columns; ++column, cell += channels) {
      meter.add(static_cast<int64_t>(rows.count) * static_cast<int64_t>(columns[column].count) *
                channels);
      if (!sampling.maximum) {
        kernels.blend_cell(image, rows, columns[column], static_cast<size_t>(channels), cell);
        continue;
      }
      // A sample outside the image counts as 0.
      const double inside =
          static_cast<double>(rows.count) * static_cast<double>(columns[column].count) / 4;
      const bool has_zero = inside == 0 || inside < down.count * samples_across;
      kernels.peak_of_cell(image, rows, columns[column],
                           has_zero ? 0 : -std::numeric_limits<float>::infinity(),
                           static_cast<size_t>(channels), cell);
    }
  }
}

}  // namespace skiff
