#include "kernels/tiling.h"

#include <algorithm>

#include "platform/interruption.h"

namespace skiff {
namespace {

// A tile with fewer rows, or with fewer columns than this many times columns_for_a, loses more than
// it evens out.
constexpr size_t kLeastRows = 48, kLeastColumnFactor = 8;
// Rows are divided in multiples of kRowsPerUnit, which suits micro-kernels of 4 and of 6 rows.
// Fewer than kFewRows could not be divided evenly that way, and go in smaller units.
constexpr size_t kRowsPerUnit = 12, kFewRows = 96, kRowsPerSmallUnit = 2;

constexpr size_t part_start(size_t count, size_t part, size_t parts) {
  return static_cast<size_t>(uint64_t{count} * part / parts);
}

}  // namespace

ProductGrid winograd_grid(const ConvGeometry& g, size_t tile, size_t panel_columns) {
  // Its weights seldom stay in a cache, and each tile transforms its own inputs.
  return {.images = static_cast<size_t>(g.batch),
          .rows = static_cast<size_t>(g.height.output * g.width.output),
          .row_granule = tile * static_cast<size_t>(g.width.output),
          .columns = static_cast<size_t>(g.output_channels),
          .panel_columns = panel_columns,
          .rows_for_b = 12,
          .columns_for_a = 32,
          .rows_per_product_row = tile * tile};
}

// Each thread starts on a rectangle of its own, and takes it in strips along one axis.
void for_tiles(const ThreadPool& pool, const ProductGrid& grid, double work,
               FunctionRef<void(const Tile&, size_t)> task) {
  const auto threads = static_cast<size_t>(pool.threads_for(work));
  const size_t panels = ceil_div(grid.columns, grid.panel_columns);
  if (threads == 1 && work <= kWorkPerSlice) {
    for (size_t image = 0; image < grid.images; ++image) task({image, 0, grid.rows, 0, panels}, 0);
    return;
  }
  const size_t usual_granule = grid.rows < kFewRows ? kRowsPerSmallUnit : kRowsPerUnit;
  const size_t granule = grid.row_granule != 0 ? grid.row_granule : usual_granule;
  const size_t image_units = ceil_div(grid.rows, granule), units = grid.images * image_units;
  const size_t unit_rows = ceil_div(granule, grid.rows_per_product_row);
  size_t column_parts = 1;
  double least_cost = 0;
  for (size_t parts = 1; parts <= std::min(threads, panels); ++parts) {
    if (threads % parts != 0) continue;
    const size_t rows = ceil_div(units, threads / parts) * unit_rows;
    const size_t columns = ceil_div(panels, parts) * grid.panel_columns;
    const double cost = static_cast<double>(rows + grid.rows_for_b) *
                        static_cast<double>(columns + grid.columns_for_a);
    if (parts > 1 && cost >= least_cost) continue;
    least_cost = cost;
    column_parts = parts;
  }
  const size_t row_parts = threads / column_parts;
  const size_t least_units = ceil_div(kLeastRows, unit_rows);
  const size_t least_panels = ceil_div(kLeastColumnFactor * grid.columns_for_a, grid.panel_columns);
  const bool by_rows = units / row_parts * least_panels >= panels / column_parts * least_units;

  const size_t length = by_rows ? units : panels, lanes = by_rows ? column_parts : row_parts;
  const auto run_range = [&](size_t begin, size_t end, size_t slot) {
    for (size_t lane = begin / length; lane * length < end; ++lane) {
      const size_t along[] = {std::max(begin, lane * length) - lane * length,
                              std::min(end - lane * length, length)};
      const size_t count = by_rows ? panels : units;
      const size_t across[] = {part_start(count, lane, lanes), part_start(count, lane + 1, lanes)};
      const size_t *const unit = by_rows ? along : across, *const panel = by_rows ? across : along;
      for (size_t first = unit[0], last = 0; first < unit[1]; first = last) {
        const size_t image = first / image_units, base = image * image_units;
        last = std::min(unit[1], base + image_units);
        task({image, (first - base) * granule, std::min((last - base) * granule, grid.rows),
              panel[0], panel[1]},
             slot);
      }
    }
  };
  pool.for_ranges(length * lanes, work, run_range, by_rows ? least_units : least_panels);
}

}  // namespace skiff
