#pragma once

#include "kernels/loop_nest.h"

namespace skiff {

// Copies a box of elements between two strided layouts. Transpose, slice, concat, tile, broadcast
// and fill are all this copy, planned once. Strides count elements, and may be 0 or negative.
class StridedCopy {
 public:
  StridedCopy() = default;
  StridedCopy(const Shape& extents, const Shape& from_strides, const Shape& to_strides, DType type);

  void run(const void* from, void* to) const;
  const LoopNest& nest() const { return nest_; }  // operand 0 is the source

 private:
  LoopNest nest_;
  int64_t element_size_ = 0;
};

// Copies `rows` runs of `bytes`. The pitches count bytes too.
void copy_rows(int64_t rows, int64_t bytes, const std::byte* from, int64_t from_row, std::byte* to,
               int64_t to_row);

}  // namespace skiff
