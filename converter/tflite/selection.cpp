#include "converter/tflite/selection.h"

#include <algorithm>
#include <set>

#include "converter/cut.h"
#include "converter/tflite/handlers.h"
#include "converter/tflite/variables.h"

namespace skiff::tflite {
namespace {

std::vector<int32_t> listed(File& file, const flatbuffers::Vector<int32_t>* indices) {
  file.spend(1 + size_of(indices), sizeof(int64_t));
  if (indices == nullptr) return {};
  return {indices->begin(), indices->end()};
}

// Fails if any subgraph has the tensor, and says whose that is.
void refuse_other_subgraphs(File& file, std::string_view name) {
  const fb::Model& model = file.model();
  for (flatbuffers::uoffset_t index = 0; index < size_of(model.subgraphs()); ++index) {
    const auto* tensors = model.subgraphs()->Get(index)->tensors();
    file.spend(1 + size_of(tensors), sizeof(std::string_view));
    const auto has_name = [&](const fb::Tensor* tensor) { return view_of(tensor->name()) == name; };
    if (tensors == nullptr || std::none_of(tensors->begin(), tensors->end(), has_name)) continue;
    for (flatbuffers::uoffset_t i = 0; i < size_of(model.signatures()); ++i) {
      const fb::Signature& signature = *model.signatures()->Get(i);
      require_argument(signature.subgraph() != index, "tensor ", Quoted{name},
                       " belongs to the entry ", Quoted{view_of(signature.key())},
                       "; choose that entry");
    }
    fail_on_inner_tensor(name);
  }
}

int32_t find_tensor(File& file, const fb::SubGraph& source, const fb::Signature* signature,
                    const std::vector<int32_t>& outputs, const std::string& name) {
  const auto* aliases = signature != nullptr ? signature->outputs() : nullptr;
  for (flatbuffers::uoffset_t i = 0; i < size_of(aliases); ++i) {
    if (view_of(aliases->Get(i)->name()) == name)
      return static_cast<int32_t>(aliases->Get(i)->tensor());
  }
  std::vector<std::string_view> known;
  std::vector<int32_t> found;
  for (int32_t index = 0; static_cast<size_t>(index) < size_of(source.tensors()); ++index) {
    const std::string_view own = view_of(entry_of(source.tensors(), index, "tensor").name());
    file.spend(sizeof(std::string_view));
    known.push_back(own);
    if (name.empty() || !name.starts_with(own)) continue;
    if (name.size() == own.size() || name.substr(own.size()) == text("#", index))
      found.push_back(index);
  }
  if (found.empty()) {
    refuse_other_subgraphs(file, name);
    fail_on_unknown_tensor(name, known);
  }
  // As in the whole model, the name leads to the first output that has it.
  const auto output =
      std::find_first_of(outputs.begin(), outputs.end(), found.begin(), found.end());
  if (output != outputs.end()) return *output;
  if (found.size() > 1) {
    fail(Status::invalid_argument, found.size(), " tensors are named ", Quoted{name},
         "; add the index of one, as in ", Quoted{text(name, "#", found[0])}, " or ",
         Quoted{text(name, "#", found[1])});
  }
  return found[0];
}

std::vector<int32_t> subgraphs_of(const fb::Operator& op) {
  if (const auto* branch = op.options_as_IfOptions())
    return {branch->then_subgraph_index(), branch->else_subgraph_index()};
  if (const auto* loop = op.options_as_WhileOptions())
    return {loop->cond_subgraph_index(), loop->body_subgraph_index()};
  if (const auto* composite = op.more_options_as_CompositeOptions())
    return {composite->decomposition()};
  return {};
}

using Keys = std::set<int64_t>;

// The variables that an operator names, itself or in its subgraphs.
Keys variables_of(File& file, const fb::SubGraph& source, const fb::Operator& outermost) {
  Keys keys;
  std::set<int32_t> seen;
  std::vector<std::pair<const fb::SubGraph*, const fb::Operator*>> waiting{{&source, &outermost}};
  while (!waiting.empty()) {
    const auto [graph, op] = waiting.back();
    waiting.pop_back();
    if (const auto* handle = op->options_as_VarHandleOptions()) {
      file.spend(view_of(handle->container()).size() + view_of(handle->shared_name()).size());
      keys.insert(variable_key(view_of(handle->container()), view_of(handle->shared_name())));
    }
    for (const auto* indices : {op->inputs(), op->outputs()}) {
      for (const int32_t index : listed(file, indices)) {
        if (index == -1) continue;
        const fb::Tensor& tensor = entry_of(graph->tensors(), index, "tensor");
        if (tensor.is_variable()) keys.insert(reinterpret_cast<intptr_t>(&tensor));
      }
    }
    for (const int32_t index : subgraphs_of(*op)) {
      if (!seen.insert(index).second) continue;
      const fb::SubGraph& inner = entry_of(file.model().subgraphs(), index, "subgraph");
      file.spend(size_of(inner.operators()), sizeof(waiting[0]));
      for (flatbuffers::uoffset_t i = 0; i < size_of(inner.operators()); ++i)
        waiting.emplace_back(&inner, inner.operators()->Get(i));
    }
  }
  return keys;
}

// An operator that has a variable in reach is taken to read it and, with two exceptions, to write
// it.
std::vector<Accesses> accesses_in(File& file, const fb::SubGraph& source) {
  constexpr uint64_t kCostOfKey = 128;
  std::vector<Accesses> all;
  std::map<int32_t, Keys> handles;  // what each resource tensor may stand for
  for (flatbuffers::uoffset_t i = 0; i < size_of(source.operators()); ++i) {
    const fb::Operator& op = *source.operators()->Get(i);
    file.spend(sizeof(Accesses));
    Accesses& accesses = all.emplace_back();
    Keys keys = variables_of(file, source, op);
    for (const int32_t index : listed(file, op.inputs())) {
      if (index != -1) accesses.reads.push_back({false, index});
      if (!handles.contains(index)) continue;
      file.spend(handles[index].size(), kCostOfKey);
      keys.insert(handles[index].begin(), handles[index].end());
    }
    for (const int32_t index : listed(file, op.outputs())) {
      if (index == -1) continue;
      accesses.writes.push_back({false, index});
      if (entry_of(source.tensors(), index, "tensor").type() != fb::TensorType::RESOURCE) continue;
      file.spend(keys.size(), kCostOfKey);
      handles[index] = keys;
    }
    const OperatorName kind =
        name_of(entry_of(file.model().codes(), op.code_index(), "operator code"));
    file.spend(keys.size(), kCostOfKey);
    file.spend(kind.name.size());
    for (const int64_t key : keys) {
      accesses.reads.push_back({true, key});
      if (kind.name != "VAR_HANDLE" && kind.name != "READ_VARIABLE")
        accesses.writes.push_back({true, key});
    }
  }
  return all;
}

}  // namespace

Selection select_whole(File& file, const fb::Signature* signature) {
  const int64_t subgraph = signature != nullptr ? signature->subgraph() : 0;
  const fb::SubGraph& source = entry_of(file.model().subgraphs(), subgraph, "subgraph");
  return {subgraph, listed(file, source.inputs()), listed(file, source.outputs()), {}};
}

Selection select_before(File& file, const fb::Signature* signature,
                        std::span<const std::string> outputs) {
  const Selection whole = select_whole(file, signature);
  const fb::SubGraph& source = entry_of(file.model().subgraphs(), whole.subgraph, "subgraph");
  Selection selection{whole.subgraph, whole.inputs, {}, {}};
  std::vector<CutValue> wanted;
  for (const std::string& name : outputs) {
    selection.outputs.push_back(find_tensor(file, source, signature, whole.outputs, name));
    wanted.push_back({false, selection.outputs.back()});
  }
  std::set<CutValue> read(wanted.begin(), wanted.end());
  const std::vector<Accesses> accesses = accesses_in(file, source);
  const std::vector<bool>& is_needed =
      selection.operators.emplace(nodes_before_cut(accesses, std::move(wanted)));
  for (size_t i = 0; i < accesses.size(); ++i) {
    if (is_needed[i]) read.insert(accesses[i].reads.begin(), accesses[i].reads.end());
  }
  std::erase_if(selection.inputs, [&](int32_t index) { return !read.contains({false, index}); });
  return selection;
}

}  // namespace skiff::tflite
