#include "platform/directory.h"

#include "platform/error.h"
#include "platform/paths.h"

namespace skiff {

bool exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(to_path(path), error);
}

bool is_folder(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(to_path(path), error);
}

void remove_file(const std::string& path) {
  std::error_code error;
  std::filesystem::remove(to_path(path), error);
}

void make_directories(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(to_path(path), error);
  if (error)
    fail(Status::io_error, "cannot create the folder ", Quoted{path}, ": ", error.message());
}

}  // namespace skiff
