// Which mask each node of a specialized graph runs under. It follows from the graph alone, so the
// passes need not know of masks.
#pragma once

#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/memory/memory_plan.h"
#include "runtime/ops/registry.h"

namespace skiff {

// Mask 0 is the root, which is always on.
struct Masks {
  struct Mask {
    int parent = 0;
    int depth = 0;
    int test = -1;  // the node that sets it
  };
  std::vector<Mask> tree = {{}};
  std::vector<int> of_tensor;  // a predicate's is the one that it sets
  std::vector<int> of_node;

  explicit Masks(const Graph& graph);
  bool any() const { return tree.size() > 1; }
  // Whether `mask` is `outer` or lies under it.
  bool is_within(int mask, int outer) const;
};

inline bool sets_masks(const Node& node) { return has_trait(node, kSetsMasks); }

// Reorders the nodes so that each branch is one stretch, which a run skips in one jump.
void gather_branches(Graph& graph);

// Lets branches that exclude each other use the same bytes, and write their results straight to
// the output of their merge. The offsets must then be assigned anew.
void share_between_branches(const Graph& graph, const Masks& masks, MemoryPlan& memory);

}  // namespace skiff
