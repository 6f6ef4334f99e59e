#include "kernels/reference/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "platform/error.h"
#include "platform/interruption.h"

namespace skiff::reference {
namespace {

int64_t table_entries(std::span<const ResizeAxis> axes) {
  int64_t entries = 0;
  for (const ResizeAxis& axis : axes) entries += axis.table_capacity();
  return entries;
}

void store(const TensorView& y, int64_t first, double* values, int64_t count) {
  if (is_integer(y.type)) {
    const bool has_sign = !is_unsigned(y.type);
    const double range = std::ldexp(has_sign ? 0.5 : 1, 8 * static_cast<int>(element_size(y.type)));
    for (int64_t i = 0; i < count; ++i) {
      values[i] = std::clamp(std::round(values[i]), has_sign ? -range : 0, range - 1);
    }
  }
  store_elements(y.type, values, static_cast<size_t>(count), y.address(first));
}

// The input positions and weights of one output position, along each resized axis.
struct Neighbourhood {
  Shape taps;
  Shape strides;
  const int32_t* indices[kMaxRank] = {};
  const double* weights[kMaxRank] = {};
};

void interpolate(const Neighbourhood& around, const TensorView& x, int64_t block,
                 const TensorView& y, int64_t target, WorkMeter& meter) {
  constexpr int64_t kChunk = 64;
  for (int64_t first = 0; first < block; first += kChunk) {
    const int64_t count = std::min(kChunk, block - first);
    double sums[kChunk];
    double values[kChunk];
    std::fill_n(sums, count, 0.0);
    Shape tap = Shape::filled(around.taps.rank(), 0);
    do {
      int64_t source = first;
      double weight = 1;
      for (int axis = 0; axis < tap.rank(); ++axis) {
        source += around.indices[axis][tap[axis]] * around.strides[axis];
        weight *= around.weights[axis][tap[axis]];
      }
      meter.add(count + tap.rank());
      if (weight == 0) continue;
      load_elements(x.type, x.address(source), static_cast<size_t>(count), values);
      for (int64_t i = 0; i < count; ++i) sums[i] += weight * values[i];
    } while (advance(tap, around.taps));
    store(y, target + first, sums, count);
  }
}

}  // namespace

size_t resize_scratch_bytes(std::span<const ResizeAxis> axes) {
  return checked_size(table_entries(axes) * int64_t{sizeof(double) + sizeof(int32_t)});
}

void resize(std::span<const ResizeAxis> axes, const TensorView& x, const TensorView& y,
            std::byte* scratch) {
  // The axes after the last resized one move as a block.
  int rank = x.rank();
  while (rank > 0 && axes[rank - 1].is_identity()) --rank;
  const int64_t block = x.shape.product(rank, x.rank());
  const size_t size = element_size(x.type);

  Neighbourhood tables{.strides = x.shape.strides()};
  auto* weights = reinterpret_cast<double*>(scratch);
  auto* indices = reinterpret_cast<int32_t*>(weights + table_entries(axes));
  bool copies = true;
  for (int axis = 0; axis < rank; ++axis) {
    axes[axis].fill_tables(indices, weights);
    tables.taps.push_back(axes[axis].taps());
    tables.indices[axis] = indices;
    tables.weights[axis] = weights;
    indices += axes[axis].table_capacity();
    weights += axes[axis].table_capacity();
    copies = copies && tables.taps[axis] == 1;
  }

  const Shape extents = y.shape.slice(0, rank);
  Shape position = Shape::filled(rank, 0);
  Neighbourhood around = tables;
  int64_t target = 0;
  WorkMeter meter;
  do {
    meter.add(block);
    bool outside = false;
    int64_t source = 0;
    for (int axis = 0; axis < rank; ++axis) {
      around.indices[axis] = tables.indices[axis] + position[axis] * tables.taps[axis];
      around.weights[axis] = tables.weights[axis] + position[axis] * tables.taps[axis];
      outside = outside || *around.indices[axis] == kOutsideInput;
      source += *around.indices[axis] * tables.strides[axis];
    }
    if (outside) {
      double value = axes[0].method.extrapolation_value;
      for (int64_t i = 0; i < block; ++i) store(y, target + i, &value, 1);
    } else if (copies) {
      std::memcpy(y.address(target), x.address(source), static_cast<size_t>(block) * size);
    } else {
      interpolate(around, x, block, y, target, meter);
    }
    target += block;
  } while (advance(position, extents));
}

}  // namespace skiff::reference
