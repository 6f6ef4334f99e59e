// The runs of `skiff run` where an --input is a folder.
#pragma once

#include <string>
#include <vector>

#include "tools/commands/model_arguments.h"

namespace skiff {

struct FolderRun {
  std::string name;                    // of the file, within the first folder
  std::vector<std::string> arguments;  // of --input, with a file in place of each folder
};

// One for each file in and below the folders, which are paired in the order of their names. None if
// no argument is a folder. What lies in `results` is no input. Has the reader keep the other files
// open, since a pipe can be read only once.
std::vector<FolderRun> runs_of_folders(InputReader& reader,
                                       const std::vector<std::string>& arguments,
                                       const std::string& results);

}  // namespace skiff
