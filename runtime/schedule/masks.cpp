#include "runtime/schedule/masks.h"
#include "runtime/ops/extents.h"

#include <algorithm>
#include <queue>

#include "kernels/selection.h"

namespace skiff {
namespace {

// A topological order that finishes what is ready under one mask before it enters the next, and
// otherwise keeps the given order.
class BranchOrder {
 public:
  BranchOrder(const Graph& graph, const Masks& masks)
      : masks_(masks),
        waiting_(graph.nodes.size()),
        readers_(graph.nodes.size()),
        queues_(masks.tree.size()) {
    std::vector<int> producers(graph.tensors.size(), -1);
    std::vector<int> begins(graph.symbols->stages().size() + 1, -1);
    for (int index = 0; index < static_cast<int>(graph.nodes.size()); ++index) {
      const auto wait_for = [&](int earlier) {
        if (earlier < 0) return;
        ++waiting_[index];
        readers_[earlier].push_back(index);
      };
      for (const TensorId id : graph.nodes[index].inputs)
        wait_for(id != kAbsent ? producers[id] : -1);
      // Stages begin in order, and before the steps that belong to them.
      const int begun = graph.nodes[index].begins_stage;
      const int stage = begun != 0 ? begun - 1 : stage_of(graph, graph.nodes[index]);
      if (stage > 0) wait_for(begins[stage]);
      if (begun != 0) begins[begun] = index;
      for (const TensorId id : graph.nodes[index].outputs) {
        if (id != kAbsent) producers[id] = index;
      }
      if (waiting_[index] == 0) make_ready(index);
    }
  }

  std::vector<int> order() {
    std::vector<int> result;
    for (int mask = 0; mask != 0 || !queues_[0].nodes.empty() || !queues_[0].children.empty();) {
      Queue& queue = queues_[mask];
      if (!queue.nodes.empty()) {
        result.push_back(take(queue.nodes));
        for (const int reader : readers_[result.back()]) {
          if (--waiting_[reader] == 0) make_ready(reader);
        }
      } else if (!queue.children.empty()) {
        mask = take(queue.children);
      } else {
        queue.announced = false;
        mask = masks_.tree[mask].parent;
      }
    }
    return result;
  }

 private:
  using Lowest = std::priority_queue<int, std::vector<int>, std::greater<>>;
  struct Queue {
    Lowest nodes;
    Lowest children;
    bool announced = false;  // among its parent's children, or being worked on
  };

  static int take(Lowest& queue) {
    const int lowest = queue.top();
    queue.pop();
    return lowest;
  }

  void make_ready(int node) {
    int mask = masks_.of_node[node];
    queues_[mask].nodes.push(node);
    for (; mask != 0 && !queues_[mask].announced; mask = masks_.tree[mask].parent) {
      queues_[mask].announced = true;
      queues_[masks_.tree[mask].parent].children.push(mask);
    }
  }

  const Masks& masks_;
  std::vector<int> waiting_;
  std::vector<std::vector<int>> readers_;
  std::vector<Queue> queues_;
};

}  // namespace

Masks::Masks(const Graph& graph) : of_tensor(graph.tensors.size()) {
  if (!has(Component::masks)) {
    of_node.resize(graph.nodes.size());
    return;
  }
  of_node.reserve(graph.nodes.size());
  std::vector<int> of_stage(graph.symbols->stages().size() + 1);
  for (const Node& node : graph.nodes) {
    // A node that looks at predicates runs whether they are on or off.
    size_t inspected = node.op == "CondExecPredLogical" ? node.inputs.size() : 0;
    size_t values_end = 0;
    if (node.op == "Merge") {
      inspected = static_cast<size_t>(node.attributes.integer("branches"));
      values_end = inspected * (node.outputs.size() + 1);
    }
    int mask = 0;
    for (size_t index = node.op == "Masked" ? 1 : 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] == kAbsent || (index >= inspected && index < values_end)) continue;
      int other = of_tensor[node.inputs[index]];
      if (index < inspected) other = tree[other].parent;
      if (tree[other].depth > tree[mask].depth) mask = other;
    }
    // A symbol that a branch computes has a value only while that is on.
    if (const int stage = stage_of(graph, node);
        stage > 0 && node.op != "Merge" && tree[of_stage[stage]].depth > tree[mask].depth) {
      mask = of_stage[stage];
    }
    if (node.begins_stage != 0) of_stage[node.begins_stage] = mask;
    for (const TensorId id : node.outputs) {
      if (id == kAbsent) continue;
      of_tensor[id] = sets_masks(node) ? static_cast<int>(tree.size()) : mask;
      if (sets_masks(node)) {
        tree.push_back({mask, tree[mask].depth + 1, static_cast<int>(of_node.size())});
      }
    }
    of_node.push_back(mask);
  }
}

bool Masks::is_within(int mask, int outer) const {
  while (tree[mask].depth > tree[outer].depth) mask = tree[mask].parent;
  return mask == outer;
}

void gather_branches(Graph& graph) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), sets_masks)) return;
  const Masks masks(graph);
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (const int index : BranchOrder(graph, masks).order()) {
    nodes.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace skiff
