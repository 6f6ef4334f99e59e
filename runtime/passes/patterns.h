// Passes that recognise what exporters spell out in elementary operators, and what they share.
#pragma once

#include "kernels/elementwise.h"
#include "runtime/ops/movement.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

// SiLU, hard-sigmoid, hard-swish, both GELUs and mish.
void fuse_activations(Rewriter& graph);
// Layer, RMS and group normalization. Runs before the layouts change.
void fuse_normalizations(Rewriter& graph);
// Takes a scale and a bias into the Normalize before them.
void fuse_normalization_parameters(Rewriter& graph);
// Takes a sum into the Normalize after it, where no other node has taken it.
void fuse_normalization_residuals(Rewriter& graph);
// Attention, with the transposes and slices around it. Runs before the layouts change.
void fuse_attention(Rewriter& graph);
// Makes one matrix product of those that give attention its queries, keys and values.
void merge_attention_projections(Rewriter& graph);
// Puts element-wise nodes next to the matrix product whose store can take them.
void move_epilogues_before_reshapes(Rewriter& graph);
// As where a convolution's pixels become a sequence of tokens, or the reverse.
void cancel_transposes_across_reshapes(Rewriter& graph);

// The node that makes `id`, if it is of this kind and has no activation.
const Node* unary_producer(Rewriter& graph, TensorId id, UnaryKind kind);
const Node* binary_producer(Rewriter& graph, TensorId id, BinaryKind kind);

// scale * source + shift, where both numbers are finite and `source` has the result's shape.
struct Affine {
  TensorId source = kAbsent;
  double scale = 1;
  double shift = 0;
};
// What the node computes, if it is of that form.
std::optional<Affine> affine_step(Rewriter& graph, const Node& node);
// `id` in terms of the earliest tensor that leads to it through such nodes alone. Those with
// another reader are not passed.
Affine affine_chain(Rewriter& graph, TensorId id);

// What a Reduce reduces.
uint32_t reduced_axes_of(Rewriter& graph, const Node& reduce);

// A Pad's begins, then its ends, for every axis; empty unless it pads with `filling`.
std::vector<int64_t> constant_pads(Rewriter& graph, const Node& pad, double filling);

// Whether a channels-last convolution of images reads each pixel alone, whatever their size.
bool is_pointwise(Rewriter& graph, const Node& conv);

// Whether a constant from a model is `exact`, but for its rounding.
bool is_about(double value, double exact, double tolerance = 3e-7);

}  // namespace skiff
