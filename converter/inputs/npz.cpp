#include "converter/inputs/npz.h"

#include <algorithm>

#include "converter/inputs/npy.h"
#include "converter/inputs/zip_archive.h"
#include "platform/error.h"

namespace skiff {
namespace {

// Zeros shrink to a thousandth, so the ratio alone would refuse an empty cache or a mask.
constexpr uint64_t kAlwaysUnpacked = uint64_t{256} << 20, kMostGrowth = 32;

std::vector<ZipArchive::Member> arrays_in(const ZipArchive& archive, const Blob& bytes) {
  const uint64_t limit = std::max(kAlwaysUnpacked, kMostGrowth * bytes.size);
  uint64_t total = 0;
  std::vector<ZipArchive::Member> arrays;
  for (const ZipArchive::Member& member : archive.members()) {
    if (!member.name.ends_with(".npy")) continue;
    if (member.size > limit - total) {
      fail(Status::limit_exceeded, "the archive unpacks to more than the limit of ", limit,
           " bytes; save it with numpy.savez, which does not compress");
    }
    total += member.size;
    arrays.emplace_back(member).name.resize(member.name.size() - 4);
  }
  require_argument(!arrays.empty(), "it is a ZIP archive with no .npy arrays; unpack it");
  return arrays;
}

}  // namespace

std::vector<std::string> npz_names(const Blob& bytes) {
  std::vector<std::string> names;
  for (const ZipArchive::Member& member : arrays_in(ZipArchive(bytes), bytes))
    names.push_back(member.name);
  return names;
}

OwnedTensor read_npz(const Blob& bytes, size_t position) {
  ZipArchive archive(bytes);
  const ZipArchive::Member member = arrays_in(archive, bytes).at(position);
  require_argument(member.is_plain,
                   "the archive is encrypted, or compressed by a method that NumPy does not write");
  return read_npy(archive.unpack(member));
}

}  // namespace skiff
