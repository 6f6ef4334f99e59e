// Skiff's file names are UTF-8 on every system. On Windows, std::filesystem would read a plain
// string in another encoding, so names go to it and come from it only through these.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace skiff {

inline std::filesystem::path to_path(std::string_view name) {
  return std::u8string_view(reinterpret_cast<const char8_t*>(name.data()), name.size());
}

// With forward slashes, which Windows takes too. generic_u8string() would merge the two that begin
// the path of a network share.
inline std::string to_name(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  std::string name(text.begin(), text.end());
  std::replace(name.begin(), name.end(), char{std::filesystem::path::preferred_separator}, '/');
  return name;
}

// Absolute, and with every link followed. Empty where there is no such file.
inline std::filesystem::path real_path(const std::filesystem::path& path) {
  std::error_code error;
#ifdef _WIN32  // where MinGW's canonical() knows neither links nor network shares
  const std::unique_ptr<wchar_t, void (*)(void*)> full(_wfullpath(nullptr, path.c_str(), 0),
                                                       std::free);
  return full && std::filesystem::exists(path, error) ? full.get() : L"";
#else
  return std::filesystem::canonical(path, error);
#endif
}

}  // namespace skiff
