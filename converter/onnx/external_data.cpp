#include "converter/onnx/external_data.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "platform/error.h"
#include "platform/file.h"
#include "platform/paths.h"
#include "runtime/format/foreign_files.h"

namespace skiff::onnx {
namespace {

namespace fs = std::filesystem;

uint64_t parse_number(std::string_view digits) {
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  require(error == std::errc() && stop == end, Quoted{digits}, " is no offset or length");
  return value;
}

fs::path real_folder_of(const fs::path& file) {
  return real_path(file.has_parent_path() ? file.parent_path() : ".");
}

// The folders through which a link leads, one for each step. None for an ordinary file.
std::vector<fs::path> folders_behind(fs::path link) {
  constexpr size_t kMostSteps = 40;  // as in Linux
  std::vector<fs::path> folders;
  while (folders.size() < kMostSteps) {
    std::error_code error;
    const fs::path target = fs::read_symlink(link, error);
    if (error) break;
    link = real_folder_of(link) / target;
    folders.push_back(real_folder_of(link));
  }
  return folders;
}

// Hugging Face's CACHE/REPOSITORY/blobs may hold further links, to CACHE/blobs/XX/HASH, where its
// repositories share large files. It marks that folder as its own.
bool is_shared_blob(const fs::path& file, const fs::path& blobs) {
  const fs::path store = blobs.parent_path().parent_path() / "blobs";
  std::error_code error;
  return blobs.filename() == "blobs" && file.parent_path().parent_path() == store &&
         fs::exists(store / ".huggingface-shared-blobs", error);
}

// Whether `data` leads to where the link `model` does.
bool is_linked_alike(const fs::path& data, const fs::path& model) {
  const fs::path file = real_path(data);
  const std::vector<fs::path> allowed = folders_behind(model);
  const std::vector<fs::path> passed = folders_behind(data);
  return std::any_of(passed.begin(), passed.end(), [&](const fs::path& folder) {
    return std::count(allowed.begin(), allowed.end(), folder) != 0 &&
           (folder == file.parent_path() || is_shared_blob(file, folder));
  });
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
          Quoted{location}, ", which has ", file.size, " bytes");
  return file.slice(file.data + offset, bytes);
}

const Blob& ExternalData::open(std::string_view location) {
  require(!model_path_.empty(), "its external data ", Quoted{location},
          " cannot be found, since the model was not read from a file");
  const auto require_inside = [&](bool inside, const char* remedy) {
    require(inside, "its external data ", Quoted{location}, " lies outside the model's folder; ",
            remedy);
  };
  // The spelling is judged first, so that a model cannot learn which files exist elsewhere.
  const fs::path relative = to_path(location);
  require_inside(!relative.has_root_path() && location.find('\0') == std::string_view::npos &&
                     std::find(relative.begin(), relative.end(), "..") == relative.end(),
                 "save the model again with its data beside it");
  const fs::path folder = real_folder_of(to_path(model_path_));
  const fs::path named = folder / relative;
  const std::string path = to_name(real_path(named));
  if (const auto known = files_.find(path); known != files_.end()) return known->second;
  std::error_code error;
  if (folder.empty() || !fs::is_regular_file(to_path(path), error)) {
    fail(Status::io_error, "its external data ", Quoted{location},
         " is no file in the model's folder; ",
         folder.filename() == "blobs" || folder.parent_path().filename() == "blobs"
             ? "give the model's path under snapshots/, not that of its blob"
             : "download or copy it there");
  }
  require_inside(
      path.starts_with(to_name(folder / "")) || is_linked_alike(named, to_path(model_path_)),
      "copy the file that the link leads to beside the model, in the link's place");
  const Blob file = map_file(path);
  // Even where it is long enough, since its text would pass for weights.
  const ForeignFile foreign = identify_foreign_file(file);
  require(!foreign.is_failed_download(), "its external data ", Quoted{location}, " is ",
          foreign.name, "; ", foreign.remedy());
  return files_[path] = file;
}

}  // namespace skiff::onnx
