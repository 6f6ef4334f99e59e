#include "converter/quantize/linear_algebra.h"

#include <algorithm>
#include <cmath>

#include "kernels/gemm.h"
#include "platform/cpu.h"
#include "platform/memory.h"

namespace skiff {

void add_product(const MatrixView& a, const MatrixView& b, float* c, size_t c_row,
                 std::vector<float>& scratch) {
  if (a.rows == 0 || a.columns == 0 || b.columns == 0) return;
  const auto step = [](size_t count) { return static_cast<ptrdiff_t>(count); };
  const GemmDriver driver(active_isa());
  const size_t floats = driver.packed_floats(b.columns, b.rows) + kAlignment + kSlack;
  if (scratch.size() < floats) scratch.resize(floats);
  float* packed = scratch.data();
  while (!is_aligned(packed, kAlignment)) ++packed;
  driver.pack(b.columns, b.rows, b.data, step(b.row_step), step(b.column_step), packed);
  Gemm product;
  product.m = a.rows;
  product.n = b.columns;
  product.k = a.columns;
  product.a = a.data;
  product.a_row = step(a.row_step);
  product.a_column = step(a.column_step);
  product.b = packed;
  product.residual = product.c = c;
  product.c_row = step(c_row);
  driver.multiply(product);
}

void add_lower_product(const MatrixView& a, const MatrixView& b, float* c, size_t c_row,
                       const ThreadPool& pool) {
  constexpr size_t kStrip = 96;  // columns; a multiple of every kernel's panel
  const size_t size = a.rows, depth = a.columns;
  std::vector<std::vector<float>> scratch(static_cast<size_t>(pool.threads()));
  const double work = static_cast<double>(size) * static_cast<double>(size * depth) / 2;
  pool.for_each((size + kStrip - 1) / kStrip, work, [&](size_t strip, size_t thread) {
    const size_t first = strip * kStrip;
    add_product(a.part(first, size - first, 0, depth),
                b.part(0, depth, first, std::min(kStrip, size - first)), c + first * (c_row + 1),
                c_row, scratch[thread]);
  });
}

// A panel of columns at a time, which is then taken off the rest in one product.
bool factor_cholesky(float* matrix, size_t size, const ThreadPool& pool) {
  constexpr size_t kPanel = 32;
  std::vector<float> columns, negated;
  for (size_t first = 0; first < size; first += kPanel) {
    const size_t width = std::min(kPanel, size - first), height = size - first;
    float* const corner = matrix + first * (size + 1);
    columns.resize(width * height);
    for (size_t i = 0; i < height; ++i) {
      for (size_t j = 0; j < width; ++j) columns[j * height + i] = corner[i * size + j];
    }
    for (size_t j = 0; j < width; ++j) {
      float* const column = &columns[j * height];
      for (size_t earlier = 0; earlier < j; ++earlier) {
        const float* const other = &columns[earlier * height];
        const float factor = other[j];
        for (size_t i = j; i < height; ++i) column[i] -= factor * other[i];
      }
      if (!(column[j] > 0) || !std::isfinite(column[j])) return false;
      const float inverse = 1 / std::sqrt(column[j]);
      for (size_t i = j; i < height; ++i) column[i] *= inverse;
    }
    negated.resize(columns.size());
    for (size_t i = 0; i < height; ++i) {
      for (size_t j = 0; j < width; ++j) {
        corner[i * size + j] = columns[j * height + i];
        negated[i * width + j] = -columns[j * height + i];
      }
    }
    const size_t rest = height - width;
    if (rest == 0) break;
    add_lower_product(dense(&negated[width * width], rest, width),
                      dense(columns.data(), width, height).part(0, width, width, rest),
                      corner + width * (size + 1), size, pool);
  }
  return true;
}

}  // namespace skiff
