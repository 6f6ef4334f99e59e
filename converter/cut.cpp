#include "converter/cut.h"

#include <algorithm>
#include <set>

#include "converter/liveness.h"
#include "converter/tensor_metadata.h"
#include "runtime/graph/structure.h"

namespace skiff {
namespace {

// The node and those in its bodies.
void for_each_nested(const Node& node, const auto& visit) {
  for (std::vector<const Node*> waiting{&node}; !waiting.empty();) {
    const Node& next = *waiting.back();
    waiting.pop_back();
    visit(next);
    for (const Attribute& attribute : next.attributes) {
      if (!attribute.graph) continue;
      for (const Node& inner : attribute.graph->nodes) waiting.push_back(&inner);
    }
  }
}

using Names = std::set<std::string_view>;

// Those of the tensors in the node's bodies.
Names names_within(const Node& node) {
  Names names;
  for_each_nested(node, [&](const Node& each) {
    for (const Attribute& attribute : each.attributes) {
      if (!attribute.graph) continue;
      for (const Tensor& tensor : attribute.graph->tensors) names.insert(tensor.name);
    }
  });
  return names;
}

Accesses accesses_of(const Node& node) {
  Accesses accesses;
  for (const TensorId id : node.inputs) {
    if (id != kAbsent) accesses.reads.push_back({false, id});
  }
  for (const TensorId id : node.outputs) {
    if (id != kAbsent) accesses.writes.push_back({false, id});
  }
  for_each_nested(node, [&](const Node& each) {
    if (!each.attributes.has("share_key")) return;
    (each.op == "PersistentInput" ? accesses.reads : accesses.writes)
        .push_back({true, each.attributes.integer("share_key")});
  });
  return accesses;
}

// An output goes before the tensor that it copies, which often has the same name.
TensorId find_tensor(const Module& module, Graph& graph, const std::string& name) {
  const auto alias = module.metadata.find(text("output_alias/", graph.name, "/", name));
  for (const TensorId id : graph.outputs) {
    if (graph[id].name == name) return id;
  }
  for (const TensorId id : graph.outputs) {
    if (alias != module.metadata.end() && graph[id].name == alias->second) return id;
  }
  std::vector<std::string_view> known;
  TensorId found = kAbsent;
  for (TensorId id = 0; static_cast<size_t>(id) < graph.tensors.size(); ++id) {
    if (graph[id].name.empty()) continue;
    known.push_back(graph[id].name);
    if (graph[id].name != name) continue;
    require_argument(found == kAbsent, "several tensors are named ", Quoted{name},
                     "; cut the file that this one was converted from");
    found = id;
  }
  if (found != kAbsent) return found;
  // Files of 2019 name only their nodes. Of those that one became, the last has the result.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->name.empty() || node->output() == kAbsent) continue;
    Tensor& output = graph[node->output()];
    if (output.name.empty()) known.push_back(node->name);
    if (node->name != name) continue;
    if (!output.name.empty()) fail_on_node_name(name, output.name);
    output.name = name;
    return node->output();
  }
  for (const Node& node : graph.nodes) {
    if (names_within(node).contains(name)) fail_on_inner_tensor(name);
  }
  fail_on_unknown_tensor(name, known);
}

void remove_unneeded(Graph& graph) {
  std::vector<Accesses> accesses;
  for (const Node& node : graph.nodes) accesses.push_back(accesses_of(node));
  std::vector<CutValue> wanted;
  for (const TensorId id : graph.outputs) wanted.push_back({false, id});
  const std::vector<bool> is_needed = nodes_before_cut(accesses, std::move(wanted));

  std::set<TensorId> used(graph.outputs.begin(), graph.outputs.end());
  std::vector<Node> nodes;
  for (size_t index = 0; index < is_needed.size(); ++index) {
    if (!is_needed[index]) continue;
    const Node& node = nodes.emplace_back(std::move(graph.nodes[index]));
    used.insert(node.inputs.begin(), node.inputs.end());
    used.insert(node.outputs.begin(), node.outputs.end());
  }
  graph.nodes = std::move(nodes);
  std::erase_if(graph.inputs, [&](TensorId id) { return !used.contains(id); });
  for (TensorId id = 0; static_cast<size_t>(id) < graph.tensors.size(); ++id) {
    if (!used.contains(id)) graph[id] = {};
    graph[id].recorded_offset = -1;
  }
  graph.recorded_arena_bytes = 0;
}

Names names_of(const Graph& graph, const std::vector<TensorId>& ids) {
  Names names;
  for (const TensorId id : ids) names.insert(graph[id].name);
  return names;
}

// Those of the nodes and their results, by which extents are bounded.
Names stage_names(const Graph& graph) {
  Names names;
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.outputs) {
      if (id != kAbsent) names.insert(graph[id].name);
    }
    for_each_nested(node, [&](const Node& each) { names.insert(each.name); });
    names.merge(names_within(node));
  }
  return names;
}

// The length of what two names share at their beginnings or ends, or all where one holds the other.
size_t likeness(std::string_view name, std::string_view other) {
  if (other.find(name) != std::string_view::npos) return name.size();
  const auto front = std::mismatch(name.begin(), name.end(), other.begin(), other.end());
  const auto back = std::mismatch(name.rbegin(), name.rend(), other.rbegin(), other.rend());
  return static_cast<size_t>(std::max(front.first - name.begin(), back.first - name.rbegin()));
}

}  // namespace

void cut_module(Module& module, const OutputCut& cut, const Limits& limits) {
  std::vector<std::string_view> entries;
  for (const Graph& entry : module.entries) entries.push_back(entry.name);
  Graph graph = std::move(module.entries[entry_position(entries, cut)]);
  check_and_sort(graph, limits);
  std::vector<TensorId> outputs;
  for (const std::string& name : cut.outputs) outputs.push_back(find_tensor(module, graph, name));
  graph.outputs = std::move(outputs);
  remove_unneeded(graph);
  module.entries.clear();
  module.entries.push_back(std::move(graph));
}

void forget_cut_names(Module& module) {
  const Graph& graph = module.entries[0];
  const Names inputs = names_of(graph, graph.inputs), outputs = names_of(graph, graph.outputs),
              stages = stage_names(graph);
  const auto forget = [&](Declarations& declared) {
    std::erase_if(declared.ties, [&](const auto& tie) {
      return !outputs.contains(tie.first) || !inputs.contains(tie.second);
    });
    std::erase_if(declared.largest_shapes,
                  [&](const auto& bound) { return !inputs.contains(bound.first); });
    std::erase_if(declared.largest_extents,
                  [&](const auto& bound) { return !stages.contains(bound.first); });
  };
  forget(module.declared);
  std::erase_if(module.declared_for, [&](const auto& own) { return own.first != graph.name; });
  for (auto& [entry, own] : module.declared_for) forget(own);

  std::erase_if(module.metadata, [&](const auto& entry) {
    const std::string_view key = entry.first;
    const auto lost_alias = [&](std::string_view kind, const Names& names) {
      return key.starts_with(kind) &&
             !(key.starts_with(text(kind, graph.name, "/")) && names.contains(entry.second));
    };
    const auto lost_tensor = [&](std::string_view kind, const Names& names) {
      return key.starts_with(kind) && !names.contains(key.substr(kind.size()));
    };
    return lost_alias("input_alias/", inputs) || lost_alias("output_alias/", outputs) ||
           lost_tensor(kMeanKey, inputs) || lost_tensor(kDeviationKey, inputs) ||
           lost_tensor(kLabelsKey, outputs) || lost_tensor(kValueLabelsKey, outputs);
  });
}

std::vector<bool> nodes_before_cut(std::span<const Accesses> nodes, std::vector<CutValue> wanted) {
  Writers<CutValue> writers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const CutValue value : nodes[index].writes) writers.emplace(value, index);
  }
  return needed_nodes(nodes.size(), std::move(writers), std::move(wanted),
                      [&](size_t index, std::vector<CutValue>& values) {
                        const std::vector<CutValue>& reads = nodes[index].reads;
                        values.insert(values.end(), reads.begin(), reads.end());
                      });
}

size_t entry_position(std::span<const std::string_view> entries, const OutputCut& cut) {
  require(!entries.empty(), "the model has no graph");
  std::string names;
  for (size_t index = 0; index < entries.size(); ++index) {
    if (cut.entry.empty() || entries[index] == cut.entry) return index;
    names += text(index == 0 ? "" : ", ", Quoted{entries[index]});
  }
  fail(Status::invalid_argument, "the model has no entry ", Quoted{cut.entry}, "; it has ", names);
}

void fail_on_unknown_tensor(std::string_view name, std::span<const std::string_view> known) {
  const size_t comma = name.find(',');
  if (comma != std::string_view::npos &&
      std::find(known.begin(), known.end(), name.substr(0, comma)) != known.end()) {
    fail(Status::invalid_argument, "the model has no tensor ", Quoted{name},
         "; give several names one by one, without commas");
  }
  std::vector<std::string_view> names(known.begin(), known.end());
  std::erase(names, std::string_view());
  std::stable_sort(names.begin(), names.end(), [&](std::string_view a, std::string_view b) {
    return likeness(name, a) > likeness(name, b);
  });
  constexpr size_t kMostListed = 5;
  Names listed;
  std::string list;
  for (size_t index = 0; index < names.size() && listed.size() < kMostListed; ++index) {
    if (listed.insert(names[index]).second)
      list += text(list.empty() ? "; the nearest names are " : ", ", Quoted{names[index]});
  }
  fail(Status::invalid_argument, "the model has no tensor ", Quoted{name}, list);
}

void fail_on_inner_tensor(std::string_view name) {
  fail(Status::invalid_argument, "tensor ", Quoted{name},
       " lies within a branch or a loop; cut before or behind that");
}

void fail_on_node_name(std::string_view name, std::string_view output) {
  fail(Status::invalid_argument, Quoted{name}, " is a node, not a tensor; its output is ",
       Quoted{output});
}

}  // namespace skiff
