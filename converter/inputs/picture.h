// Decoding and scaling JPEG, PNG and BMP files, through stb.
#pragma once

#include <cstdint>
#include <vector>

#include "platform/memory.h"

namespace skiff {

struct Picture {
  int width = 0;
  int height = 0;
  int channels = 0;             // grey, RGB or RGBA
  std::vector<uint8_t> pixels;  // row by row, interleaved
};

bool is_picture(const Blob& bytes);
Picture decode_picture(const Blob& bytes, int channels);

// Bilinear, and averaging when it shrinks, as Pillow and torchvision do.
Picture scale_picture(Picture picture, int64_t width, int64_t height);

}  // namespace skiff
