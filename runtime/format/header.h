// From version 2 on, a .ms file is a small FlatBuffer and then its large constants:
//
//   root offset, identifier | FileHeader | tables, padding | segments | slack
//
// The header lies in bytes that the FlatBuffer passes over, so flatc still reads the tables. They
// hold a digest of each segment, so the header's digest stands for the whole file.
#pragma once

#include "platform/memory.h"
#include "runtime/graph/key.h"

namespace skiff {

struct FileHeader {
  static constexpr size_t kStart = 8;
  static constexpr size_t kDigestedFrom = kStart + sizeof(Key);

  Key digest;               // of all that follows it, up to the segments
  uint64_t segments_start;  // from which their offsets count
  uint64_t file_bytes;
  uint64_t unused[4];  // zeros
};
static_assert(sizeof(FileHeader) == kAlignment, "the constants in the tables must stay aligned");

}  // namespace skiff
