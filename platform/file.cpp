#include "platform/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "platform/error.h"

namespace skiff {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int number() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_on(const char* action, const std::string& path, int code) {
  fail(Status::io_error, "cannot ", action, " ", Quoted{path}, ": ", std::strerror(code));
}

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

Blob read_pipe(int descriptor, const std::string& path) {
  constexpr size_t kLongestPipe = size_t{1} << 30;
  std::string bytes;
  char chunk[4096];
  while (const ssize_t count = read(descriptor, chunk, sizeof chunk)) {
    if (count < 0 && errno != EINTR) fail_on("read", path, errno);
    if (count > 0) bytes.append(chunk, static_cast<size_t>(count));
    if (bytes.size() > kLongestPipe) fail_on("read", path, EFBIG);
  }
  return Blob::copy_of(bytes.data(), bytes.size());
}

bool write_all(int descriptor, std::span<const Blob> parts) {
  for (const Blob& part : parts) {
    for (size_t done = 0; done < part.size;) {
      const ssize_t count = write(descriptor, part.data + done, part.size - done);
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) done += static_cast<size_t>(count);
    }
  }
  return true;
}

}  // namespace

Blob map_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_on("open", path, errno);
  if (S_ISDIR(status.st_mode)) fail_on("open", path, EISDIR);
  if (S_ISFIFO(status.st_mode)) return read_pipe(file.number(), path);
  return map_descriptor(file.number(), 0, 0);
}

Blob map_descriptor(int descriptor, uint64_t offset, uint64_t length) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) {
    fail(Status::io_error, "cannot use file descriptor ", descriptor, ": ", std::strerror(errno));
  }
  const auto file_size = static_cast<uint64_t>(status.st_size);
  require_argument(offset <= file_size && length <= file_size - offset, "offset ", offset,
                   " and length ", length, " lie outside a file of ", file_size, " bytes");
  if (length == 0) length = file_size - offset;
  if (length == 0) return {};
  const size_t lead = offset % page_size();
  const size_t span = checked_size(static_cast<int64_t>(length + lead));
  void* pages =
      mmap(nullptr, span, PROT_READ, MAP_PRIVATE, descriptor, static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) {
    fail(errno == ENOMEM ? Status::out_of_memory : Status::io_error,
         "cannot map the file: ", std::strerror(errno));
  }
  std::shared_ptr<void> owner(pages, [span](void* start) { munmap(start, span); });
  return {static_cast<const std::byte*>(pages) + lead, span - lead, std::move(owner), true};
}

void drop_pages(const Blob& blob) {
  if (!blob.mapped) return;
  const size_t page = page_size();
  const auto address = reinterpret_cast<uintptr_t>(blob.data);
  const size_t lead = align_up(address, page) - address;
  if (blob.size < lead + page) return;
  madvise(const_cast<std::byte*>(blob.data) + lead, (blob.size - lead) / page * page,
          MADV_DONTNEED);
}

void write_file(const std::string& path, std::span<const Blob> parts) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    // Renaming would replace the device or pipe itself.
    const Descriptor target(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (target.number() < 0 || !write_all(target.number(), parts)) fail_on("write", path, errno);
    return;
  }
  static std::atomic<unsigned> serial{0};
  const std::string temporary =
      text(path.substr(0, path.rfind('/') + 1), ".skiff-", getpid(), "-", serial++, ".tmp");
  unlink(temporary.c_str());  // left by a killed process that had our number
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.number() < 0) fail_on("write", path, errno);
  if (!write_all(file.number(), parts) || fsync(file.number()) != 0 ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    fail_on("write", path, code);
  }
}

}  // namespace skiff
