#include "kernels/gemm.h"
#include "kernels/simd/copy_runs.h"

namespace skiff::SKIFF_ISA {
namespace {

void copy_rows(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, float* to,
               ptrdiff_t to_row) {
  for (size_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
    for (size_t i = 0; i < columns; i += kLanes) {
      store_first(to + i, load_first(from + i, columns - i), columns - i);
    }
  }
}

void transpose(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, float* to,
               ptrdiff_t to_row) {
  constexpr size_t kBand = 16;  // whole cache lines of the result
  const auto at = [](size_t index, ptrdiff_t stride) {
    return static_cast<ptrdiff_t>(index) * stride;
  };
  for (size_t band = 0; band < rows; band += kBand) {
    const size_t band_end = smaller(band + kBand, rows);
    for (size_t j = 0; j < columns; j += 4) {
      for (size_t i = band; i < band_end; i += 4) {
        const auto block = [&](size_t height, size_t width) __attribute__((always_inline)) {
          Quad q[4] = {};
          SKIFF_UNROLL
          for (size_t r = 0; r < 4; ++r) {
            if (r < height) q[r] = load_quad(from + at(i + r, from_row) + j, width);
          }
          const Quad t[4] = {__builtin_shufflevector(q[0], q[1], 0, 4, 1, 5),
                             __builtin_shufflevector(q[2], q[3], 0, 4, 1, 5),
                             __builtin_shufflevector(q[0], q[1], 2, 6, 3, 7),
                             __builtin_shufflevector(q[2], q[3], 2, 6, 3, 7)};
          const Quad u[4] = {__builtin_shufflevector(t[0], t[1], 0, 1, 4, 5),
                             __builtin_shufflevector(t[0], t[1], 2, 3, 6, 7),
                             __builtin_shufflevector(t[2], t[3], 0, 1, 4, 5),
                             __builtin_shufflevector(t[2], t[3], 2, 3, 6, 7)};
          SKIFF_UNROLL
          for (size_t r = 0; r < 4; ++r) {
            if (r < width) store_quad(to + at(j + r, to_row) + i, u[r], height);
          }
        };
        if (i + 4 <= rows && j + 4 <= columns) {
          block(4, 4);
        } else {
          block(rows - i, columns - j);
        }
      }
    }
  }
}

constexpr MatrixCopyKernels kKernels{copy_rows, transpose, copy_runs};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(MatrixCopyKernels, kKernels)
