#include "converter/inputs/picture.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "converter/inputs/exif.h"
#include "platform/error.h"

#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STBIR_NO_SIMD  // so that every CPU gives the same picture
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image.h>
#include <stb/stb_image_resize2.h>
#include <stb/stb_image_write.h>

namespace skiff {
namespace {

void check_size(int64_t width, int64_t height) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (checked_multiply(width, height) > kMostPixels) {
    fail(Status::limit_exceeded, "a picture of ", width, "x", height, " is too large");
  }
}

int stb_size(const Blob& bytes) { return static_cast<int>(std::min<size_t>(bytes.size, INT_MAX)); }

// stb pads a short BMP with black. Its header says how long it should be, or 0.
bool is_truncated_bmp(const Blob& bytes) {
  uint32_t size = 0;
  if (bytes.size < 6 || std::memcmp(bytes.data, "BM", 2) != 0) return false;
  std::memcpy(&size, bytes.data + 2, sizeof size);
  return size > bytes.size;
}

// EXIF's orientations 5 to 8 store columns as rows.
Picture upright(const uint8_t* stored, int width, int height, int channels, bool has_16_bits,
                int orientation) {
  const bool transposed = orientation > 4;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture picture = blank_picture(transposed ? height : width, transposed ? width : height,
                                  channels, has_16_bits);
  if (orientation == 1) {
    std::copy_n(stored, picture.pixels.size(), picture.pixels.begin());
    return picture;
  }
  const size_t size = picture.pixel_bytes();
  auto next = picture.pixels.begin();
  for (int y = 0; y < picture.height; ++y) {
    for (int x = 0; x < picture.width; ++x) {
      int64_t column = transposed ? y : x, row = transposed ? x : y;
      if (from_right) column = width - 1 - column;
      if (from_bottom) row = height - 1 - row;
      next = std::copy_n(stored + static_cast<size_t>(row * width + column) * size, size, next);
    }
  }
  return picture;
}

}  // namespace

Picture blank_picture(int64_t width, int64_t height, int channels, bool has_16_bits) {
  check_size(width, height);
  require_argument(width > 0 && height > 0, "a picture cannot be ", width, "x", height);
  Picture picture{static_cast<int>(width), static_cast<int>(height), channels, has_16_bits};
  picture.pixels.resize(checked_size(width * height * static_cast<int64_t>(picture.pixel_bytes())));
  return picture;
}

int Picture::level(int64_t x, int64_t y, int channel) const {
  const auto at = static_cast<size_t>((y * width + x) * channels + channel);
  if (!has_16_bits) return pixels[at];
  uint16_t wide = 0;
  std::memcpy(&wide, &pixels[2 * at], sizeof wide);
  return wide;
}

bool is_picture(const Blob& bytes) {
  return stbi_info_from_memory(bytes.as<stbi_uc>(), stb_size(bytes), nullptr, nullptr, nullptr) !=
         0;
}

Picture decode_picture(const Blob& bytes, int channels) {
  int width = 0;
  int height = 0;
  require_argument(
      stbi_info_from_memory(bytes.as<stbi_uc>(), stb_size(bytes), &width, &height, nullptr) != 0,
      "it is not a JPEG, PNG or BMP picture");
  require_argument(!is_truncated_bmp(bytes), "the picture is truncated");
  // Before decoding, since a header of a few bytes can ask for gigabytes. A BMP's height has a
  // sign.
  check_size(width, std::abs(int64_t{height}));
  const stbi_uc* file = bytes.as<stbi_uc>();
  const int size = stb_size(bytes);
  const bool has_16_bits = stbi_is_16_bit_from_memory(file, size) != 0;
  const std::unique_ptr<void, void (*)(void*)> pixels(
      has_16_bits ? static_cast<void*>(
                        stbi_load_16_from_memory(file, size, &width, &height, nullptr, channels))
                  : stbi_load_from_memory(file, size, &width, &height, nullptr, channels),
      &stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    fail(Status::invalid_argument,
         "the picture cannot be decoded: ", Quoted{reason != nullptr ? reason : "damaged"});
  }
  return upright(static_cast<const uint8_t*>(pixels.get()), width, height, channels, has_16_bits,
                 exif_orientation(bytes));
}

Picture scale_picture(Picture picture, int64_t width, int64_t height) {
  if (width == picture.width && height == picture.height) return picture;
  Picture scaled = blank_picture(width, height, picture.channels, picture.has_16_bits);
  // These layouts are named by their counts of channels, and treat alpha like any other.
  const auto layout =
      picture.channels == 4 ? STBIR_4CHANNEL : static_cast<stbir_pixel_layout>(picture.channels);
  if (stbir_resize(picture.pixels.data(), picture.width, picture.height, 0, scaled.pixels.data(),
                   scaled.width, scaled.height, 0, layout,
                   picture.has_16_bits ? STBIR_TYPE_UINT16 : STBIR_TYPE_UINT8, STBIR_EDGE_CLAMP,
                   STBIR_FILTER_TRIANGLE) == nullptr) {
    fail(Status::out_of_memory, "there is not enough memory to scale the picture");
  }
  return scaled;
}

Blob encode_png(const Picture& picture) {
  int size = 0;
  unsigned char* file = stbi_write_png_to_mem(picture.pixels.data(), 0, picture.width,
                                              picture.height, picture.channels, &size);
  if (file == nullptr) fail(Status::out_of_memory, "there is not enough memory to write a picture");
  return {reinterpret_cast<const std::byte*>(file), static_cast<size_t>(size),
          std::shared_ptr<void>(file, [](void* bytes) { std::free(bytes); })};
}

}  // namespace skiff
