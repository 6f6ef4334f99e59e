#include "converter/inputs/folder.h"

#include <algorithm>
#include <filesystem>

#include "platform/error.h"
#include "platform/paths.h"

namespace skiff {

namespace fs = std::filesystem;

namespace {

// Windows hides its own files by an attribute, which a copy loses.
bool is_hidden(const fs::path& name) {
  return name.native().starts_with('.') || name == "Thumbs.db" || name == "desktop.ini" ||
         name == "Desktop.ini";
}

// Whether a link leads back to one of the `depth` + 1 folders that it lies in.
bool closes_circle(const fs::path& link, int depth) {
  std::error_code ignored;
  for (fs::path above = link.parent_path(); depth-- >= 0; above = above.parent_path()) {
    if (fs::equivalent(link, above, ignored)) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> files_below(const std::string& folder) {
  std::vector<std::string> files;
  std::error_code error, ignored;
  if (fs::is_regular_file(to_path(folder), ignored)) return {folder};
  constexpr auto kFollow = fs::directory_options::follow_directory_symlink;
  for (fs::recursive_directory_iterator entry(to_path(folder), kFollow, error);
       !error && entry != fs::end(entry); entry.increment(error)) {
    if (is_hidden(entry->path().filename())) {
      entry.disable_recursion_pending();
    } else if (entry->is_directory(ignored)) {
      if (closes_circle(entry->path(), entry.depth())) entry.disable_recursion_pending();
    } else {
      entry.disable_recursion_pending();
      files.push_back(to_name(entry->path()));
      // Opening a pipe could wait for ever. A broken link fails when its turn comes.
      require_argument(!entry->is_other(ignored), "cannot read ", Quoted{files.back()},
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
