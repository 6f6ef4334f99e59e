// Shares a matrix product out among threads, in floats or integers.
#pragma once

#include <type_traits>

#include "kernels/window.h"
#include "platform/thread_pool.h"

namespace skiff {

template <class T>
constexpr T ceil_div(T a, std::type_identity_t<T> b) {
  return (a + b - 1) / b;
}

// `images` products with one B. Their rows and columns are cut only at the granules.
struct ProductGrid {
  size_t images = 1;
  size_t rows = 0, row_granule = 0;  // 0 suits any micro-kernel
  size_t columns = 0, panel_columns = 0;
  // A tile reads its part of B, which takes as long as so many more rows. It prepares its part of
  // A, or fetches it from the core that wrote it, which takes as long as so many more columns.
  size_t rows_for_b = 3, columns_for_a = 8;
  size_t rows_per_product_row = 1;  // Winograd multiplies once for several
};

// The rows of a convolution's product are its output pixels.
ProductGrid winograd_grid(const ConvGeometry& g, size_t tile, size_t panel_columns);

struct Tile {
  size_t image;
  size_t first_row, last_row, first_panel, last_panel;
};

// Calls task(tile, slot) for tiles that cover the grid. Slots are below pool.threads_for(work), and
// no two tasks have the same one at once. A long job can be interrupted between tiles.
void for_tiles(const ThreadPool& pool, const ProductGrid& grid, double work,
               FunctionRef<void(const Tile&, size_t)> task);

}  // namespace skiff
