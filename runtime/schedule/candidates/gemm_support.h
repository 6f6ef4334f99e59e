// What the candidates built on the float matrix product share.
#pragma once

#include "kernels/float_packing.h"
#include "kernels/reference/linear.h"
#include "kernels/tiling.h"
#include "runtime/passes/options.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

void multiply_in_parallel(const GemmDriver& gemm, const Gemm& product, const ThreadPool& pool);

// The product in float32, or in bfloat16, which the caller must have asked for and the CPU have.
bool takes_bfloat16(const KernelRequest& request);
GemmDriver gemm_kernels(const KernelRequest& request, Precision precision);

template <class T, Precision kPrecision>
std::unique_ptr<Kernel> make_at_precision(const KernelRequest& request) {
  return std::unique_ptr<Kernel>(new T(request, kPrecision));
}

// A convolution's constant weights [outputs, ...], packed for one product for each group.
const float* packed_conv_weights(const KernelRequest& request, Precision precision, int64_t groups);
// The constant matrices in input 1.
const float* packed_matmul_weights(const KernelRequest& request, Precision precision,
                                   const MatMulGeometry& g);
// A constant bias, or null.
const float* packed_bias(const KernelRequest& request);

// All operands are float32, the activation has a fast kernel, and constant weights are not empty.
bool is_fast_float(const KernelRequest& request, const UnaryFunction& activation);

// The elements of an optional float32 operand, or null.
inline const float* floats_or_null(const Call& call, size_t input) {
  return call.has_input(input) ? call.in(input).as<float>() : nullptr;
}

}  // namespace skiff
