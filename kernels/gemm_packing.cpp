// B is packed as blocks along K, each a series of panels, in the order of use.
#include <algorithm>
#include <cstring>

#include "kernels/gemm.h"
#include "kernels/tiling.h"

namespace skiff {

size_t GemmDriver::packed_floats(size_t n, size_t k) const {
  return whole_vectors(n) * ceil_div(k, kernel_.group) * kernel_.group;
}

// Some rows of one panel.
void GemmDriver::lay_out_panel(size_t rows, size_t columns, const float* from, ptrdiff_t b_row,
                               ptrdiff_t b_column, float* to) const {
  const size_t width = whole_vectors(columns), group = kernel_.group;
  if (columns != width || rows % group != 0)
    std::memset(to, 0, packed_floats(columns, rows) * sizeof(float));
  if (group == 1 && b_column == 1)
    return copies.copy(rows, columns, from, b_row, to, static_cast<ptrdiff_t>(width));
  if (group == 1 && b_row == 1)
    return copies.transpose(columns, rows, from, b_column, to, static_cast<ptrdiff_t>(width));
  for (size_t i = 0; i < rows; ++i, from += b_row) {
    float* const row = to + i / group * group * width + i % group;
    for (size_t j = 0; j < columns; ++j) row[j * group] = from[times(j, b_column)];
  }
}

// In slices, so that the stack holds them.
[[gnu::noinline]] void GemmDriver::round_panel(size_t rows, size_t columns, const float* from,
                                               ptrdiff_t b_row, ptrdiff_t b_column,
                                               void* to) const {
  constexpr size_t kSliceRows = 64;
  alignas(64) float slice[kSliceRows * kMostPanelColumns];
  for (size_t row = 0; row < rows; row += kSliceRows) {
    const size_t count = std::min(kSliceRows, rows - row);
    lay_out_panel(count, columns, from + times(row, b_row), b_row, b_column, slice);
    store(slice, packed_floats(columns, count), element.at(to, packed_floats(columns, row)));
  }
}

void GemmDriver::pack_as(bool rounds, size_t n, size_t k, const float* b, ptrdiff_t b_row,
                         ptrdiff_t b_column, void* packed, size_t first_panel,
                         size_t last_panel) const {
  const size_t step = block_k(k);
  for (size_t first = 0; first < k; first += step) {
    const size_t rows = std::min(step, k - first);
    for (size_t panel = first_panel; panel < last_panel && panel_start(n, panel) < n; ++panel) {
      const size_t column = panel_start(n, panel), columns = panel_start(n, panel + 1) - column;
      const size_t at = packed_floats(n, first) + packed_floats(column, rows);
      const float* const from = b + times(first, b_row) + times(column, b_column);
      if (rounds) {
        round_panel(rows, columns, from, b_row, b_column, element.at(packed, at));
      } else {
        lay_out_panel(rows, columns, from, b_row, b_column, static_cast<float*>(packed) + at);
      }
    }
  }
}

void GemmDriver::pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
                      void* packed, size_t first_panel, size_t last_panel) const {
  pack_as(conversions_ != nullptr, n, k, b, b_row, b_column, packed, first_panel, last_panel);
}

void GemmDriver::lay_out(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
                         float* to) const {
  pack_as(false, n, k, b, b_row, b_column, to, 0, SIZE_MAX);
}

void GemmDriver::store(const float* from, size_t count, void* to) const {
  if (conversions_ != nullptr) return conversions_->narrow(1, count, from, 0, to, 0);
  copies.copy(1, count, from, 0, static_cast<float*>(to), 0);
}

void GemmDriver::read_column(size_t n, size_t k, const float* packed, size_t column,
                             float* to) const {
  size_t panel = column / panel_columns;
  if (panel_start(n, panel + 1) <= column) ++panel;
  const size_t start = panel_start(n, panel), step = block_k(k);
  const size_t width = whole_vectors(panel_start(n, panel + 1) - start);
  for (size_t first = 0; first < k; first += step) {
    const size_t rows = std::min(step, k - first);
    const float* from = packed + whole_vectors(n) * first + start * rows + (column - start);
    for (size_t row = 0; row < rows; ++row) *to++ = from[row * width];
  }
}

}  // namespace skiff
