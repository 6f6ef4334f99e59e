#include "runtime/format/reader.h"

#include <algorithm>

#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/format/container.h"
#include "runtime/format/control_tables.h"
#include "runtime/format/state_metadata.h"
#include "runtime/format/stored_tensor.h"
#include "runtime/format/translation.h"

namespace skiff {
namespace {

Policy read_policy(const fb::ExecutionPolicy& stored) {
  Policy policy{static_cast<uint32_t>(stored.strategy()), stored.workspace_limit()};
  if (stored.strategy_v0() != fb::ExecutionStrategyV0::UNSET) {
    constexpr uint32_t kFlags[] = {Policy::heuristic, Policy::heuristic | Policy::reproducible,
                                   Policy::profile, Policy::profile | Policy::reproducible,
                                   Policy::profile | Policy::heuristic};
    const auto index = static_cast<uint8_t>(stored.strategy_v0());
    require(index < std::size(kFlags), "execution strategy V0 value ", index, " is unknown");
    policy.flags = kFlags[index];
  }
  require(policy.flags <= static_cast<uint32_t>(fb::ExecutionStrategy::ANY), "execution strategy ",
          policy.flags, " has unknown flags");
  require(policy.has(Policy::heuristic) || policy.has(Policy::profile),
          "an execution strategy needs HEURISTIC or PROFILE");
  return policy;
}

const fb::OpDef& op_at(const fb::SubGraphDef& stored, uint32_t index) {
  const fb::OpDef* op = stored.nodes()->Get(index)->opDef();
  require(op != nullptr, "node ", index, " has no operator");
  return *op;
}

// Indices that are out of range are left for check_and_sort() to report.
bool is_tensor(TensorId id, size_t count) { return id >= 0 && static_cast<size_t>(id) < count; }

void name_outputs_after_nodes(Container& file, Graph& graph) {
  std::vector<bool> is_output(graph.tensors.size());
  for (const TensorId id : graph.outputs) {
    if (is_tensor(id, is_output.size())) is_output[id] = true;
  }
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.outputs) {
      if (!is_tensor(id, is_output.size()) || !is_output[id] || !graph[id].name.empty()) continue;
      file.charge(node.name.size());
      graph[id].name = node.name;
    }
  }
}

// What files of 2019 leave unsaid about their inputs and outputs.
void complete_original(Graph& graph) {
  use(Component::format_2019);
  require(!graph.nodes.empty(), "subgraph ", Quoted{graph.name}, " has no nodes");
  const size_t count = graph.tensors.size();
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (!is_tensor(graph.inputs[index], count)) continue;
    Tensor& input = graph[graph.inputs[index]];
    if (input.name.empty()) input.name = text("input", index);
    if (input.type == DType::unknown) input.type = DType::f32;
    if (!input.has_shape) input.shape = {1};
    input.has_shape = true;
  }
  if (!graph.outputs.empty()) return;
  // The results are then the outputs of the nodes that nothing reads.
  std::vector<bool> is_read(count);
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.inputs) {
      if (is_tensor(id, count)) is_read[id] = true;
    }
  }
  for (const Node& node : graph.nodes) {
    const auto is_consumed = [&](TensorId id) { return !is_tensor(id, count) || is_read[id]; };
    if (std::any_of(node.outputs.begin(), node.outputs.end(), is_consumed)) continue;
    const bool only_marks = node.outputs.empty() && node.op == "NetOutput";
    const std::vector<TensorId>& results = only_marks ? node.inputs : node.outputs;
    graph.outputs.insert(graph.outputs.end(), results.begin(), results.end());
  }
}

class Reader {
 public:
  Reader(Blob file, const Limits& limits)
      : file_(std::move(file), limits), used_(length_of(file_.root().subgraphs())) {}

  Module read() {
    const fb::GraphDef& root = file_.root();
    Module module;
    module.name = file_.string(root.name());
    if (root.policy() != nullptr) module.policy = read_policy(*root.policy());
    if (root.mempoolCfg() != nullptr) {
      module.memory_budget = root.mempoolCfg()->size();
      if (file_.has_segments())
        module.memory_budget |= uint64_t{root.mempoolCfg()->sizeHigh()} << 32;
      module.shift_factor = root.mempoolCfg()->shiftFactor();
    }
    for (uint32_t index = 0; index < length_of(root.metadata()); ++index) {
      const fb::MetadataEntry& entry = *root.metadata()->Get(index);
      module.metadata[file_.string(entry.key())] = file_.string(entry.value());
    }
    read_state_metadata(module);
    read_declarations(root.declarations(), module.declared);
    for (uint32_t index = 0; index < used_.size(); ++index) {
      if (subgraph(index).isBody()) continue;
      Graph& entry = module.entries.emplace_back(read_graph(subgraph(index), 0));
      if (entry.name.empty() && module.entries.size() > 1) entry.name = text("subgraph", index);
      if (const fb::DeclarationsDef* own = subgraph(index).declarations())
        read_declarations(own, module.declared_for[entry.name]);
    }
    require(!module.entries.empty(), "the file has no subgraph to run, or is not a .ms model");
    return module;
  }

 private:
  const fb::SubGraphDef& subgraph(uint32_t index) const {
    return *file_.root().subgraphs()->Get(index);
  }

  void read_declarations(const fb::DeclarationsDef* stored, Declarations& declared) {
    if (stored == nullptr || !file_.has_segments()) return;
    for (uint32_t index = 0; index < length_of(stored->ties()); ++index) {
      const fb::TieDef& tie = *stored->ties()->Get(index);
      declared.ties[file_.string(tie.output())] = file_.string(tie.input());
    }
    for (uint32_t index = 0; index < length_of(stored->largestShapes()); ++index) {
      const fb::LargestShapeDef& bound = *stored->largestShapes()->Get(index);
      declared.largest_shapes[file_.string(bound.input())] = file_.shape(bound.dims());
    }
    for (uint32_t index = 0; index < length_of(stored->largestExtents()); ++index) {
      const fb::LargestExtentDef& bound = *stored->largestExtents()->Get(index);
      add_largest_extent(declared, file_.string(bound.tensor()), bound.extent());
    }
  }

  Graph read_graph(const fb::SubGraphDef& stored, int depth) {
    Graph graph;
    graph.name = file_.string(stored.name());
    graph.recorded_arena_bytes = stored.mempoolSize();
    graph.inputs = file_.list<TensorId>(stored.inputIndex());
    graph.outputs = file_.list<TensorId>(stored.outputIndex());
    const uint32_t count = length_of(stored.nodes());
    file_.count_nodes(count);
    file_.count_tensors(int64_t{length_of(stored.allTensors())} + 1);
    graph.nodes.reserve(count);
    for (uint32_t index = 0; index < count; ++index) {
      graph.nodes.push_back(read_node(op_at(stored, index), depth));
    }
    read_tensors(stored, graph);
    if (file_.is_original()) complete_original(graph);
    if (depth == 0) name_outputs_after_nodes(file_, graph);
    translate_original_ops(file_, stored, graph);
    return graph;
  }

  void read_tensors(const fb::SubGraphDef& stored, Graph& graph) {
    std::vector<bool> is_written(length_of(stored.allTensors()));
    const auto mark = [&](const std::vector<TensorId>& ids) {
      for (const TensorId id : ids) {
        if (is_tensor(id, is_written.size())) is_written[id] = true;
      }
    };
    mark(graph.inputs);
    for (const Node& node : graph.nodes) mark(node.outputs);
    for (uint32_t id = 0; id < is_written.size(); ++id) {
      try {
        graph.tensors.push_back(read_tensor(file_, *stored.allTensors()->Get(id), is_written[id]));
      } catch (Error& error) {
        error.locate(text("tensor ", id));
        throw;
      }
    }
  }

  Node read_node(const fb::OpDef& stored, int depth) {
    Node node;
    node.name = file_.string(stored.name());
    node.inputs = file_.list<TensorId>(stored.inputIndex());
    node.outputs = file_.list<TensorId>(stored.outputIndex());
    const fb::OpT tag = stored.attr_type();
    require(tag != fb::OpT::NONE, "node ", Quoted{node.name}, " has no operator");
    require_supported(tag <= fb::OpT::MAX, "node ", Quoted{node.name}, " has operator tag ",
                      static_cast<int>(tag), ", unknown to this version of Skiff");
    const fb::Generic* generic = stored.attr_as_Generic();
    if (generic == nullptr) use(Component::format_2019);
    const std::string op = generic != nullptr ? file_.string(generic->op()) : fb::EnumNameOpT(tag);
    try {
      node.op = op;
    } catch (Error& error) {
      error.locate(describe(node.name, op));
      throw;
    }
    at_node(node, [&] {
      if (stored.policy() != nullptr) node.policy = read_policy(*stored.policy());
      if (is_original_op(tag)) return;
      require(stored.attr() != nullptr, "its table is missing");
      if (generic != nullptr) return read_attributes(*generic, node.attributes, depth);
      node.attributes = control_attributes(stored);
    });
    return node;
  }

  void read_attributes(const fb::Generic& stored, Attributes& attributes, int depth) {
    constexpr uint32_t kMostAttributes = 256;  // each is inserted into a sorted list
    const uint32_t count = length_of(stored.attributes());
    require(count <= kMostAttributes, "it has ", count, " attributes");
    for (uint32_t index = 0; index < count; ++index) {
      Attribute attribute = read_attribute(*stored.attributes()->Get(index), depth);
      require(!attributes.has(attribute.name), "it has attribute ", Quoted{attribute.name},
              " twice");
      attributes.set(std::move(attribute));
    }
  }

  Attribute read_attribute(const fb::AttributeDef& stored, int depth) {
    const std::string name = file_.string(stored.name());
    switch (stored.kind()) {
      case fb::AttributeKind::INTEGERS: return {name, file_.list<int64_t>(stored.integers())};
      case fb::AttributeKind::REALS: return {name, file_.list<double>(stored.reals())};
      case fb::AttributeKind::WORD: return {name, file_.string(stored.word())};
      case fb::AttributeKind::GRAPH: return {name, read_body(stored.graph(), depth + 1)};
    }
    fail(Status::unsupported, "attribute ", Quoted{name}, " is of an unknown kind");
  }

  // Since a body is used once, the bodies form a tree that is no larger than the file.
  std::shared_ptr<const Graph> read_body(uint32_t index, int depth) {
    require(index < used_.size(), "subgraph index ", index, " is out of range: the file has ",
            used_.size());
    require(subgraph(index).isBody(), "subgraph ", index, " is an entry, not a body");
    require(!used_[index], "subgraph ", index, " is used as a body twice");
    used_[index] = true;
    if (depth > file_.limits().nesting_depth) {
      fail_at_limit("max_nesting_depth", "graphs nest deeper than the limit of ",
                    file_.limits().nesting_depth);
    }
    return std::make_shared<Graph>(read_graph(subgraph(index), depth));
  }

  Container file_;
  std::vector<bool> used_;  // by subgraph
};

}  // namespace

Module read_module(Blob file, const Limits& limits) {
  return Reader(std::move(file), limits).read();
}

}  // namespace skiff
