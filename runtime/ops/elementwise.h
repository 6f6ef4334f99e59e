#pragma once

#include "kernels/reference/elementwise.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Reads a unary function from the attribute `key`, with "alpha" and "beta" or their defaults.
// Unary has it under "kind"; operators with a fused activation have it under "activation".
UnaryFunction read_function(const Attributes& attributes, std::string_view key);
void write_function(Attributes& attributes, std::string_view key, const UnaryFunction& function);

// The fused activation, which must map floats to floats.
UnaryFunction read_activation(const Attributes& attributes);

BinaryKind binary_kind(const Node& node);

// Convolution and matrix product take an optional bias and residual as inputs 2 and 3.
inline constexpr size_t kBiasInput = 2;
inline constexpr size_t kResidualInput = 3;
// Weights have the type of the data, or stay float32 beside data of 16 bits.
void check_weight_type(const TensorView& data, const TensorView& weights);
void check_epilogue(const Call& call, int64_t channels);
reference::Epilogue epilogue_of(const Call& call, const UnaryFunction& activation);

}  // namespace skiff
