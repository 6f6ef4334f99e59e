#include "runtime/format/container.h"

#include "platform/limit.h"
#include "runtime/format/foreign_files.h"

namespace skiff {
namespace {

using flatbuffers::Table;

// Walks a FlatBuffer whose schema is not known yet. Whatever is absent or unsound is null.
class Probe {
 public:
  explicit Probe(const Blob& file) : start_(file.as<uint8_t>()), verifier_(start_, file.size) {}

  const Table* root() { return table_at(follow(start_)); }

  static bool has(const Table* table, int slot) { return field(table, slot) != nullptr; }

  uint32_t number(const Table* table, int slot) const {
    const uint8_t* place = field(table, slot);
    return holds_word(place) ? flatbuffers::ReadScalar<uint32_t>(place) : 0;
  }

  // The first element of a vector of tables.
  const Table* first_of(const Table* table, int slot) {
    const uint8_t* list = follow(field(table, slot));
    if (!holds_word(list) || flatbuffers::ReadScalar<uint32_t>(list) == 0) return nullptr;
    return table_at(follow(list + sizeof(uint32_t)));
  }

 private:
  static const uint8_t* field(const Table* table, int slot) {
    if (table == nullptr) return nullptr;
    return table->GetAddressOf(static_cast<flatbuffers::voffset_t>(4 + 2 * slot));
  }
  bool holds_word(const uint8_t* place) const {
    return place != nullptr && verifier_.Verify<uint32_t>(static_cast<size_t>(place - start_));
  }
  const uint8_t* follow(const uint8_t* place) const {
    if (!holds_word(place)) return nullptr;
    const uint32_t offset = verifier_.VerifyOffset(static_cast<size_t>(place - start_));
    return offset != 0 ? place + offset : nullptr;
  }
  const Table* table_at(const uint8_t* place) {
    if (place == nullptr || !verifier_.VerifyTableStart(place)) return nullptr;
    verifier_.EndTable();
    return reinterpret_cast<const Table*>(place);
  }

  const uint8_t* start_;
  flatbuffers::Verifier verifier_;
};

bool has_identifier(const Blob& file, std::string_view start) {
  return std::string_view(file.as<char>() + sizeof(uint32_t), start.size()) == start;
}

void refuse_other_formats(const Blob& file) {
  Probe probe(file);
  const Table* root = probe.root();
  if (has_identifier(file, fb::GraphDefIdentifier())) {
    constexpr int kVersion = 3;
    const uint32_t version = probe.number(root, kVersion);
    require_supported(version <= kFormatVersion, "the file is of format version ", version,
                      ", newer than version ", kFormatVersion,
                      " that this build reads; use a newer Skiff");
    return;
  }
  refuse_foreign_model(file);
  require_supported(!has_identifier(file, "TFL3"),
                    "this is a TFLite model, not a .ms file; `skiff convert` makes one from it");
  // Early MindSpore Lite files have no identifier, but their root holds the nodes and tensors.
  constexpr int kLiteNodes = 6;
  constexpr int kLiteTensors = 7;
  const bool lite = has_identifier(file, "MSL") || probe.first_of(root, kLiteNodes) != nullptr ||
                    probe.first_of(root, kLiteTensors) != nullptr;
  require_supported(!lite,
                    "this is a MindSpore Lite model (MetaGraph), an unrelated format that also "
                    "uses .ms; export the network to ONNX and convert that");
  // That revision lists operators where we list nodes, which have only two fields.
  constexpr int kSubgraphs = 2;
  constexpr int kNodes = 4;
  const Table* node = probe.first_of(probe.first_of(root, kSubgraphs), kNodes);
  require_supported(!Probe::has(node, 2) && !Probe::has(node, 3) && !Probe::has(node, 4),
                    "this file has the incompatible schema of MindSpore 0.5 and 0.6, an unrelated "
                    "format that also uses .ms; export the network to ONNX and convert that");
}

}  // namespace

Container::Container(Blob file, const Limits& limits) : file_(std::move(file)), limits_(limits) {
  const int64_t longest = std::min<int64_t>(limits.file_bytes, FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  if (file_.size > static_cast<uint64_t>(longest)) {
    fail_at_limit("max_file_bytes", "the file has ", file_.size, " bytes; the limit is ", longest);
  }
  constexpr size_t kShortest = 12;
  require(file_.size != 0, "the file is empty");
  require(file_.size >= kShortest, "the file has only ", file_.size,
          " bytes: it is truncated or not a .ms model");
  file_ = aligned_for(std::move(file_), sizeof(uint32_t));
  refuse_other_formats(file_);

  // A table and the offset that leads to it take 8 bytes, unless tables are shared.
  constexpr uint32_t kDeepest = 16;
  const auto most_tables = static_cast<uint32_t>(file_.size / 8 + 1024);
  flatbuffers::Verifier verifier(file_.as<uint8_t>(), file_.size, kDeepest, most_tables);
  if (!verifier.VerifyBuffer<fb::GraphDef>(nullptr)) {
    fail(Status::invalid_model, has_identifier(file_, fb::GraphDefIdentifier())
                                    ? "the .ms file is truncated or damaged"
                                    : "the file is not a .ms model, or is truncated or damaged; "
                                      "`skiff convert` makes one from ONNX or TFLite");
  }
  require(root().version() <= kFormatVersion, "the file claims format version ", root().version(),
          ", newer than this build reads, and lacks Skiff's identifier");
  allowance_ = uint64_t{file_.size} * 8 + (1 << 20);
}

std::string Container::string(const flatbuffers::String* stored) {
  if (stored == nullptr) return {};
  charge(stored->size());
  return stored->str();
}

Blob Container::bytes(const flatbuffers::Vector<uint8_t>& stored) {
  constant_bytes_ += stored.size();
  if (constant_bytes_ > FLATBUFFERS_MAX_BUFFER_SIZE) {
    fail(Status::limit_exceeded, "the file's shared constants unfold to more than 2 GiB");
  }
  return file_.slice(stored.data(), stored.size());
}

void Container::charge(size_t bytes) {
  if (bytes > allowance_) {
    fail(Status::limit_exceeded, "the file's shared names and lists unfold to many times its size");
  }
  allowance_ -= bytes;
}

void Container::count_nodes(int64_t change) {
  nodes_ += change;
  if (nodes_ > limits_.nodes) {
    fail_at_limit("max_nodes", "the file has more nodes than the limit of ", limits_.nodes);
  }
}

void Container::count_tensors(int64_t more) {
  constexpr int64_t kForEachNode = 4, kAlwaysAllowed = 1024;
  tensors_ += more;
  if ((tensors_ - kAlwaysAllowed) / kForEachNode > limits_.nodes) {
    fail_at_limit("max_nodes", "the file has more tensors than suit the limit of ", limits_.nodes,
                  " nodes");
  }
}

}  // namespace skiff
