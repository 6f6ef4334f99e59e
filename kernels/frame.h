// From a camera's frame to a model's input: crop, rotate, resize, pad and normalise in one pass.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/element_type.h"

namespace skiff {

// How a pixel's three components are found.
enum class PixelLayout { one_byte, three_bytes, four_bytes, luma_and_chroma };

// Turning a picture by right angles leaves each axis of the input on one axis of the frame.
struct FrameAxis {
  size_t first = 0;  // of the crop
  size_t length = 0;
  bool reversed = false;
  size_t stride = 0;         // bytes from pixel to pixel
  size_t chroma_stride = 0;  // bytes from a pair of pixels to the next
  // The crop becomes `resized_length` pixels of the output, and the others are padding.
  size_t output_length = 0;
  size_t resized_first = 0;
  size_t resized_length = 0;
};

struct FrameJob {
  PixelLayout layout = PixelLayout::one_byte;
  const uint8_t* pixels = nullptr;
  const uint8_t* chroma = nullptr;
  FrameAxis across;  // along a row of the output
  FrameAxis down;

  // level = clamp(colour[channel] . (components, 1), 0, 255), then value = level * scale + offset
  size_t channels = 0;
  float colour[3][4] = {};
  float scale[3] = {};
  float offset[3] = {};
  float padding[3] = {};  // a value, not a level

  DType type = DType::f32;  // or u8 or i8
  bool channels_first = false;
  void* output = nullptr;
};

struct FrameKernels {
  // Bilinear between pixel centres.
  void (*convert)(const FrameJob& job);
};

}  // namespace skiff
