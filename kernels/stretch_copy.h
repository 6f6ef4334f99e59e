// Gather and scatter along stretches of neighbouring indices.
#pragma once

#include <span>

#include "kernels/tensor_view.h"

namespace skiff {

// The indexed tensor is [outer, extents..., block bytes], and the other side is in order. Each row
// of the table is an index for each of `extents`, from its end if negative, and then a count of
// blocks. All must be in range.
struct Stretches {
  std::span<const int64_t> table;
  size_t outer = 1;
  Shape extents;
  size_t block = 0;
};

// For one indexed axis.
void gather_stretches(const Stretches& stretches, const std::byte* indexed, std::byte* to);
void scatter_stretches(const Stretches& stretches, const std::byte* from, std::byte* indexed);

}  // namespace skiff
