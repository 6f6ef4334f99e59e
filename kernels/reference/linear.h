// Convolution and matrix product, summed in double.
#pragma once

#include "kernels/reference/elementwise.h"
#include "kernels/window.h"

namespace skiff {

// y[batch] = a[batch] b[batch], where a is m x k and b is k x n. Strides count elements.
struct MatMulGeometry {
  int64_t m = 1, n = 1, k = 1;
  int64_t a_row = 0, a_column = 1, b_row = 0, b_column = 1;
  Shape batch, a_batch, b_batch;  // extents, then strides
};

namespace reference {

void convolution(const ConvGeometry& geometry, const TensorView& x, const TensorView& weights,
                 const Epilogue& epilogue, const TensorView& y);
void transposed_convolution(const ConvGeometry& geometry, const TensorView& x,
                            const TensorView& weights, const Epilogue& epilogue,
                            const TensorView& y);
// Integers are summed exactly, and wrap.
void matmul(const MatMulGeometry& geometry, const TensorView& a, const TensorView& b,
            const Epilogue& epilogue, const TensorView& y);

}  // namespace reference
}  // namespace skiff
