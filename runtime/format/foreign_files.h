// The files that people bring in place of a model or an input, told by their first bytes.
#pragma once

#include <string_view>

#include "platform/memory.h"

namespace skiff {

struct ForeignFile {
  // Files of one kind share their remedy. The letters stand in the table.
  enum class Kind : char {
    none = 0,
    pointer = 'L',  // of Git LFS
    page = 'H',
    ort = 'O',
    model = 'M',  // of another framework
    archive = 'Z',
    npz = 'N',
    input = 'I',  // another format that the command reads
    picture = 'P',
    sound = 'S',
    other = 'X',
  };

  Kind kind = Kind::none;
  std::string_view name;    // "a WebP picture"
  bool is_certain = false;  // else so few bytes match that raw numbers may begin with them

  explicit operator bool() const { return kind != Kind::none; }
  // Stands where a download should have put another file.
  bool is_failed_download() const { return kind == Kind::pointer || kind == Kind::page; }
  // How to get a model instead.
  const char* remedy() const;
};

ForeignFile identify_foreign_file(const Blob& bytes);

// Fails, with the file's name and its remedy, if it is one of them.
void refuse_foreign_model(const Blob& bytes);

}  // namespace skiff
