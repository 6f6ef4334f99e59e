// Small forms of a float32 constant. Each returns a tensor that stands for it.
#pragma once

#include <span>

#include "runtime/graph/builder.h"

namespace skiff {

// Symmetric, with a scale for each position along `axis`, or with one if that is -1. No scale is
// below its entry in `least_scales`, which may be empty.
TensorId int8_weights(GraphBuilder& graph, TensorId weights, int axis,
                      std::span<const float> least_scales);

// A matrix as [channels, depth], with a float16 scale for each `block` values along the depth.
// `block` must be even and divide the depth.
TensorId int4_weights(GraphBuilder& graph, TensorId weights, int channel_axis, int64_t block);

// Returns `weights` itself where they exceed float16's range.
TensorId float16_weights(GraphBuilder& graph, TensorId weights);

}  // namespace skiff
