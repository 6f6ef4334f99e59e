#include "platform/file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "platform/error.h"
#include "platform/limit.h"
#include "platform/system_files.h"

namespace skiff {
namespace {

[[noreturn]] void fail_on(const char* action, const std::string& path, int code) {
  fail(Status::io_error, "cannot ", action, " ", Quoted{path}, ": ", std::strerror(code));
}

Blob read_pipe(int descriptor, const std::string& path, int64_t option) {
  // It is held twice, and may never end.
  const int64_t most = std::min<int64_t>(option, INT32_MAX);
  std::string bytes;
  char chunk[4096];
  while (const int64_t count = os::read_next(descriptor, chunk, sizeof chunk)) {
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
      const int64_t count =
          os::write_next(descriptor, part.data + done, std::min(part.size - done, os::kMostAtOnce));
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) done += static_cast<size_t>(count);
    }
    drop_pages(part);
  }
  return true;
}

// A model this small may run so briefly that asking for its file's size would show.
constexpr uint64_t kLargestCopy = 256 << 10;

Blob read_range(int descriptor, uint64_t offset, size_t length) {
  const Buffer bytes(length);
  for (size_t done = 0; done < length;) {
    const int64_t count =
        os::read_at(descriptor, bytes.data() + done, length - done, offset + done);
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
  int descriptor;         // -1 unless guarded
  uint64_t least, most;   // the sizes that the file may have
  os::FileStatus status;  // when it was mapped

  void operator()(void* start) const {
    os::unmap(start, span);
    if (descriptor >= 0) os::close_file(descriptor);
  }
};

const Mapping* mapping_of(const Blob& blob) {
  return blob.mapped ? std::get_deleter<Mapping>(blob.owner) : nullptr;
}

}  // namespace

Blob map_file(const std::string& path, Guarded guarded, std::optional<int64_t> most_piped) {
  const os::Descriptor file(os::open_to_read(path));
  os::FileStatus status{};
  if (file.number() < 0 || !os::read_status(file.number(), status)) fail_on("open", path, errno);
  if (status.kind == os::FileStatus::Kind::folder) fail_on("open", path, EISDIR);
  if (status.kind == os::FileStatus::Kind::pipe)
    return read_pipe(file.number(), path, most_piped.value_or(INT32_MAX));
  return map_descriptor(file.number(), 0, 0, guarded);
}

Blob map_descriptor(int descriptor, uint64_t offset, uint64_t length, Guarded guarded) {
  os::FileStatus status{};
  if (!os::read_status(descriptor, status)) {
    fail(Status::io_error, "cannot use file descriptor ", descriptor, ": ", std::strerror(errno));
  }
  const uint64_t file_size = status.size;
  require_argument(offset <= file_size && length <= file_size - offset, "offset ", offset,
                   " and length ", length, " lie outside a file of ", file_size, " bytes");
  if (length == 0) length = file_size - offset;
  if (length == 0) return {};
  if (guarded == Guarded::yes && length <= kLargestCopy) {
    return read_range(descriptor, offset, static_cast<size_t>(length));
  }
  const size_t lead = offset % os::mapping_unit();
  const size_t span = checked_size(static_cast<int64_t>(length + lead));
  void* pages = os::map_to_read(descriptor, offset - lead, span);
  if (pages == nullptr) {
    fail(errno == ENOMEM ? Status::out_of_memory : Status::io_error,
         "cannot map the file: ", std::strerror(errno));
  }
  // An archive may grow. A file that was the model alone, and is longer now, has been overwritten.
  const Mapping mapping{span, guarded == Guarded::yes ? os::duplicate(descriptor) : -1,
                        offset + length, length == file_size ? length : UINT64_MAX, status};
  std::shared_ptr<const void> owner(pages, mapping);
  return {static_cast<const std::byte*>(pages) + lead, span - lead, std::move(owner), true};
}

void check_mapping(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  os::FileStatus status{};
  if (mapping == nullptr || !os::read_status(mapping->descriptor, status)) return;
  if (status.size < mapping->least || status.size > mapping->most) {
    fail(Status::io_error, "the model's file was truncated or overwritten after it was loaded; ",
         "load it again, and replace such a file only by a rename");
  }
}

bool is_sealed(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  return mapping != nullptr && mapping->status.is_sealed;
}

std::string stamp_of(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  if (mapping == nullptr) return "";
  const os::FileStatus& status = mapping->status;
  return text(status.identity, " ", mapping->least, " ", status.changed_seconds, " ",
              status.changed_nanoseconds);
}

void drop_pages(const Blob& blob) {
  const Mapping* mapping = mapping_of(blob);
  if (mapping == nullptr || blob.size < os::mapping_unit()) return;
  // Linux answers a fault by mapping an aligned run of this many bytes. No system has larger pages.
  constexpr size_t kRun = 64 << 10;
  auto* const start = static_cast<std::byte*>(const_cast<void*>(blob.owner.get()));
  const size_t lead = reinterpret_cast<uintptr_t>(start) % kRun;
  const size_t from = static_cast<size_t>(blob.data - start) + lead;
  const size_t first = std::max(from / kRun * kRun, lead) - lead;
  const size_t last = std::min(align_up(from + blob.size, kRun) - lead, mapping->span);
  os::release_pages(start + first, last - first);
}

uint64_t total_size(std::span<const Blob> parts) {
  uint64_t total = 0;
  for (const Blob& part : parts) total += part.size;
  return total;
}

void write_file(const std::string& path, std::span<const Blob> parts, Sealed sealed) {
  const auto fill = [&](int descriptor) { return write_all(descriptor, parts); };
  if (!os::replace_file(path, total_size(parts), sealed == Sealed::yes, fill))
    fail_on("write", path, errno);
}

}  // namespace skiff
