// An output that has the shape of a picture, as a PNG file.
#pragma once

#include <optional>
#include <string>

#include "runtime/graph/graph.h"

namespace skiff {

// The real values that stand for black and white.
struct ValueRange {
  double black, white;
};

// Whether it is one picture with 1, 3 or 4 channels, first or last, or with no axis for them.
bool is_picture_shape(const Shape& shape);

// Without a range, takes the usual one that the values fit, or else their own. Returns the one that
// it took. The file is written whole or not at all.
ValueRange write_picture(const std::string& path, const TensorView& output,
                         const Quantization& quantization, std::optional<ValueRange> range,
                         bool bgr);

}  // namespace skiff
