#include "converter/tflite/metadata.h"

#include <algorithm>

#include "converter/inputs/zip_archive.h"
#include "converter/tflite/metadata_generated.h"

namespace skiff::tflite {
namespace {

using Descriptions = flatbuffers::Vector<flatbuffers::Offset<meta::TensorMetadata>>;

// Of all label files together, each counted as often as it is named.
constexpr uint64_t kMostLabelBytes = 4 << 20;
// Tables can be shared, so a small file could name very many.
constexpr flatbuffers::uoffset_t kDepth = 16, kMostTables = 1 << 16;

template <class Root>
const Root* verified(const Blob& bytes, const char* identifier) {
  const size_t size = std::min<size_t>(bytes.size, FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  flatbuffers::Verifier verifier(bytes.as<uint8_t>(), size, kDepth, kMostTables);
  constexpr size_t kHeaderBytes = 8;
  const bool is_sound = size >= kHeaderBytes && verifier.VerifyBuffer<Root>(identifier);
  return is_sound ? flatbuffers::GetRoot<Root>(bytes.data) : nullptr;
}

Blob metadata_buffer(const File& file) {
  const auto* model = verified<meta::ModelBuffers>(file.bytes(), nullptr);
  for (flatbuffers::uoffset_t i = 0; model != nullptr && i < size_of(model->named()); ++i) {
    const meta::NamedBuffer& named = *model->named()->Get(i);
    if (view_of(named.name()) == "TFLITE_METADATA")
      return aligned_for(file.buffer(named.buffer()), sizeof(uint64_t));
  }
  return {};
}

// Calls `visit` with each description and the name of its tensor, unless a cut has removed that.
// `all` are the subgraph's inputs or outputs, and `kept` the entry's.
void for_each_described(const Descriptions* descriptions, const flatbuffers::Vector<int32_t>* all,
                        const std::vector<int32_t>& kept, const std::vector<TensorId>& ids,
                        const Graph& entry, const auto& visit) {
  if (size_of(descriptions) != size_of(all)) return;  // nothing tells which is whose
  std::map<int32_t, TensorId> by_index;
  for (size_t i = 0; i < kept.size(); ++i) by_index[kept[i]] = ids[i];
  for (flatbuffers::uoffset_t i = 0; i < size_of(all); ++i) {
    const auto found = by_index.extract(all->Get(i));
    if (found && found.mapped() != kAbsent)
      visit(*descriptions->Get(i), entry[found.mapped()].name);
  }
}

InputNormalization normalization_of(const meta::TensorMetadata& input) {
  constexpr size_t kMostNumbers = 16;
  const auto numbers = [](const flatbuffers::Vector<float>* stored) {
    if (size_of(stored) == 0 || size_of(stored) > kMostNumbers) return std::vector<double>();
    return std::vector<double>(stored->begin(), stored->end());
  };
  for (flatbuffers::uoffset_t i = 0; i < size_of(input.process_units()); ++i) {
    if (const auto* options = input.process_units()->Get(i)->options_as_NormalizationOptions())
      return {numbers(options->mean()), numbers(options->deviation())};
  }
  return {};
}

class LabelReader {
 public:
  LabelReader(const File& file, Metadata& metadata) : file_(file), metadata_(metadata) {}

  // Further files of a kind hold other languages.
  void read(const meta::TensorMetadata& output, meta::FileKind kind, std::string_view key,
            const std::string& tensor) {
    for (flatbuffers::uoffset_t i = 0; i < size_of(output.files()); ++i) {
      const meta::AssociatedFile& named = *output.files()->Get(i);
      if (named.kind() != kind) continue;
      const Blob content = unpack(view_of(named.name()));
      return store_labels(metadata_, key, tensor, {content.as<char>(), content.size});
    }
  }

 private:
  Blob unpack(std::string_view name) {
    if (!archive_) archive_.emplace(file_.bytes());
    for (const ZipArchive::Member& member : archive_->members()) {
      if (member.name != name || !member.is_plain || member.size > budget_) continue;
      budget_ -= member.size;
      return archive_->unpack(member);
    }
    return {};
  }

  const File& file_;
  Metadata& metadata_;
  std::optional<ZipArchive> archive_;
  uint64_t budget_ = kMostLabelBytes;
};

}  // namespace

void read_metadata(const File& file, const Selection& selection, const Graph& entry,
                   Metadata& metadata) {
  if (selection.subgraph != 0) return;  // the format's tools describe only that one
  try {
    const Blob bytes = metadata_buffer(file);
    const auto* model = verified<meta::ModelMetadata>(bytes, meta::ModelMetadataIdentifier());
    if (model == nullptr || size_of(model->subgraphs()) == 0) return;
    const meta::SubGraphMetadata& described = *model->subgraphs()->Get(0);
    const fb::SubGraph& source = *file.model().subgraphs()->Get(0);
    for_each_described(described.inputs(), source.inputs(), selection.inputs, entry.inputs, entry,
                       [&](const meta::TensorMetadata& input, const std::string& name) {
                         store_normalization(metadata, name, normalization_of(input));
                       });
    LabelReader labels(file, metadata);
    for_each_described(described.outputs(), source.outputs(), selection.outputs, entry.outputs,
                       entry, [&](const meta::TensorMetadata& output, const std::string& name) {
                         labels.read(output, meta::FileKind::AXIS_LABELS, kLabelsKey, name);
                         labels.read(output, meta::FileKind::VALUE_LABELS, kValueLabelsKey, name);
                       });
  } catch (const Error& error) {
    // The model runs without its metadata, and keeps what has been read.
    if (error.status() == Status::out_of_memory) throw;
  }
}

}  // namespace skiff::tflite
