#include "converter/tflite/scope.h"

#include "converter/liveness.h"
#include "converter/tflite/custom.h"
#include "converter/tflite/handlers.h"
#include "converter/tflite/variables.h"
#include "platform/limit.h"
#include "runtime/custom/registration.h"

namespace skiff::tflite {
namespace {

// A graph's inputs or outputs, with their declared shapes.
std::vector<TensorId> import_boundary(Scope& scope, const std::vector<int32_t>& indices,
                                      bool are_inputs) {
  std::vector<TensorId> ids(indices.size(), kAbsent);
  for (size_t i = 0; i < ids.size(); ++i) {
    const fb::Tensor& stored = scope.stored(indices[i]);
    scope.file().spend(sizeof(Tensor));
    const auto place = [&] {
      return text(are_inputs ? "input " : "output ", Quoted{view_of(stored.name())});
    };
    scope.file().attempt(place, [&] {
      require_supported(!is_complex(stored), "complex tensors cannot enter or leave a graph");
      ids[i] = scope.tensor(indices[i]);
      Tensor& tensor = scope.builder()[ids[i]];
      if (tensor.has_shape) return;
      tensor.shape = declared_shape(stored);
      // Converters leave an output's shape empty where they could not infer it.
      tensor.has_shape = are_inputs || !tensor.shape.empty();
    });
  }
  return ids;
}

// Those that an output or a variable depends on. The others need not be supported.
std::vector<bool> live_operators(const Scope& scope) {
  const fb::SubGraph& source = scope.source();
  const auto for_each_tensor = [&](const flatbuffers::Vector<int32_t>* indices, const auto& visit) {
    scope.file().spend(1 + size_of(indices), sizeof(int64_t));
    for (flatbuffers::uoffset_t i = 0; i < size_of(indices); ++i) {
      const int32_t index = indices->Get(i);
      if (index != -1) visit(scope.stored(index), index);
    }
  };
  constexpr int32_t kEffect = -1;  // stands for all that an operator does beside its outputs
  constexpr uint64_t kCostOfWriter = 48;
  Writers<int32_t> writers;
  for (flatbuffers::uoffset_t position = 0; position < size_of(source.operators()); ++position) {
    const fb::Operator& op = *source.operators()->Get(position);
    const OperatorName kind =
        name_of(entry_of(scope.file().model().codes(), op.code_index(), "operator code"));
    // A subgraph may assign to a variable.
    bool has_effect =
        size_of(op.outputs()) == 0 || word_index("IF WHILE STABLEHLO_COMPOSITE", kind.name) >= 0;
    for_each_tensor(op.outputs(), [&](const fb::Tensor& tensor, int32_t index) {
      scope.file().spend(kCostOfWriter);
      writers.emplace(index, position);
      has_effect = has_effect || tensor.is_variable();
    });
    for_each_tensor(op.inputs(), [&](const fb::Tensor& tensor, int32_t) {
      has_effect = has_effect || tensor.is_variable();
    });
    if (has_effect) writers.emplace(kEffect, position);
  }
  const auto append = [&](const flatbuffers::Vector<int32_t>* indices, std::vector<int32_t>& all) {
    for_each_tensor(indices, [&](const fb::Tensor&, int32_t index) { all.push_back(index); });
  };
  std::vector<int32_t> wanted{kEffect};
  append(source.outputs(), wanted);
  return needed_nodes(size_of(source.operators()), std::move(writers), std::move(wanted),
                      [&](size_t position, std::vector<int32_t>& reads) {
                        const auto index = static_cast<flatbuffers::uoffset_t>(position);
                        append(source.operators()->Get(index)->inputs(), reads);
                      });
}

}  // namespace

Scope::Scope(File& file, GraphBuilder& builder, int64_t subgraph, const Scope* outer)
    : file_(file),
      builder_(builder),
      source_(entry_of(file.model().subgraphs(), subgraph, "subgraph")),
      outer_(outer),
      depth_(outer != nullptr ? outer->depth_ + 1 : 0),
      tensors_(size_of(source_.tensors()), {kAbsent, kAbsent}),
      is_written_(tensors_.size()),
      variables_(outer != nullptr && &outer->builder_ == &builder ? outer->variables_
                                                                  : std::make_shared<Variables>()) {
  if (depth_ > file.limits().nesting_depth) {
    fail_at_limit("max_nesting_depth", "subgraphs nest deeper than the limit of ",
                  file.limits().nesting_depth);
  }
  file.spend(sizeof(Tensor));
  file.spend(tensors_.size(), sizeof(tensors_[0]));
  const auto mark_written = [&](const flatbuffers::Vector<int32_t>* indices) {
    file.spend(1 + size_of(indices), sizeof(int64_t));
    for (flatbuffers::uoffset_t i = 0; i < size_of(indices); ++i) {
      if (indices->Get(i) == -1) continue;
      const fb::Tensor& written = stored(indices->Get(i));
      is_written_[indices->Get(i)] = true;
      const fb::Quantization* quantization = written.quantization();
      if (quantization != nullptr && size_of(quantization->scale()) != 0)
        computes_in_integers_ = true;
    }
  };
  mark_written(source_.inputs());
  for (flatbuffers::uoffset_t i = 0; i < size_of(source_.operators()); ++i) {
    mark_written(source_.operators()->Get(i)->outputs());
  }
}

void Scope::import_operators() { import_operators(live_operators(*this)); }

void Scope::import_operators(const std::vector<bool>& is_chosen) {
  for (flatbuffers::uoffset_t i = 0; i < is_chosen.size(); ++i) {
    if (is_chosen[i]) import_operator(*source_.operators()->Get(i), i);
  }
}

void Scope::import_operator(const fb::Operator& op, size_t position) {
  file_.count_source_node();
  const OperatorName kind =
      name_of(entry_of(file_.model().codes(), op.code_index(), "operator code"));
  // TFLite's operators have no names, so each goes by that of its first output.
  std::string name;
  if (size_of(op.outputs()) != 0 && op.outputs()->Get(0) >= 0) {
    name = view_of(stored(op.outputs()->Get(0)).name());
  }
  if (name.empty()) name = text("operator ", position);
  file_.spend(sizeof(Node) + name.size() + kind.name.size());
  file_.spend(size_of(op.inputs()) + size_of(op.outputs()), sizeof(int64_t));
  const auto place = [&] { return describe(name, kind.name); };
  file_.attempt(place, [&] {
    const Handler kept{"Custom", import_custom, kind.name};
    const Handler* handler = find_registration(file_.kept, kind.name) ? &kept : find_handler(kind);
    if (handler == nullptr && is_operator_name(kind.name)) file_.note_unknown(kind.name);
    require_supported(handler != nullptr, kind.custom ? "this custom operator is not supported"
                                                      : "this operator is not supported");
    builder_.begin_node(name);
    TfliteNode node(*this, op, *handler, name);
    node.import();
  });
}

Graph import_entry(File& file, const Selection& selection) {
  Graph graph;
  CheckingBuilder builder(graph, file);
  Scope scope(file, builder, selection.subgraph, nullptr);
  graph.name = view_of(scope.source().name());
  file.spend(graph.name.size());
  graph.inputs = import_boundary(scope, selection.inputs, true);
  scope.import_operators(selection.operators ? *selection.operators : live_operators(scope));
  store_variables(scope);
  graph.outputs = import_boundary(scope, selection.outputs, false);
  return graph;
}

std::vector<TensorId> inline_subgraph(Scope& outer, int64_t index,
                                      const std::vector<TensorId>& inputs) {
  Scope scope(outer.file(), outer.builder(), index, &outer);
  const fb::SubGraph& source = scope.source();
  require(size_of(source.inputs()) == inputs.size(), "it has ", inputs.size(),
          " inputs, but its subgraph takes ", size_of(source.inputs()));
  for (flatbuffers::uoffset_t i = 0; i < inputs.size(); ++i) {
    scope.bind(source.inputs()->Get(i), inputs[i]);
  }
  scope.import_operators();
  std::vector<TensorId> outputs;
  for (flatbuffers::uoffset_t i = 0; i < size_of(source.outputs()); ++i) {
    scope.file().spend(sizeof(int64_t));
    require_supported(!is_complex(scope.stored(source.outputs()->Get(i))),
                      "complex tensors cannot leave a subgraph");
    outputs.push_back(scope.tensor(source.outputs()->Get(i)));
  }
  return outputs;
}

}  // namespace skiff::tflite
