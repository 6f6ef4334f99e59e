// The product of float32 activations with weights that stay in memory as float16, int8 or int4.
#pragma once

#include "kernels/gemm.h"
#include "kernels/tensor_view.h"
#include "platform/memory.h"
#include "platform/thread_pool.h"

namespace skiff {

// Panels of `columns` columns, the last padded with zeros. Halves are [panels, k, columns]. Signed
// integers are [panels, words, columns], where a 32-bit word holds neighbours along k, lowest
// first. Their scales and zero points are [panels, blocks, columns].
struct CompactMatrix {
  size_t bits = 16;
  size_t block = 0;  // along k; whole words, unless there is only one
  const void* values = nullptr;
  const float* scales = nullptr;
  const float* zeros = nullptr;  // null where all are 0
};

struct CompactProductKernels {
  size_t columns;
  // As the float product, but for `b` and the activation, which are ignored. Rows of `a` are dense,
  // and `scratch` holds one panel of floats.
  void (*multiply)(const Gemm&, const CompactMatrix& b, float* scratch);
};

// `values` is [n, k]. The parameters of 8-bit ones are [n or 1, blocks]; zero points are optional.
// Integers that all fit in 4 bits are stored so.
Buffer pack_compact(const TensorView& values, const TensorView* scales,
                    const TensorView* zero_points, size_t columns, const ThreadPool& pool);
CompactMatrix compact_matrix(const std::byte* packed);

}  // namespace skiff
