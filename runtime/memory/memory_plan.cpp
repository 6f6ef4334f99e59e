#include "runtime/memory/memory_plan.h"

#include <algorithm>

#include "runtime/memory/parts.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

// For each tensor, the first one in its chain of views.
std::vector<TensorId> view_roots(const Graph& graph) {
  std::vector<TensorId> roots(graph.tensors.size());
  for (size_t id = 0; id < roots.size(); ++id) roots[id] = static_cast<TensorId>(id);
  for (const Node& node : graph.nodes) {
    if (op_def(node.op).view && !graph[node.input(0)].has_value()) {
      roots[node.output()] = roots[node.input(0)];
    }
  }
  return roots;
}

class Planner {
 public:
  Planner(const Graph& graph, bool reuse)
      : graph_(graph),
        reuse_(reuse),
        end_(static_cast<int>(graph.nodes.size())),
        roots_(view_roots(graph)),
        last_read_(graph.tensors.size(), -1) {
    plan_.tensors.resize(graph.tensors.size());
    plan_.needs_no_step.resize(graph.nodes.size());
    for (int index = 0; index < end_; ++index) {
      const Node& node = graph.nodes[index];
      const OpDef& def = op_def(node.op);
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        if (node.inputs[input] == kAbsent || contains(def.metadata_only, input)) continue;
        last_read_[roots_[node.inputs[input]]] = index;
      }
    }
    for (const TensorId id : graph.outputs) last_read_[roots_[id]] = end_;
    for (const TensorId id : graph.inputs) {
      last_read_[id] = end_;
      if (!graph[id].has_value()) plan_.tensors[id].block = new_block(graph[id].bytes(), 0, end_);
    }
  }

  void place(int index, const NodeNeeds& needs) {
    const Node& node = graph_.nodes[index];
    for (const TensorId id : node.outputs) {
      if (id == kAbsent) continue;
      const int last = std::max(index, last_read_[id]);
      TensorId host = roots_[id];
      if (host == id && id == node.output()) host = overwritable_input(index, needs.in_place);
      if (host == id || host == kAbsent) {
        plan_.tensors[id].block = new_block(graph_[id].bytes(), index, last);
        // Overwriting a slice would cost the copy that it can otherwise do without.
        is_read_only_.back() = contiguous_slice_offset(graph_, node).has_value();
        continue;
      }
      plan_.tensors[id] = plan_.tensors[host];
      if (host != roots_[id]) last_writes_[plan_.tensors[id].block] = index;
      Block& block = plan_.blocks[plan_.tensors[id].block];
      block.last = std::max(block.last, last);
      block.size = std::max(block.size, graph_[id].bytes());
    }
    const size_t scratch = needs.scratch_bytes;
    plan_.scratch.push_back(scratch != 0 || needs.may_grow ? new_block(scratch, index, index)
                                                           : kNoBlock);
  }

  MemoryPlan finish() {
    // Branches share blocks by rules of their own, which take a block to have one writer.
    const bool has_branches = std::any_of(graph_.nodes.begin(), graph_.nodes.end(),
                                          [](const Node& node) { return node.op == "Merge"; });
    if (reuse_ && !has_branches) place_parts_in_wholes(graph_, std::move(last_writes_), plan_);
    return std::move(plan_);
  }

 private:
  int new_block(size_t size, int first, int last) {
    plan_.blocks.push_back({size, first, reuse_ ? last : end_});
    last_writes_.push_back(first);
    is_read_only_.push_back(false);
    return static_cast<int>(plan_.blocks.size()) - 1;
  }

  TensorId overwritable_input(int index, InputSet allowed) const {
    const Node& node = graph_.nodes[index];
    const Tensor& output = graph_[node.output()];
    for (size_t input = 0; input < node.inputs.size() && node.begins_stage == 0; ++input) {
      const TensorId id = node.inputs[input];
      if (id == kAbsent || !contains(allowed, input)) continue;
      const int block = plan_.tensors[id].block;
      if (block == kNoBlock || is_read_only_[block] || plan_.blocks[block].last != index) continue;
      const auto reads = std::count_if(node.inputs.begin(), node.inputs.end(), [&](TensorId other) {
        return other != kAbsent && plan_.tensors[other].block == block;
      });
      const Tensor& given = graph_[id];
      if (reads == 1 && plan_.blocks[block].size == output.bytes() &&
          element_size(given.type) == element_size(output.type) &&
          graph_.symbols->elements(given.shape) == graph_.symbols->elements(output.shape)) {
        return id;
      }
    }
    return kAbsent;
  }

  const Graph& graph_;
  bool reuse_;
  int end_;
  std::vector<TensorId> roots_;
  std::vector<int> last_read_;    // by root
  std::vector<int> last_writes_;  // by block
  std::vector<bool> is_read_only_;
  MemoryPlan plan_;
};

}  // namespace

void drop_unread_outputs(Graph& graph) {
  std::vector<bool> is_read(graph.tensors.size());
  for (const TensorId id : graph.outputs) is_read[id] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Arity arity = op_def(node->op).outputs;
    for (size_t index = arity.required; arity.most != kAnyNumber && index < node->outputs.size();
         ++index) {
      TensorId& id = node->outputs[index];
      if (id != kAbsent && !is_read[id]) id = kAbsent;
    }
    for (const TensorId id : node->inputs) {
      if (id != kAbsent) is_read[id] = true;
    }
  }
}

void isolate_outputs(Graph& graph) {
  const std::vector<TensorId> roots = view_roots(graph);
  std::vector<bool> taken(roots.size());
  for (const TensorId id : graph.inputs) taken[id] = true;
  for (TensorId& id : graph.outputs) {
    if (!taken[roots[id]] && !graph[id].has_value()) {
      taken[roots[id]] = true;
      continue;
    }
    Tensor copy = graph[id];
    copy.value = {};
    copy.elements = {};
    const auto copy_id = static_cast<TensorId>(graph.tensors.size());
    graph.nodes.push_back({copy.name, "Copy", {id}, {copy_id}, {}, {}});
    graph.tensors.push_back(std::move(copy));
    id = copy_id;
  }
}

MemoryPlan plan_memory(const Graph& graph, std::span<const NodeNeeds> needs, bool reuse) {
  Planner planner(graph, reuse);
  for (size_t index = 0; index < needs.size(); ++index) {
    planner.place(static_cast<int>(index), needs[index]);
  }
  return planner.finish();
}

}  // namespace skiff
