// Lets a run update a state where it lies, above all a key-value cache that it lengthens.
#pragma once

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

// A cache without a declared length starts with room for this many, and doubles when that is used.
inline constexpr int64_t kLeastCacheRoom = 256;

// A key-value cache is [batch, heads, length, depth].
inline constexpr int kCacheRank = 4, kCacheLengthAxis = 2;

struct Cache {
  size_t input = 0, output = 0;  // positions among the graph's
  int axis = 0;
  bool grows = true;        // in this plan; otherwise it has no room beyond its length
  bool is_kept = false;     // the run only reads it, as it does the cache of cross-attention
  bool fills_once = false;  // once it is not empty, it is expected to be kept
  // The room that it has: its declared length, or else a symbol for the present one.
  Extent room = 0;
  bool is_bounded = false;

  // Set by append_in_place(): a further input that holds the cache at the stride of its room, the
  // number of rows that a run writes, and the length after it. The cache's own input and output
  // then have no elements to speak of.
  TensorId store = kAbsent;
  Extent fresh = 0, length = 0;
  bool overwrites = false;    // rows that count already; see ops/undoable.h
  const char* obstacle = "";  // why it has no store
};

// Runs the passes of optimize(), if the options ask for them, and gives a store to each cache that
// can have one. A run then writes only the new rows. Readers get a CacheRead, which attention looks
// through. A store that only attention reads has the type Options::cache_type.
void optimize_with_caches(Graph& graph, std::span<Cache> caches, const Options& options);

// The steps of that. Other passes may clear the way for a second attempt at the first.
void append_in_place(Graph& graph, std::span<Cache> caches, const Options& options);
// Spares the copy of a CacheRead for a matrix product, and wherever the rows are in one piece.
void read_in_place(Graph& graph, const Options& options);
void narrow_stores(Graph& graph, std::span<const Cache> caches, DType type);

}  // namespace skiff
