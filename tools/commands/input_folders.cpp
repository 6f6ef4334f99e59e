#include "tools/commands/input_folders.h"

#include <filesystem>

#include "converter/inputs/folder.h"
#include "platform/directory.h"
#include "platform/paths.h"

namespace skiff {
namespace {

namespace fs = std::filesystem;

// Relative to the folder. The results of an earlier command may lie within it.
std::vector<fs::path> inputs_in(const std::string& folder, const std::string& results) {
  std::error_code ignored;
  require_argument(results.empty() || !fs::equivalent(to_path(folder), to_path(results), ignored),
                   "the outputs would mix with the inputs in ", Quoted{folder},
                   "; give another --output-dir");
  const fs::path own =
      results.empty() ? fs::path()
                      : real_path(to_path(results)).lexically_relative(real_path(to_path(folder)));
  std::vector<fs::path> names;
  for (const std::string& file : files_below(folder)) {
    fs::path name = to_path(file).lexically_relative(to_path(folder));
    if (own.empty() || !to_name(name).starts_with(to_name(own / "")))
      names.push_back(std::move(name));
  }
  require_argument(!names.empty(), "the folder ", Quoted{folder}, " holds only outputs");
  return names;
}

}  // namespace

std::vector<FolderRun> runs_of_folders(InputReader& reader,
                                       const std::vector<std::string>& arguments,
                                       const std::string& results) {
  std::vector<FolderRun> runs;
  std::vector<std::string> plain;
  for (size_t position = 0; position < arguments.size(); ++position) {
    const size_t start = reader.path_start(arguments[position]);
    const std::string path = arguments[position].substr(start);
    if (!is_folder(path)) {
      plain.push_back(path);
      continue;
    }
    const std::vector<fs::path> names = inputs_in(path, results);
    if (runs.empty()) {
      for (const fs::path& name : names) runs.push_back({to_name(name), arguments});
    }
    require_argument(names.size() == runs.size(), "the folder ", Quoted{path}, " has ",
                     names.size(), " files, but the first has ", runs.size());
    for (size_t run = 0; run < runs.size(); ++run)
      runs[run].arguments[position] =
          arguments[position].substr(0, start) + to_name(to_path(path) / names[run]);
  }
  if (runs.empty()) return runs;
  for (const std::string& path : plain) reader.keep_open(path);
  return runs;
}

}  // namespace skiff
