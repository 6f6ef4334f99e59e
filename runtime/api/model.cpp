#include "runtime/api/model.h"

#include "platform/cpu.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

// A position is a cheaper key than the content, which may be hundreds of megabytes.
void name_constants(Graph& graph, uint64_t& count) {
  for (Tensor& tensor : graph.tensors) {
    if (tensor.is_constant()) tensor.value = tensor.value.named({++count, 0});
  }
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) name_constants(const_cast<Graph&>(*attribute.graph), count);
    }
  }
}

}  // namespace

Model::Model(Module module, Options options)
    : module_(std::move(module)), options_(std::move(options)) {
  active_isa();
  require(!module_.entries.empty(), "the model has no graph");
  uint64_t constants = 0;
  for (Graph& graph : module_.entries) {
    check_graph(graph, options_.limits);
    for (const TensorId id : graph.inputs) {
      require(element_size(graph[id].type) != 0, "input ", describe_tensor(graph, id),
              " has no element type");
    }
    name_constants(graph, constants);
  }
}

Policy Model::policy() const {
  return {options_.policy_flags.value_or(module_.policy.flags),
          options_.workspace_limit.value_or(module_.policy.workspace_limit)};
}

const Graph& Model::entry(std::string_view name) const {
  std::string names;
  for (const Graph& graph : module_.entries) {
    if (name.empty() || graph.name == name) return graph;
    names += text(names.empty() ? "" : ", ", Quoted{graph.name});
  }
  fail(Status::invalid_argument, "the model has no entry ", Quoted{name}, "; it has ", names);
}

}  // namespace skiff
