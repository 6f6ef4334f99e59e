// Rounds a matrix to 4 or 8 bits, with a float16 scale for each block of a row.
#pragma once

#include "converter/quantize/moments.h"
#include "platform/memory.h"

namespace skiff {

// A row for each output channel. Two 4-bit values share a byte, the first in its low half.
struct BlockMatrix {
  // With its bytes not yet set. `block` is a multiple of 16 that divides `depth`.
  BlockMatrix(size_t row_count, size_t row_length, size_t block_size, int value_bits);

  void expand_row(size_t row, float* to) const;

  size_t rows, depth, block;
  int bits;
  Buffer values, scales;
};

// With 4 bits, each block gets the scale that gives it the least error. That is the error of the
// layer's outputs where there is `feedback`, and else that of the weights. Those must lie within
// float16's range.
BlockMatrix round_in_blocks(const MatrixView& weights, size_t block, int bits,
                            const ErrorFeedback* feedback, const ThreadPool& pool);

}  // namespace skiff
