// What each operator does to the range of its values, needs of their precision, and can do in 16
// bits. precision.cpp decides from this.
#pragma once

#include "runtime/passes/rewriter.h"

namespace skiff {

enum class NarrowRole {
  none,      // it computes in float32
  product,   // with constant weights, which is where 16 bits gain
  table,     // a Gather from a large constant
  copy,      // it only moves elements
  follower,  // it has a kernel for 16 bits, but is not worth a conversion
};

struct NarrowForm {
  NarrowRole role = NarrowRole::none;
  InputSet inputs = 0;  // those that then have 16 bits, if they are float32 now
};

NarrowForm narrow_form(Rewriter& graph, const Node& node);

// Whether the size of the result follows from that of this input, as it does from weights but not
// from a bias.
bool sets_scale(const Node& node, size_t input);

// Whether the result may be far larger than activations usually are, as a square or a long sum is.
// `large_inputs` are those of which that is so.
bool has_large_result(Rewriter& graph, const Node& node, InputSet large_inputs);

// Whether the result is one over something, which is huge where that is only an epsilon. What it is
// multiplied with is then as small, so their product is not large.
bool inverts(Rewriter& graph, const Node& node);

// The inputs whose rounding the node would magnify, as a logarithm or a sampling position does.
InputSet sensitive_inputs(Rewriter& graph, const Node& node);
// The inputs that become sensitive where its result is.
InputSet inputs_behind_result(const Node& node, InputSet large_inputs);

}  // namespace skiff
