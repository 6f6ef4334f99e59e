#include "converter/tflite/importer.h"

#include <algorithm>
#include <set>

#include "converter/tflite/metadata.h"
#include "converter/tflite/names.h"
#include "converter/tflite/scope.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace tflite {
namespace {

// As in TFLite, the default is subgraph 0, with a signature or without.
void import_entries(File& file, const OutputCut& cut, Module& module) {
  // Entries are looked up one by one, and a conversion prepares each.
  constexpr size_t kMostSignatures = 1024;
  if (size_of(file.model().signatures()) > kMostSignatures) {
    fail(Status::limit_exceeded, "the model has more than ", kMostSignatures, " signatures");
  }
  std::vector<const fb::Signature*> signatures;
  if (const auto* given = file.model().signatures())
    signatures.assign(given->begin(), given->end());
  std::stable_partition(signatures.begin(), signatures.end(),
                        [](const fb::Signature* each) { return each->subgraph() == 0; });
  std::set<std::string_view> keys;
  for (const fb::Signature* signature : signatures) {
    const std::string_view key = view_of(signature->key());
    file.spend(key.size());
    require(keys.insert(key).second, "the model has two signatures ", Quoted{key});
  }
  if (signatures.empty() || signatures[0]->subgraph() != 0) {
    signatures.insert(signatures.begin(), nullptr);
  }
  std::vector<std::string_view> names;
  for (const fb::Signature* signature : signatures) {
    names.push_back(view_of(signature != nullptr
                                ? signature->key()
                                : entry_of(file.model().subgraphs(), 0, "subgraph").name()));
    // The key must lead to its signature.
    if (signature == nullptr && keys.contains(names.back())) names.back() = "";
  }
  const size_t first = cut ? entry_position(names, cut) : 0;
  for (size_t index = first; index < (cut ? first + 1 : names.size()); ++index) {
    const fb::Signature* signature = signatures[index];
    const Selection selection =
        cut ? select_before(file, signature, cut.outputs) : select_whole(file, signature);
    Graph& entry = module.entries.emplace_back(import_entry(file, selection));
    entry.name = names[index];
    name_inputs_and_outputs(file, signature, selection, entry, module.metadata);
    if (index == first) read_metadata(file, selection, entry, module.metadata);
  }
}

}  // namespace
}  // namespace tflite

Module import_tflite(Blob file, const Limits& limits, const OutputCut& cut,
                     const Registrations& kept) {
  tflite::File source(std::move(file), limits);
  source.kept = kept;
  Module module;
  tflite::import_entries(source, cut, module);
  source.fail_on_problems();
  for (Graph& graph : module.entries) check_graph(graph, limits);
  module.name = module.entries[0].name;
  return module;
}

}  // namespace skiff
