// The passes that keep a quantized network in integers, and what they share.
#pragma once

#include "runtime/ops/integer.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

// Runs all of these. It needs channels-last convolutions, whose epilogues are not fused yet.
void compute_in_integers(Rewriter& graph);

// Brings Dequantize down and Quantize up to the operators that compute, so that data moves as
// bytes.
void move_conversions(Rewriter& graph);

// Rules. The first writes a quantized ConvTranspose as a Conv and a shuffle.
bool split_transposed_convolution(Rewriter& graph, const Node& node);
// Makes IntegerConv and IntegerMatMul with a float32 result, and folds what follows into them.
bool fuse_integer_linear(Rewriter& graph, const Node& node);

// An 8-bit tensor, and the real values that it stands for.
struct Bytes {
  TensorId id = kAbsent;
  ByteScale scale;

  explicit operator bool() const { return id != kAbsent; }
};

// The 8-bit side of a Quantize or Dequantize of float32 with one constant scale.
Bytes bytes_of(Rewriter& graph, const Node& conversion);
// What `real` is the Dequantize of, folded or not.
Bytes dequantized_from(Rewriter& graph, TensorId real);

}  // namespace skiff
