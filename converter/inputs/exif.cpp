#include "converter/inputs/exif.h"

#include <lib/jxl/base/exif.h>

#include <string_view>

namespace skiff {
namespace {

constexpr std::string_view kExifPrefix("Exif\0\0", 6);

const uint8_t* bytes_at(std::string_view view, size_t offset) {
  return reinterpret_cast<const uint8_t*>(view.data()) + offset;
}

// A JPEG segment is 0xff, a marker, a 16-bit length that counts itself, and the content.
std::string_view exif_of_jpeg(std::string_view rest) {
  constexpr char kApp1 = '\xe1', kStartOfScan = '\xda';
  while (rest.size() >= 4 && rest[0] == '\xff' && rest[1] != kStartOfScan) {
    const bool is_padding = rest[1] == '\xff';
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
  JxlOrientation orientation = JXL_ORIENT_IDENTITY;
  jxl::InterpretExif(exif, &orientation);
  return orientation;
}

}  // namespace skiff
