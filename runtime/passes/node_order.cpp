// The best order is NP-hard to find. Two heuristics each propose one, in near-linear time, and the
// given order stays unless one of them has a lower peak.
#include "runtime/passes/node_order.h"

#include <algorithm>
#include <numeric>

#include "runtime/ops/effects.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

using Order = std::vector<int>;

// Bytes that one node writes, and that it and the readers of its views use.
struct Value {
  int64_t bytes = 0;
  int readers = 0;         // a graph output has one that never comes
  int64_t reader_sum = 0;  // of their positions, which names the last one left
};

struct Task {
  std::vector<int> before, after;  // nodes
  std::vector<TensorId> reads;     // values, each once
  int64_t written = 0;
  TensorId overwrites = kAbsent;  // if it is that value's last reader
};

template <class T>
void keep_distinct(std::vector<T>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : tasks_(graph.nodes.size()), values_(graph.tensors.size()) {
    std::vector<int> producers(values_.size(), -1);
    std::vector<TensorId> roots(values_.size(), kAbsent);
    int last_effect = -1;
    std::map<int, int> begins;  // by stage
    for (int index = 0; index < count(); ++index) {
      const Node& node = graph.nodes[index];
      const OpDef& def = op_def(node.op);
      Task& task = tasks_[index];
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        const TensorId id = node.inputs[input];
        if (id == kAbsent || producers[id] < 0) continue;
        task.before.push_back(producers[id]);
        if (roots[id] == kAbsent || contains(def.metadata_only, input)) continue;
        task.reads.push_back(roots[id]);
        if (contains(def.in_place, input) && graph[id].bytes() == graph[node.output()].bytes()) {
          task.overwrites = roots[id];
        }
      }
      // No tensor leads from the step that computes a symbol to all that depend on it.
      if (const int stage = stage_of(graph, node); stage > 0) task.before.push_back(begins[stage]);
      if (node.begins_stage != 0) begins[node.begins_stage] = index;
      if (has_effect(node) || node.begins_stage != 0) {
        if (last_effect >= 0) task.before.push_back(last_effect);
        last_effect = index;
      }
      for (const TensorId id : node.outputs) {
        if (id == kAbsent) continue;
        producers[id] = index;
        roots[id] = def.view ? roots[node.input(0)] : id;
        if (!def.view) task.written += values_[id].bytes = static_cast<int64_t>(graph[id].bytes());
      }
      link(index);
    }
    for (const TensorId id : graph.outputs) {
      if (roots[id] == kAbsent) continue;
      ++values_[roots[id]].readers;
      values_[roots[id]].reader_sum += count();
    }
  }

  int64_t peak(const Order& order) const {
    std::vector<Value> values = values_;
    int64_t live = 0;
    int64_t highest = 0;
    for (const int index : order) {
      const Task& task = tasks_[index];
      const bool in_place = task.overwrites != kAbsent && values[task.overwrites].readers == 1;
      highest = std::max(highest, live + (in_place ? 0 : task.written));
      live += task.written;
      for (const TensorId id : task.reads) live -= --values[id].readers == 0 ? values[id].bytes : 0;
    }
    return highest;
  }

  // Finishes each operand before it starts the next, beginning with the one that needs the most
  // beyond what it leaves behind: Sethi and Ullman's rule, which suits trees.
  Order depth_first() {
    std::vector<int64_t> needs(tasks_.size());
    for (int index = 0; index < count(); ++index) {
      Task& task = tasks_[index];
      const auto rank = [&](int node) {
        return std::pair(tasks_[node].written - needs[node], node);
      };
      std::sort(task.before.begin(), task.before.end(),
                [&](int a, int b) { return rank(a) < rank(b); });
      int64_t held = 0;
      for (const int node : task.before) {
        needs[index] = std::max(needs[index], held + needs[node]);
        held += tasks_[node].written;
      }
      needs[index] = std::max(needs[index], held + task.written);
    }
    Order order;
    std::vector<size_t> visits(tasks_.size());
    std::vector<bool> done(tasks_.size());
    for (int root = 0; root < count(); ++root) {
      if (!tasks_[root].after.empty()) continue;
      for (Order path{root}; !path.empty();) {
        const int node = path.back();
        if (visits[node] < tasks_[node].before.size()) {
          const int next = tasks_[node].before[visits[node]++];
          if (!done[next]) path.push_back(next);
          continue;
        }
        done[node] = true;
        order.push_back(node);
        path.pop_back();
      }
    }
    return order;
  }

  // Follows `base`, but runs a node as soon as it is ready if it frees as much as it writes.
  Order freeing_first(const Order& base) const {
    std::vector<Value> values = values_;
    std::vector<int64_t> growth;
    std::vector<size_t> waiting;
    for (const Task& task : tasks_) {
      growth.push_back(task.written);
      for (const TensorId id : task.reads)
        growth.back() -= values[id].readers == 1 ? values[id].bytes : 0;
      waiting.push_back(task.before.size());
    }
    Order order;
    std::vector<bool> done(tasks_.size());
    for (const int next : base) {
      for (Order urgent{next}; !urgent.empty();) {
        const int node = urgent.back();
        urgent.pop_back();
        if (done[node]) continue;
        done[node] = true;
        order.push_back(node);
        const auto consider = [&](int64_t other) {
          if (waiting[other] == 0 && growth[other] <= 0) urgent.push_back(static_cast<int>(other));
        };
        for (const TensorId id : tasks_[node].reads) {
          Value& value = values[id];
          value.reader_sum -= node;
          if (--value.readers != 1 || value.reader_sum >= count()) continue;
          growth[value.reader_sum] -= value.bytes;
          consider(value.reader_sum);
        }
        for (const int reader : tasks_[node].after) {
          --waiting[reader];
          consider(reader);
        }
      }
    }
    return order;
  }

 private:
  int count() const { return static_cast<int>(tasks_.size()); }

  void link(int index) {
    Task& task = tasks_[index];
    keep_distinct(task.before);
    keep_distinct(task.reads);
    for (const int node : task.before) tasks_[node].after.push_back(index);
    for (const TensorId id : task.reads) {
      ++values_[id].readers;
      values_[id].reader_sum += index;
    }
  }

  std::vector<Task> tasks_;
  std::vector<Value> values_;  // by TensorId
};

}  // namespace

void order_for_low_peak(Graph& graph) {
  Scheduler scheduler(graph);
  Order given(graph.nodes.size());
  std::iota(given.begin(), given.end(), 0);
  const Order deep = scheduler.depth_first();
  // The estimate leaves out scratch, so a small gain is not worth the model's own order.
  int64_t lowest = scheduler.peak(given);
  lowest -= lowest / 50;
  Order best;
  for (const Order& order : {deep, scheduler.freeing_first(given), scheduler.freeing_first(deep)}) {
    const int64_t peak = scheduler.peak(order);
    if (peak >= lowest) continue;
    lowest = peak;
    best = order;
  }
  if (best.empty()) return;
  std::vector<Node> nodes;
  nodes.reserve(best.size());
  for (const int index : best) nodes.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(nodes);
}

}  // namespace skiff
