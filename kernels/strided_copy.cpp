#include "kernels/strided_copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace skiff {
namespace {

// In bytes.
struct Plane {
  int64_t rows, columns, from_row, from_column, to_row, to_column;
};

// Blocks of columns keep the strided side within a few cache lines.
template <size_t kSize>
void copy_elements(const Plane plane, const std::byte* from, std::byte* to) {
  constexpr int64_t kBlock = 64;
  for (int64_t first = 0; first < plane.columns; first += kBlock) {
    const int64_t last = std::min(first + kBlock, plane.columns);
    for (int64_t row = 0; row < plane.rows; ++row) {
      const std::byte* source = from + row * plane.from_row;
      std::byte* target = to + row * plane.to_row;
#pragma GCC unroll 4
      for (int64_t column = first; column < last; ++column) {
        std::memcpy(target + column * plane.to_column, source + column * plane.from_column, kSize);
      }
    }
  }
}

// Short runs, as two overlapping moves of a fixed size.
template <size_t kSize>
void copy_short_rows(const Plane plane, size_t length, const std::byte* from, std::byte* to) {
  for (int64_t row = 0; row < plane.rows; ++row) {
    const std::byte* source = from + row * plane.from_row;
    std::byte* target = to + row * plane.to_row;
    std::memcpy(target, source, kSize);
    std::memcpy(target + length - kSize, source + length - kSize, kSize);
  }
}

}  // namespace

void copy_rows(int64_t rows, int64_t bytes, const std::byte* from, int64_t from_row, std::byte* to,
               int64_t to_row) {
  const Plane plane{rows, 0, from_row, 0, to_row, 0};
  const auto length = static_cast<size_t>(bytes);
  if (length == 1) return copy_short_rows<1>(plane, length, from, to);
  if (length >= 2 && length < 4) return copy_short_rows<2>(plane, length, from, to);
  if (length >= 4 && length <= 8) return copy_short_rows<4>(plane, length, from, to);
  if (length >= 8 && length <= 16) return copy_short_rows<8>(plane, length, from, to);
  if (length >= 16 && length <= 32) return copy_short_rows<16>(plane, length, from, to);
  if (length >= 32 && length <= 64) return copy_short_rows<32>(plane, length, from, to);
  for (int64_t row = 0; row < plane.rows; ++row) {
    std::memcpy(to + row * plane.to_row, from + row * plane.from_row, length);
  }
}

StridedCopy::StridedCopy(const Shape& extents, const Shape& from_strides, const Shape& to_strides,
                         DType type)
    : nest_(extents, {from_strides, to_strides}),
      element_size_(static_cast<int64_t>(element_size(type))) {
  if (nest_.step(0) == 1 && nest_.step(1) == 1) return;
  const auto swap_axes = [&](int a, int b) {
    std::swap(nest_.extents[a], nest_.extents[b]);
    for (Shape& strides : nest_.strides) std::swap(strides[a], strides[b]);
  };
  // A plane spans the axis that is contiguous in the source, and has its longer side innermost.
  const int row_axis = nest_.extents.rank() - 2;
  for (int axis = 0; axis < row_axis; ++axis) {
    if (std::abs(nest_.strides[0][axis]) == 1) swap_axes(axis, row_axis);
  }
  if (nest_.row_length() < 8 && nest_.rows_per_plane() > nest_.row_length()) {
    swap_axes(row_axis, row_axis + 1);
  }
}

void StridedCopy::run(const void* from, void* to) const {
  if (element_size_ == 0 || nest_.extents.elements() == 0) return;
  const int64_t size = element_size_;
  const Plane plane{nest_.rows_per_plane(), nest_.row_length(),       nest_.row_step(0) * size,
                    nest_.step(0) * size,   nest_.row_step(1) * size, nest_.step(1) * size};
  for (int64_t index = 0, planes = nest_.planes(); index < planes; ++index) {
    const LoopNest::Offsets offsets = nest_.row_offsets(index * plane.rows);
    const std::byte* source = static_cast<const std::byte*>(from) + offsets[0] * size;
    std::byte* target = static_cast<std::byte*>(to) + offsets[1] * size;
    if (plane.from_column == size && plane.to_column == size) {
      copy_rows(plane.rows, plane.columns * size, source, plane.from_row, target, plane.to_row);
    } else if (size == 4) {
      copy_elements<4>(plane, source, target);
    } else if (size == 1) {
      copy_elements<1>(plane, source, target);
    } else if (size == 2) {
      copy_elements<2>(plane, source, target);
    } else {
      copy_elements<8>(plane, source, target);
    }
  }
}

}  // namespace skiff
