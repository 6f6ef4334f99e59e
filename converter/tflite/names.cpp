#include "converter/tflite/names.h"

#include <set>

namespace skiff::tflite {
namespace {

using Aliases = flatbuffers::Vector<flatbuffers::Offset<fb::Alias>>;

// An entry's inputs, or its outputs.
struct Side {
  // `indices` are the subgraph's tensors for which `ids` stand.
  Side(File& file, const std::vector<int32_t>& indices, const std::vector<TensorId>& ids,
       const Aliases* given) {
    std::map<int64_t, TensorId> by_index;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == kAbsent) continue;  // its import has failed
      by_index[indices[i]] = ids[i];
      tensors.emplace_back(indices[i], ids[i]);
    }
    for (flatbuffers::uoffset_t i = 0; i < size_of(given); ++i) {
      const fb::Alias& alias = *given->Get(i);
      file.spend(sizeof(Tensor) + view_of(alias.name()).size());
      const auto found = by_index.find(alias.tensor());
      if (found != by_index.end()) aliases[std::string(view_of(alias.name()))] = found->second;
    }
  }

  std::vector<std::pair<int32_t, TensorId>> tensors;
  std::map<std::string, TensorId> aliases;
};

// As the reader of a .ms file would, so that converting the model changes no name.
void name_outputs_after_nodes(File& file, Graph& entry) {
  const std::set<TensorId> outputs(entry.outputs.begin(), entry.outputs.end());
  for (const Node& node : entry.nodes) {
    for (const TensorId id : node.outputs) {
      if (id == kAbsent || !outputs.contains(id) || !entry[id].name.empty()) continue;
      file.spend(node.name.size());
      entry[id].name = node.name;
    }
  }
}

// A name belongs to the tensor that the signature means by it, or else to the first that has it.
void make_names_distinct(File& file, std::span<const Side> sides, Graph& entry) {
  std::set<std::string> used;
  for (const Side& side : sides) {
    for (const auto& [index, id] : side.tensors) {
      file.spend(entry[id].name.size());
      used.insert(entry[id].name);
    }
    for (const auto& [name, id] : side.aliases) used.insert(name);
  }
  for (const Side& side : sides) {
    std::map<std::string, TensorId> owners = side.aliases;
    for (const auto& [index, id] : side.tensors) {
      std::string& name = entry[id].name;
      if (owners.emplace(name, id).first->second == id) continue;
      while (!used.insert(name).second) {
        name += text("#", index);
        file.spend(name.size());
      }
    }
  }
}

}  // namespace

void name_inputs_and_outputs(File& file, const fb::Signature* signature, const Selection& selection,
                             Graph& entry, std::map<std::string, std::string>& metadata) {
  const bool is_signed = signature != nullptr;
  const Side sides[] = {
      {file, selection.inputs, entry.inputs, is_signed ? signature->inputs() : nullptr},
      {file, selection.outputs, entry.outputs, is_signed ? signature->outputs() : nullptr}};
  name_outputs_after_nodes(file, entry);
  make_names_distinct(file, sides, entry);
  for (const Side& side : sides) {
    for (const auto& [alias, id] : side.aliases) {
      const std::string key =
          text(&side == sides ? "input" : "output", "_alias/", entry.name, "/", alias);
      file.spend(key.size() + entry[id].name.size());
      metadata[key] = entry[id].name;
    }
  }
}

}  // namespace skiff::tflite
