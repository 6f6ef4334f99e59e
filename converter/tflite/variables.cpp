#include "converter/tflite/variables.h"

#include <set>

namespace skiff::tflite {
namespace {

bool is_entry(const Scope& scope) {
  const Scope* root = &scope;
  while (root->outer() != nullptr) root = root->outer();
  return &root->builder() == &scope.builder();
}

std::set<int32_t> initializing_subgraphs(File& file) {
  std::set<int32_t> found;
  for (const fb::SubGraph* subgraph : *file.model().subgraphs()) {
    file.spend(1 + size_of(subgraph->operators()), sizeof(int64_t));
    for (flatbuffers::uoffset_t i = 0; i < size_of(subgraph->operators()); ++i) {
      const fb::Operator& op = *subgraph->operators()->Get(i);
      if (const auto* options = op.options_as_CallOnceOptions())
        found.insert(options->init_subgraph_index());
    }
  }
  return found;
}

// A variable holds the integers of a quantized tensor.
TensorId as_raw(GraphBuilder& graph, TensorId value) {
  return graph[value].quantization ? graph.cast(value, graph[value].type) : value;
}

TensorId zeros_like(Scope& scope, const fb::Tensor& model) {
  GraphBuilder& graph = scope.builder();
  const Quantization quantization = quantization_of(scope.file(), model);
  const DType type = element_type(model.type());
  const double zero = quantization && is_integer(type) ? quantization.zero_points[0] : 0;
  return graph.op("Expand", {graph.scalar(zero, type), graph.integers(shape_of(model.shape()))});
}

}  // namespace

VariableKey variable_key(std::string_view container, std::string_view name) {
  return static_cast<VariableKey>(Key{}.with(container, container.size(), name).low >> 1);
}

VariableKey variable_key(const Scope& scope, const fb::Tensor& stored) {
  const ptrdiff_t place =
      reinterpret_cast<const char*>(&stored) - reinterpret_cast<const char*>(&scope.file().model());
  return static_cast<VariableKey>(Key{}.with(static_cast<int64_t>(place)).low >> 1);
}

void initialize_variables(Scope& entry) {
  Variables& variables = entry.variables();
  if (!is_entry(entry) || variables.initial || variables.is_initializing) return;
  auto uses = std::exchange(variables.uses, {});
  variables.is_initializing = true;
  for (const int32_t index : initializing_subgraphs(entry.file()))
    inline_subgraph(entry, index, {});
  variables.is_initializing = false;
  variables.initial = std::exchange(variables.uses, std::move(uses));
}

TensorId read_variable(Scope& scope, VariableKey key, const fb::Tensor& model, TensorId otherwise) {
  initialize_variables(scope);
  Variables& variables = scope.variables();
  Variables::Use& use = variables.uses[key];
  if (use.value != kAbsent) return use.value;
  use.model = &model;
  GraphBuilder& graph = scope.builder();
  if (!is_entry(scope)) return use.value = use.first = graph.tensor();
  if (variables.initial && variables.initial->contains(key))
    otherwise = variables.initial->at(key).value;
  if (otherwise == kAbsent) otherwise = zeros_like(scope, model);
  if (variables.is_initializing) return use.value = otherwise;
  return use.value = use.first = graph.op("PersistentInput", {otherwise}, {{"share_key", key}});
}

void assign_variable(Scope& scope, VariableKey key, const fb::Tensor& model, TensorId value) {
  initialize_variables(scope);
  Variables::Use& use = scope.variables().uses[key];
  use.value = as_raw(scope.builder(), value);
  use.model = &model;
}

void store_variables(Scope& entry) {
  for (const auto& [key, use] : entry.variables().uses) {
    if (use.value == use.first) continue;
    entry.builder().begin_node(view_of(use.model->name()));
    entry.builder().op_n("PersistentOutputStorage", {use.value}, 0, {{"share_key", key}});
  }
}

}  // namespace skiff::tflite
