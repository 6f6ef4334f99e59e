#include "converter/inputs/folder.h"

#include <algorithm>
#include <filesystem>

#include "platform/error.h"

namespace skiff {

namespace fs = std::filesystem;

std::vector<std::string> files_below(const std::string& folder) {
  std::vector<std::string> files;
  std::error_code error;
  if (fs::is_regular_file(folder, error)) return {folder};
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(ignored)) {
      files.push_back(entry->path().string());
      require_argument(entry->is_regular_file(ignored), "cannot read ", Quoted{files.back()},
                       ": it is no ordinary file");
    }
  }
  if (error) {
    fail(Status::io_error, "cannot read the folder ", Quoted{folder}, ": ", error.message());
  }
  require_argument(!files.empty(), "the folder ", Quoted{folder}, " is empty");
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace skiff
