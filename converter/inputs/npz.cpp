#include "converter/inputs/npz.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <cstring>

#include "converter/inputs/npy.h"
#include "platform/error.h"

namespace skiff {
namespace {

constexpr uint64_t kMostMembers = 4096;
// Zeros shrink to a thousandth, so the ratio alone would refuse an empty cache or a mask.
constexpr uint64_t kAlwaysUnpacked = uint64_t{256} << 20, kMostGrowth = 32;

void check(bool condition) { require_argument(condition, "the archive is truncated or damaged"); }

// The file, as minizip reads it.
struct Stream {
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

class Archive {
 public:
  struct Member {
    std::string name;
    unz_file_info64 info;
    unz64_file_pos place;
  };

  explicit Archive(const Blob& bytes) : stream_{bytes} {
    zlib_filefunc64_def functions = stream_.functions();
    zip_.reset(unzOpen2_64("", &functions));
    unz_global_info64 directory{};
    check(zip_ != nullptr && unzGetGlobalInfo64(zip_.get(), &directory) == UNZ_OK);
    if (directory.number_entry > kMostMembers) {
      fail(Status::limit_exceeded, "the archive has ", directory.number_entry,
           " members; the limit is ", kMostMembers);
    }
    const uint64_t limit = std::max(kAlwaysUnpacked, kMostGrowth * bytes.size);
    uint64_t total = 0;
    for (uint64_t index = 0; index < directory.number_entry; ++index) {
      check((index == 0 ? unzGoToFirstFile : unzGoToNextFile)(zip_.get()) == UNZ_OK);
      Member member = current_member();
      if (!member.name.ends_with(".npy")) continue;
      member.name.resize(member.name.size() - 4);
      if (member.info.uncompressed_size > limit - total) {
        fail(Status::limit_exceeded, "the archive unpacks to more than the limit of ", limit,
             " bytes; save it with numpy.savez, which does not compress");
      }
      total += member.info.uncompressed_size;
      arrays_.push_back(std::move(member));
    }
    require_argument(!arrays_.empty(), "it is a ZIP archive with no .npy arrays; unpack it");
  }

  const std::vector<Member>& arrays() const { return arrays_; }

  Blob unpack(const Member& member) {
    const unz_file_info64& info = member.info;
    const bool is_encrypted = (info.flag & 1) != 0;
    require_argument(
        !is_encrypted && (info.compression_method == 0 || info.compression_method == Z_DEFLATED),
        "the archive is encrypted, or compressed by a method that NumPy does not write");
    check(unzGoToFilePos64(zip_.get(), &member.place) == UNZ_OK &&
          unzOpenCurrentFile(zip_.get()) == UNZ_OK);
    const Buffer content(checked_size(static_cast<int64_t>(info.uncompressed_size)));
    for (size_t done = 0; done < content.size();) {
      const auto step = static_cast<unsigned>(std::min<size_t>(content.size() - done, 1 << 30));
      const int count = unzReadCurrentFile(zip_.get(), content.data() + done, step);
      check(count > 0);
      done += static_cast<size_t>(count);
    }
    check(unzCloseCurrentFile(zip_.get()) == UNZ_OK);  // compares the checksum
    return content;
  }

 private:
  Member current_member() {
    Member member{};
    check(unzGetFilePos64(zip_.get(), &member.place) == UNZ_OK &&
          unzGetCurrentFileInfo64(zip_.get(), &member.info, nullptr, 0, nullptr, 0, nullptr, 0) ==
              UNZ_OK);
    member.name.resize(member.info.size_filename);
    check(unzGetCurrentFileInfo64(zip_.get(), nullptr, member.name.data(), member.name.size(),
                                  nullptr, 0, nullptr, 0) == UNZ_OK);
    return member;
  }

  Stream stream_;
  std::unique_ptr<void, int (*)(unzFile)> zip_{nullptr, &unzClose};
  std::vector<Member> arrays_;
};

}  // namespace

std::vector<std::string> npz_names(const Blob& bytes) {
  const Archive archive(bytes);
  std::vector<std::string> names;
  for (const Archive::Member& member : archive.arrays()) names.push_back(member.name);
  return names;
}

OwnedTensor read_npz(const Blob& bytes, size_t position) {
  Archive archive(bytes);
  return read_npy(archive.unpack(archive.arrays().at(position)));
}

}  // namespace skiff
