// Moves between a tensor and a dense list of items, by indices that arrive as data. Every gather
// and scatter is this one loop with other strides.
#pragma once

#include "kernels/scatter_reduction.h"
#include "kernels/tensor_view.h"

namespace skiff {

// Item i of row r belongs at r * row_stride + i * item_stride + index * index_stride in the tensor.
// All are in bytes.
struct IndexedItems {
  size_t item_bytes = 0;
  size_t row_stride = 0, item_stride = 0, index_stride = 0;
  int64_t extent = 0;           // of the indexed axis; a negative index counts from its end
  bool shares_indices = false;  // all rows have those of the first
};

// Takes the items in order, and fails at an index that is out of range.
using IndexedMove = void (*)(const IndexedItems& layout, size_t rows, size_t count,
                             const int64_t* indices, std::byte* tensor, std::byte* items);

IndexedMove gather_move(size_t item_bytes);
// Null where there is none for this type.
IndexedMove scatter_move(size_t item_bytes, ScatterReduction reduction, DType type);

// Turns `count` tuples from `first` on into positions among the elements of `extents`. The
// indices are int32 or int64.
void flatten_tuples(const TensorView& indices, size_t first, size_t count, const Shape& extents,
                    int64_t* positions);

// Writes the positions of the elements that are not zero, as [rank, count], and returns the count.
// x has at least one axis.
int64_t find_nonzero(const TensorView& x, int64_t* positions);

}  // namespace skiff
