// Small forms of a float32 constant. Each returns a tensor that stands for it.
#pragma once

#include <span>

#include "converter/quantize/blocks.h"
#include "runtime/graph/builder.h"

namespace skiff {

// Symmetric, with a scale for each position along `axis`, or with one if that is -1. No scale is
// below its entry in `least_scales`, which may be empty.
TensorId int8_weights(GraphBuilder& graph, TensorId weights, int axis,
                      std::span<const float> least_scales);

// For an If, which would pass the integers of int8_weights() on as they are.
TensorId as_argument(GraphBuilder& graph, TensorId weights);

// Fails unless a matrix can be rounded in blocks.
void require_within_float16(const Tensor& weights);
// It is [channels, depth], whichever way `weights` are, and read_in_blocks() suits a node to it.
TensorId block_weights(GraphBuilder& graph, TensorId weights, const BlockMatrix& rounded);
void read_in_blocks(Node& reader, size_t block);

// Returns `weights` itself where they exceed float16's range.
TensorId float16_weights(GraphBuilder& graph, TensorId weights);

// Stores the large float32 constants that are left as float16, where that does no harm, and drops
// what nothing reads.
void halve_tables(Graph& graph, std::span<const TensorId> kept, const Limits& limits);

}  // namespace skiff
