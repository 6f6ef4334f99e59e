// The product of block-quantized weights with activations that are rounded to int8 in blocks too.
// With a scale for every 32 of them, a language model's few large channels spoil only their own.
#pragma once

#include "kernels/encoded_matrix.h"
#include "kernels/float_elementwise.h"
#include "kernels/micro_kernel.h"

namespace skiff {

// Below this a block counts as zeros, so that the inverse of its scale is finite.
inline constexpr float kLeastBlockMagnitude = 0x1p-100F;

struct BlockOperand {
  EncodedMatrix weights;
  const float* bias = nullptr;
};

// c = activation(a b + bias + residual), for some rows and panels. With `factor` that is multiplied
// by a second product of the same width, as in a gated linear unit.
struct BlockProduct {
  const MicroKernel* kernel;
  const ActivationBlock* a;  // [K / 32][a_step rows], of which whole tiles are read
  size_t a_step;
  const BlockOperand *b, *factor;
  Activation activation;
  const float* residual;  // laid out as c, which it may be; or null
  float* c;
  size_t n;
  size_t first_row, last_row, first_panel, last_panel;  // the first row is that of a tile
};

struct BlockProductKernels {
  // Each of the `k` / 32 blocks of a row gets the scale max |x| / 127, and its values are
  // x (127 / max |x|), to the nearest and ties to even. One that is not finite gives NaN.
  void (*quantize)(const float* x, size_t k, ActivationBlock* to, size_t step);
  void (*multiply)(const BlockProduct&);
};

}  // namespace skiff
