// The calls on files that differ between systems, for file.cpp. posix/ and windows/ each define
// them. A path is UTF-8. A descriptor is a HANDLE on Windows, where all handles fit 32 bits. A call
// that fails sets errno, and returns -1, null or false.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "platform/function_ref.h"

namespace skiff::os {

struct FileStatus {
  enum class Kind { ordinary, folder, pipe } kind;
  uint64_t size;
  uint64_t identity;  // within its volume
  bool is_sealed;
  int64_t changed_seconds, changed_nanoseconds;  // which, unlike "modified", programs do not set
};

// The nanoseconds of a sealed file's time of modification. Windows counts them in hundreds.
inline constexpr int32_t kSeal = 535'546'700;

int open_to_read(const std::string& path);
int duplicate(int descriptor);
void close_file(int descriptor);
bool read_status(int descriptor, FileStatus& status);

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close_file(number_);
  }
  int number() const { return number_; }

 private:
  int number_;
};

// Each returns how many bytes it has moved, of at most kMostAtOnce. Reading gives 0 at the end.
inline constexpr size_t kMostAtOnce = size_t{1} << 30;
int64_t read_next(int descriptor, void* bytes, size_t count);
int64_t read_at(int descriptor, void* bytes, size_t count, uint64_t offset);
int64_t write_next(int descriptor, const void* bytes, size_t count);

// A mapping's offset is a multiple of this.
size_t mapping_unit();
void* map_to_read(int descriptor, uint64_t offset, size_t length);
void unmap(void* start, size_t length);
void release_pages(void* start, size_t length);

// Has `fill` write `size` bytes to a temporary file, which then takes the place of `path`, or of
// the file that it links to. A device or a pipe is written directly.
bool replace_file(const std::string& path, uint64_t size, bool seals, FunctionRef<bool(int)> fill);

// The temporary files are named by the lowest free number. Each writer first removes the abandoned
// ones below this number.
inline constexpr int kMostWritersAtOnce = 64;
inline std::string temporary_name(int number) {
  return ".skiff-" + std::to_string(number) + ".tmp";
}

}  // namespace skiff::os
