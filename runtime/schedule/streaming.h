// Cuts the list of nodes into chains that run by rows, so that the tensors within a chain never
// exist whole. One search serves two ends: the fastest cut, and the fastest within a memory limit.
#pragma once

#include <optional>

#include "runtime/schedule/chain_member.h"

namespace skiff {

// Nodes [first, last].
struct Chain {
  size_t first, last;

  bool operator==(const Chain&) const = default;
};

struct Cut {
  std::vector<Chain> chains;
  bool tight = false;  // as in ChainMember::band_rows

  bool operator==(const Cut&) const = default;
};

class ChainFinder {
 public:
  // Nodes whose outputs are smaller than `smallest_bytes` stay as they are.
  ChainFinder(const Graph& graph, const PlanContext& context, size_t smallest_bytes);

  const std::vector<Blob>& weights() const { return held_; }

  Cut fastest() const;
  // `unchained` is the graph's own memory plan. Sizes are estimates, and leave out fragmentation.
  std::optional<Cut> fastest_within(const MemoryPlan& unchained, size_t bytes, bool tight) const;
  size_t least_bytes(const MemoryPlan& unchained) const;

  // The graph with each node that could run within a chain moved down to the end of that chain.
  Graph with_chains_gathered() const;
  // The graph with a Stream node for each chain.
  Graph chained(const Cut& cut) const;
  // Only its nodes.
  std::vector<Node> chained_nodes(const Cut& cut) const;

 private:
  // A chain that ends at some node. Its cost is in multiply-adds, against no chain.
  struct Option {
    size_t first;
    double cost;
    size_t bytes;  // of its scratch
  };

  std::vector<Option> options_ending_at(size_t last, bool tight) const;
  // The same and the lone node, with all the bytes that are live meanwhile.
  std::vector<std::vector<Option>> all_options(const MemoryPlan* unchained, bool tight) const;
  static std::optional<Cut> cheapest(const std::vector<std::vector<Option>>& options, size_t bytes,
                                     bool tight);
  Node chain_node(const Chain& chain, bool tight) const;

  const Graph& graph_;
  const ThreadPool& pool_;
  Policy policy_;
  std::vector<Blob> held_;
  std::vector<std::unique_ptr<ChainMember>> members_;  // by node; null where it does not stream
  std::vector<size_t> last_reader_;                    // by tensor
};

}  // namespace skiff
