#pragma once

#include "kernels/elementwise.h"
#include "kernels/tensor_view.h"

namespace skiff::reference {

double apply(const UnaryFunction& function, double x);
double apply(BinaryKind kind, double a, double b);

void unary(const UnaryFunction& function, const TensorView& x, const TensorView& y);
// Fails on an integer division by zero.
void binary(BinaryKind kind, const TensorView& a, const TensorView& b, const TensorView& y);
void select(const TensorView& condition, const TensorView& a, const TensorView& b,
            const TensorView& y);

// What convolution and matrix product do with a sum before they store it.
struct Epilogue {
  const TensorView* bias = nullptr;      // one for each channel
  const TensorView* residual = nullptr;  // shaped like the output
  UnaryFunction activation;

  void store(double sum, int64_t channel, int64_t index, const TensorView& y) const;
};

}  // namespace skiff::reference
