#include "converter/tflite/importer.h"

#include <algorithm>
#include <set>

#include "converter/tflite/names.h"
#include "converter/tflite/scope.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace tflite {
namespace {

// As in TFLite, the default is subgraph 0, with a signature or without.
void import_entries(File& file, Module& module) {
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
  for (const fb::Signature* signature : signatures) {
    Graph& entry = module.entries.emplace_back(
        import_entry(file, signature != nullptr ? signature->subgraph() : 0));
    if (signature != nullptr) {
      entry.name = view_of(signature->key());
    } else if (keys.contains(entry.name)) {
      entry.name.clear();  // the key must lead to its signature
    }
    name_inputs_and_outputs(file, signature, entry, module.metadata);
  }
}

}  // namespace
}  // namespace tflite

Module import_tflite(Blob file, const Limits& limits) {
  tflite::File source(std::move(file), limits);
  Module module;
  tflite::import_entries(source, module);
  source.fail_on_problems();
  for (Graph& graph : module.entries) check_graph(graph, limits);
  module.name = module.entries[0].name;
  return module;
}

}  // namespace skiff
