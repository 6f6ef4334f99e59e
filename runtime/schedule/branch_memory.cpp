// Of the stretches of nodes before a merge only one runs. So a branch's result needs no protection
// from the branches after it, nor an input that it has finished with from the rest of it.
#include <algorithm>
#include <map>
#include <set>

#include "runtime/ops/conditional.h"
#include "runtime/ops/mask_rules.h"
#include "runtime/schedule/masks.h"

namespace skiff {
namespace {

// Beyond this many stretches before a merge, inputs stay protected: the work would be quadratic.
constexpr size_t kMostStretches = 16;

// Sorts the spans and joins those that touch.
std::vector<Span> joined(std::vector<Span> spans) {
  std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.first < b.first; });
  std::vector<Span> result;
  for (const Span span : spans) {
    if (result.empty() || span.first > result.back().last + 1) result.push_back(span);
    result.back().last = std::max(result.back().last, span.last);
  }
  return result;
}

// The parts of `whole` that the joined `spans` leave out.
std::vector<Span> complement(Span whole, const std::vector<Span>& spans) {
  std::vector<Span> result;
  for (const Span span : spans) {
    if (span.first > whole.first) result.push_back({whole.first, span.first - 1});
    whole.first = span.last + 1;
  }
  if (whole.first <= whole.last) result.push_back(whole);
  return result;
}

void add_idle(Block& block, Span span) {
  if (span.first > span.last) return;
  block.idle.push_back(span);
  block.idle = joined(std::move(block.idle));
}

class BranchSharing {
 public:
  BranchSharing(const Graph& graph, const Masks& masks, MemoryPlan& memory)
      : graph_(graph), masks_(masks), memory_(memory), moved_(memory.blocks.size(), kNoBlock) {}

  void share() {
    for (int index = 0; index < static_cast<int>(graph_.nodes.size()); ++index) {
      if (graph_.nodes[index].op == "Merge") share_before(index);
    }
    for (TensorId id = 0; static_cast<size_t>(id) < memory_.tensors.size(); ++id) {
      memory_.tensors[id].block = block_of(id);
    }
  }

 private:
  struct Stretch {
    Span nodes;
    int mask;
  };

  int block_of(TensorId id) {
    int block = id == kAbsent ? kNoBlock : memory_.tensors[id].block;
    while (block != kNoBlock && moved_[block] != kNoBlock) block = moved_[block];
    return block;
  }

  // Where exactly one must be on, a run with two fails before anything reads the result.
  bool are_exclusive(const Node& merge, const std::set<int>& branches) {
    if (merge.attributes.choice<MergeMode>("mode", kMergeWords) < MergeMode::sum) return true;
    const int test = masks_.tree[*branches.begin()].test;
    const auto same_test = [&](int mask) { return masks_.tree[mask].test == test; };
    return std::all_of(branches.begin(), branches.end(), same_test) &&
           graph_.nodes[test].op == "CondExecPred" &&
           has_exclusive_outputs(graph_, graph_.nodes[test]);
  }

  // The branches that lie directly before the node, last first.
  std::vector<Stretch> stretches_before(int node, const std::set<int>& branches) const {
    std::vector<Stretch> stretches;
    std::set<int> seen;
    while (node-- > 0) {
      int mask = masks_.of_node[node];
      while (mask != 0 && !branches.contains(mask)) mask = masks_.tree[mask].parent;
      if (stretches.empty() || stretches.back().mask != mask) {
        if (mask == 0 || !seen.insert(mask).second) break;
        stretches.push_back({{node, node}, mask});
      }
      stretches.back().nodes.first = node;
    }
    return stretches;
  }

  void share_before(int at) {
    const Node& merge = graph_.nodes[at];
    const auto count = static_cast<size_t>(merge.attributes.integer("branches"));
    const size_t width = merge.outputs.size();
    std::set<int> branches;
    for (size_t index = 0; index < count; ++index) {
      branches.insert(masks_.of_tensor[merge.inputs[index]]);
    }
    if (branches.size() != count || !are_exclusive(merge, branches)) return;
    const std::vector<Stretch> stretches = stretches_before(at, branches);
    if (stretches.size() <= kMostStretches) release_inputs(stretches);

    std::map<int, int> ends;  // by mask
    for (const Stretch& stretch : stretches) ends[stretch.mask] = stretch.nodes.last;
    std::map<int, int> reads;  // by block
    for (const TensorId id : merge.inputs) ++reads[block_of(id)];
    for (size_t index = 0; index < count * width; ++index) {
      const TensorId value = merge.inputs[count + index];
      const int mask = masks_.of_tensor[merge.inputs[index / width]];
      const int block = block_of(value);
      if (block == kNoBlock || reads[block] != 1 || !ends.contains(mask)) continue;
      Block& result = memory_.blocks[block];
      if (result.last != at || !masks_.is_within(masks_.of_node[result.first], mask)) continue;
      add_idle(result, {ends[mask] + 1, at - 1});
      write_through(value, merge.outputs[index % width], at);
    }
  }

  // For blocks that are written before the branches and last read in them.
  void release_inputs(const std::vector<Stretch>& stretches) {
    std::map<int, std::map<int, int>> last_reads;  // by block, then by mask
    for (const Stretch& stretch : stretches) {
      for (int node = stretch.nodes.first; node <= stretch.nodes.last; ++node) {
        for (const auto* ids : {&graph_.nodes[node].inputs, &graph_.nodes[node].outputs}) {
          for (const TensorId id : *ids) {
            const int block = block_of(id);
            if (block != kNoBlock && memory_.blocks[block].first < stretches.back().nodes.first &&
                memory_.blocks[block].last <= stretches.front().nodes.last) {
              last_reads[block][stretch.mask] = node;
            }
          }
        }
      }
    }
    for (const auto& [block, reads] : last_reads) {
      for (const Stretch& stretch : stretches) {
        if (stretch.nodes.last >= memory_.blocks[block].last) continue;
        const auto read = reads.find(stretch.mask);
        add_idle(
            memory_.blocks[block],
            {read == reads.end() ? stretch.nodes.first : read->second + 1, stretch.nodes.last});
      }
    }
  }

  void write_through(TensorId value, TensorId output, int at) {
    const int from = block_of(value);
    const int to = block_of(output);
    Block& source = memory_.blocks[from];
    Block& target = memory_.blocks[to];
    const size_t bytes = graph_[output].bytes();
    if (graph_.nodes[at].begins_stage != 0 || graph_[value].bytes() != bytes ||
        source.size != bytes || target.size != bytes ||
        (target.first != at && !widened_.contains(to))) {
      return;
    }
    std::vector<Span> busy = busy_spans(target);
    for (const Span span : busy_spans(source)) busy.push_back(span);
    target.first = std::min(target.first, source.first);
    target.idle = complement({target.first, target.last}, joined(std::move(busy)));
    widened_.insert(to);
    source.size = 0;
    moved_[from] = to;
  }

  const Graph& graph_;
  const Masks& masks_;
  MemoryPlan& memory_;
  std::vector<int> moved_;  // for each block, the one that took its place
  std::set<int> widened_;
};

}  // namespace

void share_between_branches(const Graph& graph, const Masks& masks, MemoryPlan& memory) {
  BranchSharing(graph, masks, memory).share();
}

}  // namespace skiff
