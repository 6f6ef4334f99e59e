// What the candidates built on the float matrix product share.
#pragma once

#include "kernels/float_packing.h"
#include "kernels/reference/linear.h"
#include "kernels/tiling.h"
#include "runtime/schedule/candidates/float_types.h"

namespace skiff {

void multiply_in_parallel(const GemmDriver& gemm, const Gemm& product, const ThreadPool& pool);

// For the node's type. `dense_a` says that the rows of A will be contiguous.
GemmDriver gemm_for(const KernelRequest& request, bool dense_a = true);
// Covers all that the layout of packed weights depends on, but the instruction set.
Key packing_key(const GemmDriver& gemm, std::string_view method);

// A convolution's constant weights [outputs, ...], packed for one product for each group.
const void* packed_conv_weights(const KernelRequest& request, const GemmDriver& gemm,
                                int64_t groups);
// The constant matrices in input 1.
const void* packed_matmul_weights(const KernelRequest& request, const GemmDriver& gemm,
                                  const MatMulGeometry& g);
// A constant bias, or null.
const void* packed_bias(const KernelRequest& request);

// The weights are float32, and not an empty constant. The other operands have one type that the
// kernels take, and the activation has a fast kernel.
bool is_fast_float(const KernelRequest& request, const UnaryFunction& activation);

// The elements of an optional operand, or null.
inline const void* data_or_null(const Call& call, size_t input) {
  return call.has_input(input) ? call.in(input).data : nullptr;
}

inline const float* floats_or_null(const Call& call, size_t input) {
  return static_cast<const float*>(data_or_null(call, input));
}

}  // namespace skiff
