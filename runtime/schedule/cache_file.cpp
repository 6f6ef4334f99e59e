#include "runtime/schedule/cache_file.h"

#include <algorithm>
#include <vector>

#include "platform/file.h"

namespace skiff {
namespace {

struct Header {
  Key identity;
  uint64_t count;
};

struct Record {
  Key key;
  uint64_t offset, size;
  Key checksum;
};

const Record* records_in(const Blob& bytes) {
  return reinterpret_cast<const Record*>(bytes.data + sizeof(Header));
}

Blob borrowed(const void* data, size_t size) { return {static_cast<const std::byte*>(data), size}; }

// It covers the key too, so that a damaged table cannot pass one entry off as another.
Key checksum_of(const Key& key, const Blob& entry) {
  return key.with(Key::of_bytes(entry.data, entry.size));
}

// The entries must lie apart and in the order of their keys, with slack behind the last.
bool is_laid_out(std::span<const Record> records, uint64_t file_size) {
  uint64_t end = sizeof(Header) + records.size_bytes();
  const Record* previous = nullptr;
  for (const Record& record : records) {
    if ((previous != nullptr && previous->key >= record.key) || record.offset % kAlignment != 0 ||
        record.offset < end || record.offset > file_size ||
        record.size > file_size - record.offset) {
      return false;
    }
    end = record.offset + record.size;
    previous = &record;
  }
  return file_size - end >= kSlack;
}

}  // namespace

CacheFile::CacheFile(Blob bytes, Key identity) {
  if (bytes.size < sizeof(Header) || !is_aligned(bytes.data, kAlignment)) return;
  const Header& header = *bytes.as<Header>();
  if (header.identity != identity || header.count > (bytes.size - sizeof(Header)) / sizeof(Record))
    return;
  const auto count = static_cast<size_t>(header.count);
  if (!is_laid_out({records_in(bytes), count}, bytes.size)) return;
  bytes_ = std::move(bytes);
  count_ = count;
}

void CacheFile::trust_if_sealed() { is_trusted_ = is_sealed(bytes_); }

Key CacheFile::key_at(size_t index) const { return records_in(bytes_)[index].key; }

Blob CacheFile::find(const Key& key) const {
  if (count_ == 0) return {};
  const Record* end = records_in(bytes_) + count_;
  const Record* record =
      std::partition_point(records_in(bytes_), end, [&](const Record& r) { return r.key < key; });
  if (record == end || record->key != key) return {};
  Blob entry = bytes_.slice(bytes_.data + record->offset, static_cast<size_t>(record->size));
  return is_trusted_ || checksum_of(key, entry) == record->checksum ? entry : Blob{};
}

void CacheFile::write(const std::string& path, Key identity, std::span<const Entry> entries) {
  static constexpr std::byte kZeros[std::max(kAlignment, kSlack)] = {};
  std::vector<Record> records(entries.size());
  const Header header{identity, records.size()};
  std::vector<Blob> parts{borrowed(&header, sizeof header),
                          borrowed(records.data(), records.size() * sizeof(Record))};
  size_t offset = parts[0].size + parts[1].size;
  for (size_t index = 0; index < entries.size(); ++index) {
    const auto& [key, bytes] = entries[index];
    parts.push_back(borrowed(kZeros, align_up(offset) - offset));
    parts.push_back(bytes);
    records[index] = {key, align_up(offset), bytes.size, checksum_of(key, bytes)};
    offset = align_up(offset) + bytes.size;
  }
  parts.push_back(borrowed(kZeros, kSlack));
  write_file(path, parts, Sealed::yes);
}

}  // namespace skiff
