#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "kernels/tensor_view.h"

namespace skiff {

// A walk over `extents` through up to four strided operands, with every pair of axes that can be
// merged merged. It always has two axes or more: rows are the last, and planes the last two.
struct LoopNest {
  static constexpr int kMostOperands = 4;
  using Offsets = std::array<int64_t, kMostOperands>;

  LoopNest() = default;
  LoopNest(const Shape& full_extents, std::initializer_list<Shape> operand_strides);

  int64_t row_length() const { return extents.back(); }
  int64_t rows() const { return extents.product(0, extents.rank() - 1); }
  int64_t rows_per_plane() const { return extents[extents.rank() - 2]; }
  int64_t planes() const { return extents.product(0, extents.rank() - 2); }
  int64_t step(int operand) const { return strides[operand].back(); }
  int64_t row_step(int operand) const { return strides[operand][extents.rank() - 2]; }

  // Where a row starts in each operand, in elements.
  Offsets row_offsets(int64_t row) const;

  Shape extents;
  std::array<Shape, kMostOperands> strides;
};

}  // namespace skiff
