// The passes, which make a specialized graph faster without changing what it computes.
#pragma once

#include "runtime/passes/options.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

// With Options::optimize off, it only has products round their activations where the model asks.
void optimize(Graph& graph, const Options& options);

// Computes float16 and bfloat16 nodes in float32.
void widen_half_floats(Rewriter& graph);
// Removes what does nothing, and merges neighbours of one kind.
void simplify(Rewriter& graph);
// Pushes transposes downstream until they cancel, which leaves convolutions channels-last.
// `further`, unless null, is tried on each node that its own rules leave.
void sink_transposes(Rewriter& graph, bool (*further)(Rewriter&, const Node&));
// Turns transposes that move no data into views.
void drop_trivial_transposes(Rewriter& graph);
// Folds scales and shifts into weights, and residual adds and activations into the store.
void fuse_epilogues(Rewriter& graph);
// Makes a Pad with zeros the padding of the convolution that reads it.
void absorb_zero_padding(Rewriter& graph);
// Takes a global mean before the pointwise convolution that widens its tensor, and so frees that
// tensor from having to exist whole.
void average_before_widening(Rewriter& graph);
// Moves a pointwise convolution before the resize that enlarges its input, or a part of that.
void convolve_before_enlarging(Rewriter& graph);
// Makes a Gather of the reshapes and the transpose that shuffle channels.
void recognize_channel_shuffles(Rewriter& graph);
// Lets convolutions write and read channels where a concat, split, pad or shuffle would copy them.
void avoid_channel_copies(Rewriter& graph);
// Makes one Formula of element-wise nodes that feed each other.
void join_elementwise_nodes(Rewriter& graph);
// Lets a first convolution read channels-first data as it lies.
void read_planes_directly(Rewriter& graph);

}  // namespace skiff
