#include "converter/onnx/external_data.h"

#include <sys/stat.h>

#include <charconv>
#include <cstdlib>

#include "platform/error.h"
#include "platform/file.h"

namespace skiff::onnx {
namespace {

uint64_t parse_number(std::string_view digits) {
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  require(error == std::errc() && stop == end, Quoted{digits}, " is no offset or length");
  return value;
}

// With every link followed. Empty where there is no such file.
std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  return resolved ? resolved.get() : "";
}

}  // namespace

Blob ExternalData::read(const Pairs& entries, size_t bytes) {
  std::string_view location;
  uint64_t offset = 0;
  for (const auto& [key, value] : entries) {
    if (key == "location") location = value;
    if (key == "offset") offset = parse_number(value);
    require(key != "length" || parse_number(value) == bytes, "its external data has length ",
            Quoted{value}, ", but its type and shape take ", bytes);
  }
  const Blob& file = open(location);
  require(offset <= file.size && bytes <= file.size - offset, "its data lies beyond the end of ",
          Quoted{location});
  return file.slice(file.data + offset, bytes);
}

const Blob& ExternalData::open(std::string_view location) {
  require(!folder_.empty(), "its external data ", Quoted{location},
          " cannot be found, since the model was not read from a file");
  const auto require_inside = [&](bool inside) {
    require(inside, "its external data ", Quoted{location}, " lies outside the model's folder");
  };
  // The spelling is judged first, so that a model cannot learn which files exist elsewhere.
  require_inside(!location.starts_with('/') && location.find('\0') == std::string_view::npos &&
                 text("/", location, "/").find("/../") == std::string::npos);
  const std::string path = real_path(text(folder_, "/", location));
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail(Status::io_error, "its external data ", Quoted{location},
         " is no file in the model's folder");
  }
  const std::string folder = real_path(folder_);
  require_inside(path.starts_with(folder.ends_with('/') ? folder : folder + "/"));
  const auto known = files_.find(path);
  return known != files_.end() ? known->second : files_[path] = map_file(path);
}

}  // namespace skiff::onnx
