#pragma once

#include <string>

namespace skiff {

bool exists(const std::string& path);
bool is_folder(const std::string& path);

// Does nothing where that fails.
void remove_file(const std::string& path);

// Creates the folder and those above it, where they are missing.
void make_directories(const std::string& path);

}  // namespace skiff
