// Decoding JPEG, PNG and BMP files, scaling pictures and encoding them as PNG, through stb.
#pragma once

#include <cstdint>
#include <vector>

#include "platform/memory.h"

namespace skiff {

struct Picture {
  int width = 0;
  int height = 0;
  int channels = 0;  // grey, RGB or RGBA
  bool has_16_bits = false;
  std::vector<uint8_t> pixels;  // row by row, interleaved

  int levels() const { return has_16_bits ? 65536 : 256; }
  size_t pixel_bytes() const { return static_cast<size_t>(channels) * (has_16_bits ? 2 : 1); }
  int level(int64_t x, int64_t y, int channel) const;
};

// Fails on one that is empty or too large.
Picture blank_picture(int64_t width, int64_t height, int channels, bool has_16_bits);

bool is_picture(const Blob& bytes);
// Upright, by its EXIF orientation.
Picture decode_picture(const Blob& bytes, int channels);

// Bilinear, and averaging when it shrinks, as Pillow and torchvision do.
Picture scale_picture(Picture picture, int64_t width, int64_t height);

// Of a picture with 8 bits.
Blob encode_png(const Picture& picture);

}  // namespace skiff
