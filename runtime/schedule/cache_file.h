// The file behind `--cache`: keyed entries, aligned so that kernels use them where they are mapped.
//
//   Header | Record for each entry, sorted by key | the entries' bytes
#pragma once

#include <span>
#include <string>
#include <utility>

#include "platform/memory.h"
#include "runtime/graph/key.h"

namespace skiff {

class CacheFile {
 public:
  using Entry = std::pair<Key, Blob>;

  CacheFile() = default;
  // Empty unless the bytes are a cache file that was written for `identity`.
  CacheFile(Blob bytes, Key identity);

  // Skips the entries' checksums from now on, unless the file has changed since write() made it.
  void trust_if_sealed();

  size_t size() const { return count_; }
  Key key_at(size_t index) const;
  // Without data where the entry is missing or damaged.
  Blob find(const Key& key) const;

  // `entries` are sorted by key.
  static void write(const std::string& path, Key identity, std::span<const Entry> entries);

 private:
  Blob bytes_;
  size_t count_ = 0;
  bool is_trusted_ = false;
};

// Changes with every source file that can affect what is packed.
const char* kernel_version();

}  // namespace skiff
