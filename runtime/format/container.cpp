#include "runtime/format/container.h"

#include "platform/limit.h"
#include "runtime/format/foreign_files.h"
#include "runtime/format/header.h"

namespace skiff {
namespace {

using flatbuffers::Table;

constexpr size_t kLongestTables = FLATBUFFERS_MAX_BUFFER_SIZE - 1;
constexpr char kDamaged[] = "the .ms file is truncated or damaged";

// Walks a FlatBuffer whose schema is not known yet. Whatever is absent or unsound is null.
class Probe {
 public:
  explicit Probe(const Blob& file)
      : start_(file.as<uint8_t>()), verifier_(start_, std::min(file.size, kLongestTables)) {}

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

// Returns the version of a file with our identifier, and else 0.
uint32_t refuse_other_formats(const Blob& file) {
  Probe probe(file);
  const Table* root = probe.root();
  if (has_identifier(file, fb::GraphDefIdentifier())) {
    constexpr int kVersion = 3;
    const uint32_t version = probe.number(root, kVersion);
    require_supported(version <= kFormatVersion, "the file is of format version ", version,
                      ", newer than version ", kFormatVersion,
                      " that this build reads; use a newer Skiff");
    return version;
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
  return 0;
}

}  // namespace

Container::Container(Blob file, const Limits& limits) : file_(std::move(file)), limits_(limits) {
  if (file_.size > static_cast<uint64_t>(limits.file_bytes)) {
    fail_at_limit("max_file_bytes", "the file has ", file_.size, " bytes; the limit is ",
                  limits.file_bytes);
  }
  constexpr size_t kShortest = 12;
  require(file_.size != 0, "the file is empty");
  require(file_.size >= kShortest, "the file has only ", file_.size,
          " bytes: it is truncated or not a .ms model");
  file_ = aligned_for(std::move(file_), sizeof(uint32_t));
  const bool has_header = refuse_other_formats(file_) >= 2;
  const Blob segments = has_header ? split_at_segments() : Blob();

  // A table and the offset that leads to it take 8 bytes, unless tables are shared.
  constexpr uint32_t kDeepest = 16;
  const auto most_tables = static_cast<uint32_t>(file_.size / 8 + 1024);
  if (file_.size > kLongestTables ||
      !flatbuffers::Verifier(file_.as<uint8_t>(), file_.size, kDeepest, most_tables)
           .VerifyBuffer<fb::GraphDef>(nullptr)) {
    fail(Status::invalid_model, has_identifier(file_, fb::GraphDefIdentifier())
                                    ? kDamaged
                                    : "the file is not a .ms model, or is truncated or damaged; "
                                      "`skiff convert` makes one from ONNX or TFLite");
  }
  require(has_header || !has_segments(), "the file claims format version ", root().version(),
          ", but lacks Skiff's identifier: it is damaged, or newer than this build reads");
  allowance_ = uint64_t{file_.size} * 8 + (1 << 20);
  if (has_header) read_segments(segments);
}

Blob Container::split_at_segments() {
  FileHeader header;
  constexpr size_t kEnd = FileHeader::kStart + sizeof header;
  require(file_.size >= kEnd, kDamaged);
  std::memcpy(&header, file_.data + FileHeader::kStart, sizeof header);
  require(header.file_bytes <= file_.size, kDamaged, ": it has ", file_.size, " of ",
          header.file_bytes, " bytes");
  const auto start = static_cast<size_t>(header.segments_start);
  require(header.segments_start <= header.file_bytes && start >= kEnd &&
              header.digest == Key::of_bytes(file_.data + FileHeader::kDigestedFrom,
                                             start - FileHeader::kDigestedFrom),
          kDamaged);
  file_.size = start;
  return file_.slice(file_.data + start, static_cast<size_t>(header.file_bytes) - start);
}

// Since they do not overlap, checking all their digests reads the file at most once.
void Container::read_segments(const Blob& all) {
  const uint32_t count = length_of(root().segments());
  uint64_t end = 0;
  for (uint32_t index = 0; index < count; ++index) {
    const fb::SegmentDef& stored = *root().segments()->Get(index);
    const uint64_t offset = stored.offset(), size = stored.size();
    require(offset >= end && offset <= all.size && size != 0 && size <= all.size - offset,
            "segment ", index, " is empty, or overlaps another or the file's end");
    end = offset + size;
    segments_.emplace_back(all.slice(all.data + offset, static_cast<size_t>(size)),
                           Key{stored.digestLow(), stored.digestHigh()});
  }
}

std::string Container::string(const flatbuffers::String* stored) {
  if (stored == nullptr) return {};
  charge(stored->size());
  return stored->str();
}

Constant Container::value_of(const fb::TensorDef& stored) {
  Constant value;
  if (has_segments() && stored.segment() != -1) {
    const auto index = static_cast<uint32_t>(stored.segment());
    require(index < segments_.size(), "segment index ", index, " is out of range");
    value = segments_[index];
  } else if (stored.data() != nullptr) {
    value = Constant(file_.slice(stored.data()->data(), stored.data()->size()));
  } else {
    return value;
  }
  constant_bytes_ += value.load().size;
  if (constant_bytes_ <= FLATBUFFERS_MAX_BUFFER_SIZE) return value;
  if (!has_segments()) {
    fail(Status::limit_exceeded, "the file's shared constants unfold to more than 2 GiB");
  }
  if (constant_bytes_ > static_cast<uint64_t>(limits_.file_bytes)) {
    fail_at_limit("max_file_bytes", "the file's shared constants unfold to more than ",
                  limits_.file_bytes, " bytes");
  }
  return value;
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
