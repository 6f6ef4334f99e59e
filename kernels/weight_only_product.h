// The product of float32 activations with encoded weights, in floats.
#pragma once

#include "kernels/encoded_matrix.h"
#include "kernels/gemm.h"

namespace skiff {

struct WeightOnlyKernels {
  size_t columns;  // of a panel of the float product, which is one or two encoded ones
  // As the float product, but for `b` and the activation, which are ignored. Rows of `a` are dense,
  // and `scratch` holds one panel of floats.
  void (*multiply)(const Gemm&, const EncodedMatrix& b, float* scratch);
};

}  // namespace skiff
