#include "converter/inputs/zip_archive.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <cstring>

#include "platform/error.h"

namespace skiff {
namespace {

constexpr uint64_t kMostMembers = 4096;

void check(bool condition) { require_argument(condition, "the archive is truncated or damaged"); }

}  // namespace

// The file, as minizip reads it.
struct ZipArchive::Stream {
  Blob bytes;
  uint64_t position = 0;

  zlib_filefunc64_def functions() {
    return {.zopen64_file = [](void* self, const void*, int) { return self; },
            .zread_file = &read,
            .ztell64_file = [](void* self, void*) -> ZPOS64_T { return of(self).position; },
            .zseek64_file = &seek,
            .zclose_file = [](void*, void*) { return 0; },
            .zerror_file = [](void*, void*) { return 0; },
            .opaque = this};
  }

  static Stream& of(void* self) { return *static_cast<Stream*>(self); }

  static uLong read(void* self, void*, void* target, uLong wanted) {
    Stream& stream = of(self);
    const size_t count = std::min<uint64_t>(wanted, stream.bytes.size - stream.position);
    if (count != 0) std::memcpy(target, stream.bytes.data + stream.position, count);
    stream.position += count;
    return count;
  }

  static long seek(void* self, void*, ZPOS64_T offset, int origin) {
    Stream& stream = of(self);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += stream.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += stream.bytes.size;
    if (offset > stream.bytes.size) return -1;
    stream.position = offset;
    return 0;
  }
};

ZipArchive::ZipArchive(const Blob& bytes)
    : stream_(std::make_unique<Stream>(Stream{bytes})), zip_(nullptr, &unzClose) {
  zlib_filefunc64_def functions = stream_->functions();
  zip_.reset(unzOpen2_64("", &functions));
  unz_global_info64 directory{};
  check(zip_ != nullptr && unzGetGlobalInfo64(zip_.get(), &directory) == UNZ_OK);
  if (directory.number_entry > kMostMembers) {
    fail(Status::limit_exceeded, "the archive has ", directory.number_entry,
         " members; the limit is ", kMostMembers);
  }
  for (uint64_t index = 0; index < directory.number_entry; ++index) {
    check((index == 0 ? unzGoToFirstFile : unzGoToNextFile)(zip_.get()) == UNZ_OK);
    members_.push_back(current_member());
  }
}

ZipArchive::~ZipArchive() = default;

ZipArchive::Member ZipArchive::current_member() {
  unz64_file_pos place{};
  unz_file_info64 info{};
  check(unzGetFilePos64(zip_.get(), &place) == UNZ_OK &&
        unzGetCurrentFileInfo64(zip_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);
  std::string name(info.size_filename, '\0');
  check(unzGetCurrentFileInfo64(zip_.get(), nullptr, name.data(), name.size(), nullptr, 0, nullptr,
                                0) == UNZ_OK);
  const bool is_encrypted = (info.flag & 1) != 0;
  return {std::move(name), info.uncompressed_size,
          !is_encrypted && (info.compression_method == 0 || info.compression_method == Z_DEFLATED),
          place.pos_in_zip_directory, place.num_of_file};
}

Blob ZipArchive::unpack(const Member& member) {
  const unz64_file_pos place{member.offset, member.number};
  check(member.is_plain && unzGoToFilePos64(zip_.get(), &place) == UNZ_OK &&
        unzOpenCurrentFile(zip_.get()) == UNZ_OK);
  const Buffer content(checked_size(static_cast<int64_t>(member.size)));
  for (size_t done = 0; done < content.size();) {
    const auto step = static_cast<unsigned>(std::min<size_t>(content.size() - done, 1 << 30));
    const int count = unzReadCurrentFile(zip_.get(), content.data() + done, step);
    check(count > 0);
    done += static_cast<size_t>(count);
  }
  check(unzCloseCurrentFile(zip_.get()) == UNZ_OK);  // compares the checksum
  return content;
}

}  // namespace skiff
