#pragma once

#include <string>
#include <vector>

namespace skiff {

// Every file in and below `folder` but hidden ones, in the order of their names, or `folder` itself
// where it is a file. Links are followed. Fails if there is none.
std::vector<std::string> files_below(const std::string& folder);

}  // namespace skiff
