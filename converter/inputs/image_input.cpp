#include "converter/inputs/image_input.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "converter/inputs/input_values.h"
#include "converter/inputs/picture.h"
#include "converter/text_lists.h"
#include "runtime/api/letterbox.h"

namespace skiff {
namespace {

// The input as one picture. The width and the height may be unknown.
struct Frame {
  Shape shape;
  int row_axis = 0;       // columns follow
  int channel_axis = -1;  // none in [height, width]
  int channels = 1;

  int64_t& height() { return shape[row_axis]; }
  int64_t& width() { return shape[row_axis + 1]; }
};

// How likely an extent is to count channels.
int channel_score(int64_t extent) {
  if (extent == 3) return 3;
  if (extent == 1) return 2;
  return extent == 4 ? 1 : 0;
}

bool has_channels_first(const Shape& shape, const ImageOptions& options) {
  if (options.channels_first) return *options.channels_first;
  const int64_t first = shape[shape.rank() - 3];
  if (shape.rank() == 3 && first == kUnknownExtent && channel_score(shape.back()) == 0) return true;
  require_argument(channel_score(first) != channel_score(shape.back()), "the shape ", shape,
                   " does not tell where a picture's channels go; give the layout or the shape");
  return channel_score(first) > channel_score(shape.back());
}

Frame frame_of(const Tensor& input, const ImageOptions& options) {
  Frame frame{input.has_shape ? input.shape : Shape::filled(4, kUnknownExtent)};
  Shape& shape = frame.shape;
  const Shape declared = shape;
  const int rank = shape.rank();
  require_argument(rank > 2 || (rank == 2 && shape[0] != 1), "the shape ", shape,
                   " is not a picture's");
  if (rank == 2) return frame;
  const bool channels_first = has_channels_first(shape, options);
  frame.channel_axis = channels_first ? rank - 3 : rank - 1;
  frame.row_axis = channels_first ? rank - 2 : rank - 3;
  int64_t& channels = shape[frame.channel_axis];
  // In [batch, height, width] the open extent is not one of channels.
  if (channels == kUnknownExtent) channels = options.grey || rank == 3 ? 1 : 3;
  require_argument(channel_score(channels) != 0, "the shape ", declared, " has ", channels,
                   " channels, and a picture has 1, 3 or 4");
  frame.channels = static_cast<int>(channels);
  for (int axis = 0; axis < rank - 3; ++axis) {
    require_argument(shape[axis] == 1 || shape[axis] == kUnknownExtent, "the shape ", declared,
                     " takes several pictures at once; give them as a .npy file");
    shape[axis] = 1;
  }
  return frame;
}

// An open extent has more room than any picture can fill.
LetterboxSide side_of(int64_t length, int64_t extent) {
  return {checked_size(length),
          extent == kUnknownExtent ? size_t{INT32_MAX} : checked_size(extent)};
}

// The picture's row or column that is the input's first. It is negative in a letterbox.
int64_t first_shown(int64_t length, int64_t extent, const ImageOptions& options) {
  if (!options.letterbox) return (length - extent) / 2;
  return -static_cast<int64_t>(letterbox_offset(side_of(length, extent), !options.top_left));
}

// Scales the picture, and settles the frame's unknown extents.
Picture fit(Picture picture, Frame& frame, const ImageOptions& options) {
  int64_t width = picture.width;
  int64_t height = picture.height;
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  const auto scale_by = [&](double factor) {
    width = std::llround(std::clamp(static_cast<double>(width) * factor, 1.0, 1e9));
    height = std::llround(std::clamp(static_cast<double>(height) * factor, 1.0, 1e9));
  };
  const bool has_width = frame.width() != kUnknownExtent;
  const bool has_height = frame.height() != kUnknownExtent;
  if (options.width != 0) {
    width = options.width;
    height = options.height;
  } else if (options.shorter_side != 0) {
    scale_by(ratio(options.shorter_side, std::min(width, height)));
  } else if (options.letterbox) {
    require_argument(
        has_width || has_height,
        "--letterbox needs a size, and the model leaves it open; give it with --shape");
    const LetterboxSide across = side_of(width, frame.width());
    const LetterboxSide down = side_of(height, frame.height());
    width = static_cast<int64_t>(letterbox_length(across, down));
    height = static_cast<int64_t>(letterbox_length(down, across));
  } else if (has_width && has_height && !options.crop) {
    width = frame.width();
    height = frame.height();
  } else if (has_width || has_height) {
    scale_by(std::max(ratio(frame.width(), width), ratio(frame.height(), height)));
  }
  if (!has_width) frame.width() = width;
  if (!has_height) frame.height() = height;
  require_argument(options.letterbox || (width >= frame.width() && height >= frame.height()),
                   "resized to ", width, "x", height, " the picture is smaller than the input's ",
                   frame.width(), "x", frame.height());
  return scale_picture(std::move(picture), width, height);
}

double for_channel(const std::vector<double>& values, int channel, int channels, double otherwise) {
  if (values.empty()) return otherwise;
  require_argument(values.size() == 1 || values.size() == static_cast<size_t>(channels),
                   "a mean or deviation has ", values.size(), " numbers, but the input has ",
                   channels, " channel(s)");
  return values[values.size() == 1 ? 0 : static_cast<size_t>(channel)];
}

// One number leaves the fill opaque.
int fill_level(const Picture& picture, int channel, int channels, const ImageOptions& options) {
  constexpr int kAlpha = 3;
  const std::vector<int>& fill = options.fill;
  require_argument(fill.size() <= 1 || std::ssize(fill) == channels, "--fill has ", fill.size(),
                   " numbers, but the input has ", channels, " channel(s)");
  int level = fill.empty() ? 0 : fill[0];
  if (channel == kAlpha) level = 255;
  if (fill.size() > 1) level = fill[static_cast<size_t>(channel)];
  return picture.has_16_bits ? level * 257 : level;
}

bool normalizes(const ImageOptions& options) {
  return options.scale || !options.mean.empty() || !options.deviation.empty();
}

bool takes_levels(const Tensor& input, const ImageOptions& options) {
  return !is_float(input.type) && !normalizes(options);
}

double element_for(int level, const Picture& picture, int channel, int channels,
                   const Tensor& input, const ImageOptions& options) {
  // The same options serve both depths: 16 bits are fractions between the same black and white.
  const double pixel = picture.has_16_bits ? level / 257. : level;
  if (takes_levels(input, options)) {
    if (element_size(input.type) > 1) return level;
    return std::nearbyint(pixel) - (input.type == DType::i8 ? 128 : 0);
  }
  const auto above_one = [](const std::vector<double>& values) {
    return std::any_of(values.begin(), values.end(), [](double value) { return value > 1; });
  };
  const double scale = options.scale.value_or(
      above_one(options.mean) || above_one(options.deviation) ? 1 : 1 / 255.);
  const double deviation = for_channel(options.deviation, channel, channels, 1);
  require_argument(deviation != 0, "a deviation cannot be 0");
  return stored_value((pixel * scale - for_channel(options.mean, channel, channels, 0)) / deviation,
                      input);
}

// Whether two sets of options give the input the same elements, but for rounding.
bool agree(const ImageOptions& a, const ImageOptions& b, const Tensor& input, int channels) {
  const double tolerance = is_float(input.type) ? 1e-9 : 1;
  const Picture of_8_bits;
  for (int channel = 0; channel < channels; ++channel) {
    for (int level = 0; level < of_8_bits.levels(); ++level) {
      if (std::abs(element_for(level, of_8_bits, channel, channels, input, a) -
                   element_for(level, of_8_bits, channel, channels, input, b)) > tolerance) {
        return false;
      }
    }
  }
  return true;
}

// Puts the model's normalization into the options, and returns a note. A quantized model's usually
// only undoes its quantization, and then the pixels go in as they are, unrounded.
std::string adopt(const InputNormalization& stated, const Tensor& input, int channels,
                  ImageOptions& options) {
  const auto fits = [&](const std::vector<double>& values) {
    return values.size() == 1 || std::ssize(values) == channels;
  };
  const bool is_real = is_float(input.type) || input.quantization.scales.size() == 1;
  if (!stated || normalizes(options) || !is_real) return "";
  const std::string flags = text("--scale 1 --mean ", listed_numbers(stated.mean), " --std ",
                                 listed_numbers(stated.deviation));
  if (!fits(stated.mean) || !fits(stated.deviation))
    return text("has ", channels, " channel(s), so its metadata is passed over: ", flags);
  ImageOptions normalizing = options;
  normalizing.scale = 1;
  normalizing.mean = stated.mean;
  normalizing.deviation = stated.deviation;
  if (agree(options, normalizing, input, channels)) return "";
  // Apps hand such an input the pixels, so a mistake in its metadata can go unnoticed.
  if (input.type == DType::u8) return "gets the pixels, though its metadata says " + flags;
  options = std::move(normalizing);
  return "is normalized as its metadata says: " + flags;
}

}  // namespace

ImageInput read_image_input(const Blob& bytes, const Tensor& input, ImageOptions options,
                            const InputNormalization& stated) {
  Frame frame = frame_of(input, options);
  require_argument(!options.grey || frame.channels != 4, "a grey picture cannot fill 4 channels");
  ImageInput result;
  result.note = adopt(stated, input, frame.channels, options);
  Picture original = decode_picture(bytes, options.grey ? 1 : frame.channels);
  const int width = original.width, height = original.height;
  const Picture picture = fit(std::move(original), frame, options);

  const OwnedTensor& tensor = result.tensor = OwnedTensor(input.type, frame.shape);
  const Shape strides = frame.shape.strides();
  const int64_t top = first_shown(picture.height, frame.height(), options);
  const int64_t left = first_shown(picture.width, frame.width(), options);
  if (options.letterbox) {
    result.letterbox = Letterbox{width,
                                 height,
                                 static_cast<double>(picture.width) / width,
                                 static_cast<double>(picture.height) / height,
                                 -left,
                                 -top};
  }
  const OwnedTensor elements(input.type, {picture.levels()});
  const int highest =
      takes_levels(input, options) && input.type == DType::i16 ? INT16_MAX : INT32_MAX;
  for (int channel = 0; channel < frame.channels; ++channel) {
    for (int level = 0; level < picture.levels() && level <= highest; ++level) {
      elements.set_real(level,
                        element_for(level, picture, channel, frame.channels, input, options));
    }
    const int fill = fill_level(picture, channel, frame.channels, options);
    int source = options.bgr && channel < 3 ? 2 - channel : channel;
    if (picture.channels == 1) source = 0;
    const int64_t start = frame.channel_axis < 0 ? 0 : channel * strides[frame.channel_axis];
    for (int64_t y = 0; y < frame.height(); ++y) {
      for (int64_t x = 0; x < frame.width(); ++x) {
        const int64_t at = start + y * strides[frame.row_axis] + x * strides[frame.row_axis + 1];
        const bool is_inside =
            left + x >= 0 && left + x < picture.width && top + y >= 0 && top + y < picture.height;
        const int level = is_inside ? picture.level(left + x, top + y, source) : fill;
        require_argument(level <= highest, "the level ", level,
                         " does not fit int16; give --scale 1 for values from 0 to 255, or --scale "
                         "128 for up to 32640");
        std::memcpy(tensor.address(at), elements.address(level), element_size(input.type));
      }
    }
  }
  return result;
}

}  // namespace skiff
