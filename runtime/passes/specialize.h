// From the plain graph of a model to one in which every tensor has a type and a shape.
#pragma once

#include <span>

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

struct InputFacts {
  Shape shape;
  const void* data = nullptr;  // read only where a shape depends on it
  uint32_t open_axes = 0;      // a bit for each that becomes a symbol
  bool was_read = false;       // set where a shape depends on the data
};

// What becomes of an If whose condition follows from short inputs, such as a flag. Branches that
// give different shapes, as a merged decoder's do, are faster with a plan each.
enum class Branches {
  masked,
  masked_if_alike,  // specialize() adds those that are not to Example::apart
  planned_apart,
};

// Thrown within specialize(), which then starts again.
struct BranchesDiffer : std::exception {
  explicit BranchesDiffer(Key of) : key(of) {}
  Key key;
};

// Each may double the plans.
inline constexpr size_t kMostBranchesApart = 2;

// What a graph is specialized for.
struct Example {
  std::vector<InputFacts> inputs;
  bool open_values = false;  // those that decide shapes become symbols
  Branches branches = Branches::masked;
  std::vector<Key> apart = {};
  // A body is compiled before its inputs have data, so a step then measures them.
  bool is_body = false;
  const KnownCounts* counts = nullptr;
};

// The first half of specialize(): a copy with these inputs, whose nodes a Rewriter can take.
Graph ready_to_specialize(const Graph& plain, const Example& example, const Options& options);

// Lowers, infers every shape, and folds constants and arithmetic on shapes.
//
// A count that no run has given is guessed. Where a node fails after such a count, the graph ends
// there and Symbols::failure says why: running it finds the real counts for another attempt.
Graph specialize(const Graph& plain, Example& example, const Options& options);

}  // namespace skiff
