#include "platform/system_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace skiff::os {
namespace {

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

// Writing beyond the process's limit would raise SIGXFSZ, which ends most programs.
bool fits_size_limit(uint64_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
         size <= limit.rlim_cur;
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

bool failing_with(int code) {
  errno = code;
  return false;
}

}  // namespace

int open_to_read(const std::string& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC); }
int duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

void close_file(int descriptor) {
  const int earlier_failure = errno;
  close(descriptor);
  errno = earlier_failure;
}

bool read_status(int descriptor, FileStatus& status) {
  struct stat found {};
  if (fstat(descriptor, &found) != 0) return false;
  status = {S_ISDIR(found.st_mode)    ? FileStatus::Kind::folder
            : S_ISFIFO(found.st_mode) ? FileStatus::Kind::pipe
                                      : FileStatus::Kind::ordinary,
            static_cast<uint64_t>(found.st_size),
            found.st_ino,
            modified(found).tv_nsec == kSeal,
            changed(found).tv_sec,
            changed(found).tv_nsec};
  return true;
}

int64_t read_next(int descriptor, void* bytes, size_t count) {
  return read(descriptor, bytes, count);
}

int64_t read_at(int descriptor, void* bytes, size_t count, uint64_t offset) {
  return pread(descriptor, bytes, count, static_cast<off_t>(offset));
}

int64_t write_next(int descriptor, const void* bytes, size_t count) {
  return write(descriptor, bytes, count);
}

size_t mapping_unit() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void* map_to_read(int descriptor, uint64_t offset, size_t length) {
  void* pages =
      mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor, static_cast<off_t>(offset));
  return pages == MAP_FAILED ? nullptr : pages;
}

void unmap(void* start, size_t length) { munmap(start, length); }
void release_pages(void* start, size_t length) { madvise(start, length, MADV_DONTNEED); }

bool replace_file(const std::string& path, uint64_t size, bool seals, FunctionRef<bool(int)> fill) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const Descriptor device(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return device.number() >= 0 && fill(device.number());
  }
  if (!fits_size_limit(size)) return failing_with(EFBIG);
  char resolved[PATH_MAX];
  if (exists && realpath(path.c_str(), resolved) == nullptr) return false;
  const std::string target = exists ? resolved : path;
  const std::string folder = target.substr(0, target.rfind('/') + 1);
  for (int number = 0; number < kMostWritersAtOnce; ++number)
    remove_if_abandoned(folder + temporary_name(number));
  for (int number = 0;; ++number) {
    const std::string temporary = folder + temporary_name(number);
    const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.number() < 0 && errno != EEXIST) return false;
    if (file.number() < 0 || lock(file, temporary) == Lock::taken) continue;
    if (exists) fchmod(file.number(), old.st_mode & 0777);
    if (fill(file.number()) && fsync(file.number()) == 0) {
      if (seals) seal(file.number());
      if (std::rename(temporary.c_str(), target.c_str()) == 0) return true;
    }
    const int code = errno;
    unlink(temporary.c_str());
    return failing_with(code);
  }
}

}  // namespace skiff::os
