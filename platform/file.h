// Files: mapped for reading, and written whole or not at all.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "platform/memory.h"

namespace skiff {

// Reading a mapping beyond the end of a file that has shrunk is a SIGBUS. A guarded file is
// therefore copied if it is small, and else stays open for check_mapping().
enum class Guarded : bool { no, yes };

// A pipe is read to its end instead of being mapped, unless it is longer than 2 GiB or than
// `most_piped`, which for a model is the option max_file_bytes.
Blob map_file(const std::string& path, Guarded guarded = Guarded::no,
              std::optional<int64_t> most_piped = {});

// Maps `length` bytes at `offset`, or the rest of the file if `length` is 0. The descriptor, which
// on Windows is a HANDLE, may be closed afterwards.
Blob map_descriptor(int descriptor, uint64_t offset, uint64_t length,
                    Guarded guarded = Guarded::no);

// Fails if the blob lies in a guarded file that no longer has the size it had.
void check_mapping(const Blob& blob);

// Gives the pages of a mapped blob back to the system, with those around it that reading it has
// brought in. They are read again when touched.
void drop_pages(const Blob& blob);

// A seal is a mark in a file's time of modification, so any later write breaks it. File systems
// with coarse times cannot hold one.
enum class Sealed : bool { no, yes };
// Whether the blob is a mapping of a file that had its seal.
bool is_sealed(const Blob& blob);

// Words that differ for the blob of another file, or of this one after a write. They tell of the
// time when it was mapped, and are empty for a blob that is no mapping.
std::string stamp_of(const Blob& blob);

uint64_t total_size(std::span<const Blob> parts);

// Writes the parts to a temporary file beside `path`, or the file that it links to, then renames
// it. What a killed writer leaves behind, the next one in that folder removes.
void write_file(const std::string& path, std::span<const Blob> parts, Sealed sealed = Sealed::no);
inline void write_file(const std::string& path, const Blob& bytes) {
  write_file(path, {&bytes, 1});
}

}  // namespace skiff
