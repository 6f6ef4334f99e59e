// A picture as a model's input.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "converter/inputs/owned_tensor.h"
#include "converter/tensor_metadata.h"
#include "runtime/graph/graph.h"

namespace skiff {

struct ImageOptions {
  // Without these the picture is stretched to the input's size, or keeps its own where that is
  // open. What is larger than the input after them is cropped at its centre.
  int64_t shorter_side = 0;
  int64_t width = 0;
  int64_t height = 0;
  bool crop = false;  // keep the aspect ratio, and cover the input

  // In place of those: keep the aspect ratio, and centre the whole picture in the input. The rest
  // has the level `fill`, or else 0, with one number or one for each of the input's channels.
  bool letterbox = false;
  bool top_left = false;  // in place of the centre
  std::vector<int> fill;

  // value = (pixel * scale - mean) / deviation, with one number or one for each of the input's
  // channels. The scale is 1/255, or 1 where a mean or a deviation above 1 shows that they count
  // pixel levels. With none of the three, integer inputs get the pixels, less 128 for int8. A
  // 16-bit picture's pixels also run from 0 to 255, but wider integers get its levels.
  std::optional<double> scale;
  std::vector<double> mean;
  std::vector<double> deviation;

  bool bgr = false;
  bool grey = false;
  std::optional<bool> channels_first;  // else the input's shape tells
};

// Where a picture lies in an input: input = picture * scale + offset, in pixels from the top left
// corner. The scales differ only because the scaled picture has whole pixels.
struct Letterbox {
  int64_t picture_width, picture_height;
  double scale_x, scale_y;
  int64_t offset_x, offset_y;
};

struct ImageInput {
  OwnedTensor tensor;
  std::optional<Letterbox> letterbox;
  std::string note;  // on what became of the stated normalization, where that matters
};

// `input` gives the type, the quantization and the shape, in which extents may be unknown. The
// model's `stated` normalization counts only where the options have no scale, mean or deviation.
ImageInput read_image_input(const Blob& bytes, const Tensor& input, ImageOptions options,
                            const InputNormalization& stated);

}  // namespace skiff
