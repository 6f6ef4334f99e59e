#include "kernels/tiled_copy.h"

#include <algorithm>

namespace skiff {
namespace {

constexpr size_t kTileBytes = 16 << 10;
constexpr size_t kCacheLine = 64;

}  // namespace

TiledCopy::TiledCopy(const LoopNest& nest, size_t element_size) : bytes_(element_size) {
  // In the order of the result, which is then written from front to back.
  const auto size = static_cast<int64_t>(element_size);
  for (int index = 0; index < nest.extents.rank(); ++index) {
    const CopyAxis axis{static_cast<size_t>(nest.extents[index]),
                        static_cast<ptrdiff_t>(nest.strides[0][index] * size),
                        static_cast<ptrdiff_t>(nest.strides[1][index] * size)};
    if (axis.extent == 1) continue;
    bytes_ *= axis.extent;
    size_t place = loop_count_++;
    for (; place != 0 && loops_[place - 1].to < axis.to; --place) loops_[place] = loops_[place - 1];
    loops_[place] = axis;
  }
  const auto take_innermost = [&] {
    return loop_count_ != 0 ? loops_[--loop_count_] : CopyAxis{1, 0, 0};
  };
  auto& [rows, columns, unit] = whole_;
  unit = element_size;
  columns = take_innermost();
  if (columns.from == size && columns.to == size && columns.extent * unit <= kTileBytes) {
    unit *= columns.extent;
    columns = take_innermost();
  }
  const auto step = static_cast<ptrdiff_t>(unit);
  CopyAxis* const end = loops_ + loop_count_;
  CopyAxis* const dense = std::find_if(loops_, end, [&](auto& axis) { return axis.from == step; });
  const bool transposes = dense != end && unit < kCacheLine;
  if (transposes) std::rotate(dense, dense + 1, end);
  rows = take_innermost();

  const size_t units = kTileBytes / unit, side = CopyTile::kSide / unit;
  tile_columns_ = std::min(columns.extent, units);
  tile_rows_ = units / tile_columns_;
  if (transposes) {
    // Only a side that is whole lets the other one grow.
    const auto beside = [&](size_t other) {
      return other >= side ? side : std::max(units / other / side, size_t{1}) * side;
    };
    tile_columns_ = beside(rows.extent);
    tile_rows_ = beside(columns.extent);
  }
  for (const auto& [axis, length] : {std::pair(rows, tile_rows_), {columns, tile_columns_}}) {
    const auto reach = static_cast<ptrdiff_t>(std::min(length, axis.extent));
    loops_[loop_count_++] = {(axis.extent + length - 1) / length, reach * axis.from,
                             reach * axis.to};
  }
  for (size_t loop = 0; loop < loop_count_; ++loop) tiles_ *= loops_[loop].extent;
}

void TiledCopy::run(const CopyKernels& kernels, const std::byte* from, std::byte* to,
                    size_t first_tile, size_t last_tile) const {
  size_t position[kMaxRank + 2] = {};
  ptrdiff_t source = 0, target = 0;
  const auto move = [&](size_t loop, ptrdiff_t steps) {
    position[loop] += static_cast<size_t>(steps);
    source += steps * loops_[loop].from;
    target += steps * loops_[loop].to;
  };
  for (size_t loop = loop_count_, rest = first_tile; rest != 0; rest /= loops_[loop].extent) {
    --loop;
    move(loop, static_cast<ptrdiff_t>(rest % loops_[loop].extent));
  }
  CopyTile tile = whole_;
  for (size_t index = first_tile;;) {
    tile.rows.extent =
        std::min(tile_rows_, whole_.rows.extent - position[loop_count_ - 2] * tile_rows_);
    tile.columns.extent =
        std::min(tile_columns_, whole_.columns.extent - position[loop_count_ - 1] * tile_columns_);
    kernels.copy_tile(tile, from + source, to + target);
    if (++index == last_tile) return;
    size_t loop = loop_count_ - 1;
    for (; position[loop] + 1 == loops_[loop].extent; --loop)
      move(loop, -static_cast<ptrdiff_t>(position[loop]));
    move(loop, 1);
  }
}

}  // namespace skiff
