#include "platform/directory.h"

#include <filesystem>

#include "platform/error.h"

namespace skiff {

bool exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

void make_directories(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error)
    fail(Status::io_error, "cannot create the folder ", Quoted{path}, ": ", error.message());
}

}  // namespace skiff
