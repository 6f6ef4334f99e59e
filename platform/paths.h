// Skiff's file names are UTF-8 on every system. On Windows, std::filesystem would read a plain
// string in another encoding, so names go to it and come from it only through these.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace skiff {

inline std::filesystem::path to_path(std::string_view name) {
  return std::u8string_view(reinterpret_cast<const char8_t*>(name.data()), name.size());
}

// With forward slashes, which Windows takes too.
inline std::string to_name(const std::filesystem::path& path) {
  const std::u8string name = path.generic_u8string();
  return {name.begin(), name.end()};
}

}  // namespace skiff
