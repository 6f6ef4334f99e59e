// The one place where buffer rules apply: which tensors share bytes, and how long those live.
#pragma once

#include <span>
#include <vector>

#include "runtime/memory/offsets.h"
#include "runtime/ops/operator.h"

namespace skiff {

// What the kernel chosen for a node asks for and allows.
struct NodeNeeds {
  size_t scratch_bytes = 0;
  InputSet in_place = 0;
  bool may_grow = false;  // the scratch, with other extents
};

inline constexpr int kNoBlock = -1;

struct Placement {
  int block = kNoBlock;  // constants and unused tensors have none
  size_t offset = 0;     // within the block
};

struct MemoryPlan {
  std::vector<Block> blocks;
  std::vector<Placement> tensors;   // by TensorId
  std::vector<int> scratch;         // each node's block
  std::vector<bool> needs_no_step;  // by node: its operands lie so that it has nothing to copy
  size_t arena_bytes = 0;
};

// Leaves out the optional outputs that nothing reads, so that they are neither computed nor stored.
void drop_unread_outputs(Graph& graph);

// Adds copies, so that no output shares its bytes with an input, a constant or another output.
void isolate_outputs(Graph& graph);

// Each input and each output has a block of exactly its size, which a caller's buffer can replace.
// Inputs live through the whole run, so that they can be used again. The blocks have no offsets
// yet.
MemoryPlan plan_memory(const Graph& graph, std::span<const NodeNeeds> needs, bool reuse);

}  // namespace skiff
