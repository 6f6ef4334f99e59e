#include "tools/commands/picture_output.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "converter/inputs/picture.h"
#include "platform/file.h"
#include "tools/commands/real_values.h"

namespace skiff {
namespace {

// A shorter side could be taken for the channels, and is likelier the coordinates of a box.
constexpr int64_t kShortestSide = 5;

struct Layout {
  int64_t height, width, channels;
  bool channels_first;
};

std::optional<Layout> layout_of(Shape shape) {
  while (shape.rank() > 2 && shape[0] == 1) shape = shape.slice(1, shape.rank());
  if (shape.rank() == 2) shape.push_back(1);
  if (shape.rank() != 3) return {};
  for (const Layout layout :
       {Layout{shape[0], shape[1], shape[2], false}, Layout{shape[1], shape[2], shape[0], true}}) {
    if (std::min(layout.height, layout.width) >= kShortestSide &&
        (layout.channels == 1 || layout.channels == 3 || layout.channels == 4)) {
      return layout;
    }
  }
  return {};
}

ValueRange usual_range(const TensorView& output, const Quantization& quantization) {
  if (!quantization && output.type == DType::u8) return {0, 255};
  if (!quantization && output.type == DType::i8) return {-128, 127};
  const RealValues values(output, quantization);
  double lowest = HUGE_VAL, highest = -HUGE_VAL;
  for (int64_t i = 0, count = output.elements(); i < count; ++i) {
    const double value = values[i];
    if (!std::isfinite(value)) continue;
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  // Networks that restore pictures overshoot at edges.
  constexpr double kOvershoot = 0.25;
  const auto fits = [&](ValueRange range) {
    const double slack = kOvershoot * (range.white - range.black);
    return lowest >= range.black - slack && highest <= range.white + slack;
  };
  // Scores and class numbers lie within 0 to 255 too, but would all be black.
  constexpr double kDarkestPicture = 32;
  if (fits({0, 1})) return {0, 1};
  if (fits({-1, 1})) return {-1, 1};
  if (fits({0, 255}) && highest >= kDarkestPicture) return {0, 255};
  if (lowest == highest) return {std::min(lowest, 0.), std::max(highest, 0.)};
  return {lowest, highest};
}

}  // namespace

bool is_picture_shape(const Shape& shape) { return layout_of(shape).has_value(); }

ValueRange write_picture(const std::string& path, const TensorView& output,
                         const Quantization& quantization, std::optional<ValueRange> range,
                         bool bgr) {
  const auto [height, width, channels, channels_first] = layout_of(output.shape).value();
  const auto [black, white] = range ? *range : usual_range(output, quantization);
  Picture picture = blank_picture(width, height, static_cast<int>(channels), false);
  const RealValues values(output, quantization);
  auto next = picture.pixels.begin();
  for (int64_t pixel = 0; pixel < height * width; ++pixel) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t source = bgr && channels >= 3 && channel < 3 ? 2 - channel : channel;
      const double value =
          values[channels_first ? source * height * width + pixel : pixel * channels + source];
      const double level = (value - black) / (white - black) * 255;
      *next++ = level > 0 ? static_cast<uint8_t>(std::lround(std::min(level, 255.))) : 0;  // or NaN
    }
  }
  write_file(path, encode_png(picture));
  return {black, white};
}

}  // namespace skiff
