// What the candidates built on the float matrix product share.
#pragma once

#include "kernels/float_packing.h"
#include "runtime/passes/options.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// How a product is divided among threads: by rows where that keeps each thread on the part of the
// activations that it wrote, and by columns where the weights are the larger operand.
struct GemmSplit {
  GemmSplit(size_t panel_columns, size_t m, size_t n, size_t threads);

  size_t parts() const { return row_parts * column_parts; }
  size_t first_row(size_t part) const { return row_at(part / column_parts); }
  size_t last_row(size_t part) const { return row_at(part / column_parts + 1); }
  size_t first_panel(size_t part) const { return panels * (part % column_parts) / column_parts; }
  size_t last_panel(size_t part) const { return panels * (part % column_parts + 1) / column_parts; }
  size_t row_at(size_t index) const {
    return static_cast<size_t>(uint64_t{rows} * index / row_parts);
  }

  size_t rows, panels, row_parts, column_parts = 1;
};

void multiply_in_parallel(const GemmKernels& kernels, const Gemm& product, const ThreadPool& pool);

// The product in float32, or in bfloat16, which the caller must have asked for and the CPU have.
bool takes_bfloat16(const KernelRequest& request);
const GemmKernels& gemm_kernels(const KernelRequest& request, Precision precision);

template <class T, Precision kPrecision>
std::unique_ptr<Kernel> make_at_precision(const KernelRequest& request) {
  return std::unique_ptr<Kernel>(new T(request, kPrecision));
}

// A convolution's constant weights [outputs, ...], packed for one product for each group.
const float* packed_conv_weights(const KernelRequest& request, Precision precision, int64_t groups);
// A constant bias, or null.
const float* packed_bias(const KernelRequest& request);

// All operands are float32, the activation has a fast kernel, and constant weights are not empty.
bool is_fast_float(const KernelRequest& request, const UnaryFunction& activation);

// The elements of an optional float32 operand, or null.
inline const float* floats_or_null(const Call& call, size_t input) {
  return call.has_input(input) ? call.in(input).as<float>() : nullptr;
}

}  // namespace skiff
