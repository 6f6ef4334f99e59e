// Weights that stay in memory as float16, or as int8 or int4 with a scale for each block. One
// layout serves the product in floats, the product in integers and the lookup of embeddings, so a
// matrix is held once.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/tensor_view.h"
#include "platform/memory.h"
#include "platform/thread_pool.h"

namespace skiff {

// K by N, in panels of a few columns that are each read from front to back. A panel is a series of
// blocks along K, and a block holds [columns] scales, [columns] zero points, and its values.
//
// float16 values are [K, columns]. Integers are signed, and come in groups of eight neighbours
// along K. With 4 bits a group is one 32-bit word for each column, whose low nibbles hold the even
// positions and whose high nibbles hold the odd ones. With 8 bits it is two rows of words: one of
// the even positions, and one of the odd ones.
struct EncodedMatrix {
  size_t bits = 16, k = 0, columns = 0;
  size_t block = 0;        // a multiple of 8, unless there is only one block
  size_t scale_bytes = 0;  // of one: float16 or float32
  size_t zero_bytes = 0;   // of one: float16, or none where all are 0
  const std::byte* panels = nullptr;

  [[gnu::always_inline]] size_t header_bytes() const {
    return (scale_bytes + zero_bytes) * columns;
  }
  [[gnu::always_inline]] size_t block_bytes() const {
    return header_bytes() + (bits == 16 ? 2 * block : (block + 7) / 8 * bits) * columns;
  }
  [[gnu::always_inline]] size_t panel_bytes() const { return k / block * block_bytes(); }
};

// The width of a panel: two vectors, or four of the narrow ones of aarch64.
[[gnu::always_inline]] constexpr size_t encoded_columns([[maybe_unused]] Isa isa) {
#ifdef __aarch64__
  return 16;
#else
  return vector_isa(isa) == Isa::avx512 ? 32 : (vector_isa(isa) == Isa::avx2 ? 16 : 8);
#endif
}

// Each tensor has one row for each column of the matrix.
struct MatrixEncoding {
  TensorView values;                   // float16, int8 or uint8
  bool has_nibbles = false;            // two values share a byte, and 8 divides K
  const TensorView* scales = nullptr;  // float32 [N or 1, blocks], for integers
  const TensorView* zero_points = nullptr;
};

// Integers that all fit in 4 bits are stored so, and so are scales that float16 holds exactly.
// Columns of zeros fill a last pair of panels. `allocate` gives zeroed bytes.
Blob pack_encoded(const MatrixEncoding& given, size_t columns, const ThreadPool& pool,
                  FunctionRef<Blob(size_t)> allocate);
EncodedMatrix encoded_matrix(const std::byte* packed);

// Writes the K real values of one column.
void decode_column(const EncodedMatrix& matrix, size_t column, float* to);

}  // namespace skiff
