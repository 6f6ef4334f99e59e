// Lets a state that each run lengthens, such as a key-value cache, grow where it lies.
#pragma once

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

// A cache without a declared length starts with room for this many, and doubles when that is used.
inline constexpr int64_t kLeastCacheRoom = 256;

// The one axis along which `after` is longer than `before`, or -1.
int growing_axis(const Shape& before, const Shape& after);

struct Cache {
  size_t input = 0, output = 0;  // positions among the graph's
  int axis = 0;
  // The room that it has: its declared length, or else a symbol for the present one.
  Extent room = 0;
  bool is_bounded = false;

  // Set by append_in_place(): a further input that holds the cache at the stride of its room, and
  // the length after a run. The cache's own input and output then have no elements to speak of.
  TensorId store = kAbsent;
  Extent length = 0;
  const char* obstacle = "";  // why it has no store
};

// Rewrites the caches that it can, so that a run writes only the new rows. Their readers get a
// CacheRead, which attention looks through. Other passes may clear the way for a second attempt.
void append_in_place(Graph& graph, std::span<Cache> caches, const Options& options);

// Spares the copy of a CacheRead for a matrix product, and wherever the rows are in one piece.
void read_in_place(Graph& graph, const Options& options);

}  // namespace skiff
