#include "platform/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "platform/error.h"
#include "platform/limit.h"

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

Blob read_pipe(int descriptor, const std::string& path, int64_t option) {
  // It is held twice, and may never end.
  const int64_t most = std::min<int64_t>(option, INT32_MAX);
  std::string bytes;
  char chunk[4096];
  while (const ssize_t count = read(descriptor, chunk, sizeof chunk)) {
    if (count < 0 && errno != EINTR) fail_on("read", path, errno);
    if (count > 0) bytes.append(chunk, static_cast<size_t>(count));
    if (static_cast<int64_t>(bytes.size()) > most) {
      fail(Status::limit_exceeded, Quoted{path}, " is above the limit of ", most, " bytes",
           most < INT32_MAX ? text(SetBy{"max_file_bytes"}) : " for a pipe");
    }
  }
  return Blob::copy_of(bytes.data(), bytes.size());
}

bool write_all(int descriptor, std::span<const Blob> parts) {
  for (const Blob& part : parts) {
    for (size_t done = 0; done < part.size;) {
      constexpr size_t kMostAtOnce = size_t{1} << 30;  // macOS refuses 2 GiB
      const ssize_t count =
          write(descriptor, part.data + done, std::min(part.size - done, kMostAtOnce));
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) done += static_cast<size_t>(count);
    }
    drop_pages(part);
  }
  return true;
}

// Writing beyond the process's limit would raise SIGXFSZ, which ends most programs.
bool fits_size_limit(std::span<const Blob> parts) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
         total_size(parts) <= limit.rlim_cur;
}

// The nanoseconds of a sealed file's time of modification.
constexpr long kSeal = 535'546'700;

#ifdef __APPLE__
timespec modified(const struct stat& status) { return status.st_mtimespec; }
timespec changed(const struct stat& status) { return status.st_ctimespec; }
#else
timespec modified(const struct stat& status) { return status.st_mtim; }
timespec changed(const struct stat& status) { return status.st_ctim; }
#endif

// A failure leaves the file unsealed, which is always safe.
void seal(int descriptor) {
  const timespec times[] = {{0, UTIME_OMIT}, {std::time(nullptr) - 1, kSeal}};
  futimens(descriptor, times);
}

enum class Lock { held, taken, unsupported };

// A temporary file is renamed or removed only by whoever holds its lock, which a kill releases.
Lock lock(const Descriptor& file, const std::string& name) {
  if (flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? Lock::taken : Lock::unsupported;
  }
  struct stat opened {};
  struct stat named {};
  const bool still_there = fstat(file.number(), &opened) == 0 && lstat(name.c_str(), &named) == 0 &&
                           opened.st_ino == named.st_ino;
  return still_there ? Lock::held : Lock::taken;
}

void remove_if_abandoned(const std::string& name) {
  const Descriptor file(open(name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.number() >= 0 && lock(file, name) == Lock::held) unlink(name.c_str());
}

// A model this small may run so briefly that asking for its file's size would show.
constexpr uint64_t kLargestCopy = 256 << 10;

Blob read_range(int descriptor, uint64_t offset, size_t length) {
  const Buffer bytes(length);
  for (size_t done = 0; done < length;) {
    const ssize_t count =
        pread(descriptor, bytes.data() + done, length - done, static_cast<off_t>(offset + done));
    if (count > 0) {
      done += static_cast<size_t>(count);
    } else if (count == 0 || errno != EINTR) {
      fail(Status::io_error,
           "cannot read the file: ", count == 0 ? "it has shrunk" : std::strerror(errno));
    }
  }
  return bytes;
}

// The deleter of a mapped blob's owner.
struct Mapping {
  size_t span;
  int descriptor;        // -1 unless guarded
  uint64_t least, most;  // the sizes that the file may have
  struct stat status;    // when it was mapped

  void operator()(void* start) const {
    munmap(start, span);
    if (descriptor >= 0) close(descriptor);
  }
};

const Mapping* mapping_of(const Blob& blob) {
  return blob.mapped ? std::get_deleter<Mapping>(blob.owner) : nullptr;
}

}  // namespace

Blob map_file(const std::string& path, Guarded guarded, std::optional<int64_t> most_piped) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_on("open", path, errno);
  if (S_ISDIR(status.st_mode)) fail_on("open", path, EISDIR);
  if (S_ISFIFO(status.st_mode))
    return read_pipe(file.number(), path, most_piped.value_or(INT32_MAX));
  return map_descriptor(file.number(), 0, 0, guarded);
}

Blob map_descriptor(int descriptor, uint64_t offset, uint64_t length, Guarded guarded) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) {
    fail(Status::io_error, "cannot use file descriptor ", descriptor, ": ", std::strerror(errno));
  }
  const auto file_size = static_cast<uint64_t>(status.st_size);
  require_argument(offset <= file_size && length <= file_size - offset, "offset ", offset,
                   " and length ", length, " lie outside a file of ", file_size, " bytes");
  if (length == 0) length = file_size - offset;
  if (length == 0) return {};
  if (guarded == Guarded::yes && length <= kLargestCopy) {
    return read_range(descriptor, offset, static_cast<size_t>(length));
  }
  const size_t lead = offset % page_size();
  const size_t span = checked_size(static_cast<int64_t>(length + lead));
  void* pages =
      mmap(nullptr, span, PROT_READ, MAP_PRIVATE, descriptor, static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) {
    fail(errno == ENOMEM ? Status::out_of_memory : Status::io_error,
         "cannot map the file: ", std::strerror(errno));
  }
  // An archive may grow. A file that was the model alone, and is longer now, has been overwritten.
  const Mapping mapping{span, guarded == Guarded::yes ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1,
                        offset + length, length == file_size ? length : UINT64_MAX, status};
  std::shared_ptr<const void> owner(pages, mapping);
  return {static_cast<const std::byte*>(pages) + lead, span - lead, std::move(owner), true};
}

void check_mapping(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  struct stat status {};
  if (mapping == nullptr || fstat(mapping->descriptor, &status) != 0) return;
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size < mapping->least || size > mapping->most) {
    fail(Status::io_error, "the model's file was truncated or overwritten after it was loaded; ",
         "load it again, and replace such a file only by a rename");
  }
}

bool is_sealed(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  return mapping != nullptr && modified(mapping->status).tv_nsec == kSeal;
}

// A program can set the time of modification, but not that of the last change.
std::string stamp_of(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  if (mapping == nullptr) return "";
  const timespec time = changed(mapping->status);
  return text(uint64_t{mapping->status.st_ino}, " ", mapping->least, " ", int64_t{time.tv_sec}, " ",
              int64_t{time.tv_nsec});
}

void drop_pages(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  if (mapping == nullptr || blob.size < page_size()) return;
  // Linux answers a fault by mapping an aligned run of this many bytes. No system has larger pages.
  constexpr size_t kRun = 64 << 10;
  auto* const start = static_cast<std::byte*>(const_cast<void*>(blob.owner.get()));
  const size_t lead = reinterpret_cast<uintptr_t>(start) % kRun;
  const size_t from = static_cast<size_t>(blob.data - start) + lead;
  const size_t first = std::max(from / kRun * kRun, lead) - lead;
  const size_t last = std::min(align_up(from + blob.size, kRun) - lead, mapping->span);
  madvise(start + first, last - first, MADV_DONTNEED);
}

uint64_t total_size(std::span<const Blob> parts) {
  uint64_t total = 0;
  for (const Blob& part : parts) total += part.size;
  return total;
}

void write_file(const std::string& path, std::span<const Blob> parts, Sealed sealed) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    // Renaming would replace the device or pipe itself.
    const Descriptor device(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (device.number() < 0 || !write_all(device.number(), parts)) fail_on("write", path, errno);
    return;
  }
  if (!fits_size_limit(parts)) fail_on("write", path, EFBIG);
  char resolved[PATH_MAX];
  if (exists && realpath(path.c_str(), resolved) == nullptr) fail_on("write", path, errno);
  const std::string target = exists ? resolved : path;
  const auto temporary_name = [&](int number) {
    return text(target.substr(0, target.rfind('/') + 1), ".skiff-", number, ".tmp");
  };
  constexpr int kMostWritersAtOnce = 64;  // what further ones leave behind stays
  for (int number = 0; number < kMostWritersAtOnce; ++number)
    remove_if_abandoned(temporary_name(number));
  for (int number = 0;; ++number) {
    const std::string temporary = temporary_name(number);
    const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.number() < 0 && errno != EEXIST) fail_on("write", path, errno);
    if (file.number() < 0 || lock(file, temporary) == Lock::taken) continue;
    if (exists) fchmod(file.number(), old.st_mode & 0777);
    if (write_all(file.number(), parts) && fsync(file.number()) == 0) {
      if (sealed == Sealed::yes) seal(file.number());
      if (std::rename(temporary.c_str(), target.c_str()) == 0) return;
    }
    const int code = errno;
    unlink(temporary.c_str());
    fail_on("write", path, code);
  }
}

}  // namespace skiff
