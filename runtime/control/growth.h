// One plan for every length of a growing state, such as a key-value cache.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/passes/specialize.h"

namespace skiff {

// The one axis along which `after` is longer than `before`, or -1.
int growing_axis(const Shape& before, const Shape& after);

// That axis, for the output of each Reshape. A capacity does not tell it: a head may be as long.
using GrowingAxes = std::map<TensorId, int>;

// Specializes for inputs that are capacities, given `shortest`, the graph specialized for the least
// that they will be. A tensor that is the same at both ends is taken as fixed, and each run checks
// that. Otherwise everything after the first attention would count as dynamic, and be slow.
Graph specialize_growing(const Graph& plain, const Graph& shortest, std::vector<InputFacts> inputs,
                         const Options& options, GrowingAxes& reshapes);

// A state that each run lengthens by a concatenation.
struct Cache {
  size_t input = 0, output = 0;  // positions among the graph's
  int axis = 0;
  // Set by append_in_place(): a further input that holds the cache at the stride of its full
  // length.
  TensorId store = kAbsent;
};

// Rewrites the caches that it can, so that a run writes only the new rows and reads the rest where
// they lie. The input and output of such a cache become rulers: bytes without a meaning, as many as
// the cache is long.
void append_in_place(Graph& graph, std::span<Cache> caches, const GrowingAxes& reshapes,
                     const Options& options);

}  // namespace skiff
