#pragma once

#include <string>

namespace skiff {

bool exists(const std::string& path);

// Creates the folder and those above it, where they are missing.
void make_directories(const std::string& path);

}  // namespace skiff
