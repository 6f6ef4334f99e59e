#include "converter/inputs/exif.h"

#include <lib/jxl/base/exif.h>

#include <string_view>

namespace skiff {
namespace {

constexpr std::string_view kExifPrefix("Exif\0\0", 6);

const uint8_t* bytes_at(std::string_view view, size_t offset) {
  return reinterpret_cast<const uint8_t*>(view.data()) + offset;
}

// A JPEG segment is 0xff, a marker, a 16-bit length that counts itself, and the content. Decoders
// pass over other bytes between segments.
std::string_view exif_of_jpeg(std::string_view rest) {
  constexpr char kApp1 = '\xe1', kStartOfScan = '\xda';
  while (rest.size() >= 4 && !(rest[0] == '\xff' && rest[1] == kStartOfScan)) {
    const bool is_padding = rest[0] != '\xff' || rest[1] == '\xff' || rest[1] == '\0';
    const size_t size = is_padding ? 1 : 2 + size_t{LoadBE16(bytes_at(rest, 2))};
    if (size > rest.size()) break;
    if (rest[1] == kApp1 && size > 4 && rest.substr(4).starts_with(kExifPrefix)) {
      return rest.substr(4, size - 4);
    }
    rest.remove_prefix(size);
  }
  return {};
}

// A PNG chunk is a 32-bit length, a type, the content and a checksum.
std::string_view exif_of_png(std::string_view rest) {
  constexpr size_t kOverhead = 12;
  while (rest.size() >= kOverhead) {
    const size_t size = LoadBE32(bytes_at(rest, 0));
    if (size > rest.size() - kOverhead) break;
    if (rest.substr(4, 4) == "eXIf") return rest.substr(8, size);
    rest.remove_prefix(kOverhead + size);
  }
  return {};
}

}  // namespace

int exif_orientation(const Blob& picture) {
  const std::string_view file(picture.as<char>(), picture.size);
  std::string_view found;
  if (file.starts_with("\xff\xd8")) found = exif_of_jpeg(file.substr(2));
  if (file.starts_with("\x89PNG\r\n\x1a\n")) found = exif_of_png(file.substr(8));
  if (found.starts_with(kExifPrefix)) found.remove_prefix(kExifPrefix.size());
  std::vector<uint8_t> exif(found.begin(), found.end());
  exif.resize(exif.size() + 4);  // libjxl passes over a tag that ends the data
  const size_t at = jxl::FindExifTagPosition(exif, jxl::kExifOrientationTag);
  if (at == 0) return 1;
  // The tag's type, count and value. It should be a SHORT, but some writers make it a LONG.
  constexpr uint32_t kShort = 3, kLong = 4;
  const bool is_big_endian = exif[0] == 'M';
  const auto load = [&](size_t offset, uint32_t type) -> uint32_t {
    const uint8_t* field = &exif[at + offset];
    if (type == kLong) return is_big_endian ? LoadBE32(field) : LoadLE32(field);
    return is_big_endian ? LoadBE16(field) : LoadLE16(field);
  };
  const uint32_t type = load(0, kShort), value = load(6, type);
  const bool is_valid = (type == kShort || type == kLong) && load(2, kLong) == 1;
  return is_valid && value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

}  // namespace skiff
