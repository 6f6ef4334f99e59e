#include "runtime/session/model.h"

#include "kernels/selection.h"
#include "platform/file.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/registry.h"
#include "runtime/session/operators.h"

namespace skiff {
namespace {

// A position is a cheaper key than the content, which may be hundreds of megabytes. Keys that go
// into a cache file have to come from the content, or from the digest that a file states for it.
struct ConstantNamer {
  bool by_content;
  uint64_t count = 0;
  Key model;
  uint64_t bytes = 0;
  std::vector<Constant> stored;  // those that a file holds

  void name(Graph& graph) {
    for (Tensor& tensor : graph.tensors) {
      if (!tensor.is_constant()) continue;
      if (tensor.value.is_stored() && (tensor.value.has_digest() || tensor.value.load().mapped))
        stored.push_back(tensor.value);
      bytes += tensor.bytes();
      if (!by_content) {
        tensor.value = tensor.value.named({++count, 0});
        continue;
      }
      tensor.value = tensor.value.named(tensor.value.key());
      model = model.with(tensor.value.key(), uint64_t{tensor.bytes()});
      if (!tensor.value.has_digest()) tensor.value.drop_source_pages();
    }
    for (const Node& node : graph.nodes) {
      if (by_content) model = model.with(node.op, node.inputs, node.attributes.key());
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) name(const_cast<Graph&>(*attribute.graph));
      }
    }
  }
};

}  // namespace

Model::Model(Module module, Options options, Blob file)
    : module_(std::move(module)), options_(std::move(options)), weights_(options_.limits) {
  if (file.mapped) file_ = std::move(file);
  settle_isa();
  register_operators();
  require(!module_.entries.empty(), "the model has no graph");
  ConstantNamer namer{!options_.cache_directory.empty()};
  for (Graph& graph : module_.entries) {
    check_graph(graph, options_.limits);
    for (const TensorId id : graph.inputs) {
      require(element_size(graph[id].type) != 0, "input ", describe_tensor(graph, id),
              " has no element type");
    }
    namer.name(graph);
  }
  // Passes join and transpose 4-bit weights as floats, which counts as many times their size.
  constexpr int64_t kFoldWorkPerByte = 64;
  if (Limits& limits = options_.limits; !limits.fold_work) {
    limits.fold_work =
        std::max(limits.most_fold_work(), kFoldWorkPerByte * static_cast<int64_t>(namer.bytes));
  }
  if (namer.by_content) weights_.use_cache(options_.cache_directory, namer.model);
  weights_.set_sources(std::move(namer.stored), namer.bytes);
}

void Model::check_file() const { check_mapping(file_); }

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
