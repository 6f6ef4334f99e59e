// skiff_frame_to_input against its steps, taken one after the other in double precision.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "skiff.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Colour = std::array<double, 3>;
using Image = std::vector<std::vector<Colour>>;  // [y][x]

// From the shares of red and blue in Y, as ITU-R BT.601 and BT.709 define them.
Colour from_yuv(double y, double u, double v, bool video_range, skiff_yuv_matrix matrix) {
  const double of_red = matrix == SKIFF_YUV_BT709 ? 0.2126 : 0.299;
  const double of_blue = matrix == SKIFF_YUV_BT709 ? 0.0722 : 0.114;
  const double luma = video_range ? (y - 16) * 255 / 219 : y;
  const double span = video_range ? 224 : 255;
  const double red = luma + 2 * (1 - of_red) * (v - 128) * 255 / span;
  const double blue = luma + 2 * (1 - of_blue) * (u - 128) * 255 / span;
  return {red, (luma - of_red * red - of_blue * blue) / (1 - of_red - of_blue), blue};
}

int pixel_bytes(skiff_pixel_format format) {
  return std::array{4, 4, 3, 3, 1, 1, 1}[static_cast<size_t>(format - SKIFF_PIXELS_RGBA)];
}

Colour colour_at(const skiff_frame& frame, size_t x, size_t y) {
  const uint8_t* pixel = static_cast<const uint8_t*>(frame.pixels) + y * frame.row_stride +
                         x * static_cast<size_t>(pixel_bytes(frame.format));
  const auto at = [&](int index) { return static_cast<double>(pixel[index]); };
  switch (frame.format) {
    case SKIFF_PIXELS_RGBA:
    case SKIFF_PIXELS_RGB: return {at(0), at(1), at(2)};
    case SKIFF_PIXELS_BGRA:
    case SKIFF_PIXELS_BGR: return {at(2), at(1), at(0)};
    case SKIFF_PIXELS_GREY: return {at(0), at(0), at(0)};
    default: break;
  }
  const uint8_t* pair =
      static_cast<const uint8_t*>(frame.chroma) + y / 2 * frame.chroma_row_stride + x / 2 * 2;
  const int u = frame.format == SKIFF_PIXELS_NV12 ? 0 : 1;
  return from_yuv(at(0), pair[u], pair[1 - u], frame.video_range != 0, frame.yuv_matrix);
}

Image upright(const skiff_frame& frame) {
  Image image(frame.crop_height);
  for (int y = 0; y < frame.crop_height; ++y) {
    for (int x = 0; x < frame.crop_width; ++x) {
      image[y].push_back(colour_at(frame, frame.crop_x + x, frame.crop_y + y));
    }
  }
  for (int angle = 0; angle != (frame.rotation + 360) % 360; angle += 90) {
    // Clockwise, each column, read upwards, becomes a row.
    Image turned(image[0].size());
    for (size_t x = 0; x < turned.size(); ++x) {
      for (size_t y = image.size(); y-- > 0;) turned[x].push_back(image[y][x]);
    }
    image = turned;
  }
  for (std::vector<Colour>& row : image) {
    if (frame.mirror != 0) std::reverse(row.begin(), row.end());
  }
  return image;
}

// At a position in [0, 1] along each axis.
Colour sample(const Image& image, double across, double down) {
  const auto pixel_position = [](double fraction, size_t count) {
    const auto length = static_cast<double>(count);
    return std::clamp(fraction * length - 0.5, 0.0, length - 1);
  };
  const double x = pixel_position(across, image[0].size());
  const double y = pixel_position(down, image.size());
  Colour sum{};
  for (auto row = static_cast<size_t>(y); static_cast<double>(row) < y + 1; ++row) {
    for (auto column = static_cast<size_t>(x); static_cast<double>(column) < x + 1; ++column) {
      const double weight = (1 - std::abs(x - static_cast<double>(column))) *
                            (1 - std::abs(y - static_cast<double>(row)));
      for (size_t i = 0; i < 3; ++i) sum[i] += weight * image.at(row).at(column)[i];
    }
  }
  return sum;
}

// Where the picture lies in the input.
struct Placement {
  int64_t left, top, width, height;
};

Placement place(const Image& image, skiff_fit fit, int64_t width, int64_t height) {
  Placement at{0, 0, width, height};
  if (fit == SKIFF_FIT_STRETCH) return at;
  const auto columns = static_cast<int64_t>(image[0].size());
  const auto rows = static_cast<int64_t>(image.size());
  const auto nearest = [](int64_t a, int64_t b) {
    return std::max<int64_t>((2 * a + b) / (2 * b), 1);
  };
  if (columns * height > rows * width) {
    at.height = nearest(rows * width, columns);
  } else {
    at.width = nearest(columns * height, rows);
  }
  if (fit == SKIFF_FIT_LETTERBOX_TOP_LEFT) return at;
  return {(width - at.width) / 2, (height - at.height) / 2, at.width, at.height};
}

double level_of(const skiff_frame& frame, Colour rgb, int channel, int channels) {
  const double grey = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2];
  return std::clamp(channels == 1 ? grey : rgb[frame.bgr != 0 ? 2 - channel : channel], 0.0, 255.0);
}

double expected_value(const skiff_frame& frame, const skiff_tensor_info& input, double level,
                      int channel) {
  const double lowest = input.type == SKIFF_INT8 ? -128 : 0;
  if (frame.deviation[0] == 0) return input.type == SKIFF_FLOAT32 ? level / 255 : level + lowest;
  const double real = (level - frame.mean[channel]) / frame.deviation[channel];
  if (input.type == SKIFF_FLOAT32) return real;
  return std::clamp(real / input.scales[0] + input.zero_points[0], lowest, lowest + 255);
}

// A frame whose planes end at guard pages.
struct RandomFrame {
  explicit RandomFrame(Random& random) {
    const auto between = [&](int low, int high) {
      return static_cast<int>(random.between(low, high));
    };
    frame.format = static_cast<skiff_pixel_format>(between(SKIFF_PIXELS_RGBA, SKIFF_PIXELS_NV21));
    frame.width = between(1, 24);
    frame.height = between(1, 24);
    const auto plane = [&](int rows, int row_bytes, size_t& stride) {
      stride = static_cast<size_t>(row_bytes) + static_cast<size_t>(between(0, 5));
      return random.array({(rows - 1) * static_cast<int64_t>(stride) + row_bytes}, 0, 255,
                          DType::u8);
    };
    pixels = plane(frame.height, frame.width * pixel_bytes(frame.format), frame.row_stride);
    chroma = plane((frame.height + 1) / 2, (frame.width + 1) / 2 * 2, frame.chroma_row_stride);
    frame.pixels = pixels.data;
    frame.pixels_bytes = pixels.bytes();
    frame.chroma = chroma.data;
    frame.chroma_bytes = chroma.bytes();
    frame.video_range = between(0, 1);
    frame.crop_width = between(1, frame.width);
    frame.crop_height = between(1, frame.height);
    frame.crop_x = between(0, frame.width - frame.crop_width);
    frame.crop_y = between(0, frame.height - frame.crop_height);
    frame.rotation = 90 * between(-1, 4);
    frame.mirror = between(0, 1);
    frame.bgr = between(0, 1);
    frame.yuv_matrix = static_cast<skiff_yuv_matrix>(between(0, 1));
    frame.fit = static_cast<skiff_fit>(between(0, 2));
    for (float& level : frame.fill) level = static_cast<float>(between(0, 255));
    if (random.chance(0.3)) return;
    for (float& mean : frame.mean) mean = static_cast<float>(random.real(0, 200));
    for (float& deviation : frame.deviation) deviation = static_cast<float>(random.real(40, 130));
  }

  skiff_frame frame{sizeof frame};
  Array pixels;
  Array chroma;
};

constexpr float kScale = 0.02F;
constexpr int32_t kZeroPoint = 9;

skiff_tensor_info info_of(const Array& array) {
  return {"image",
          static_cast<skiff_type>(array.type),
          array.rank(),
          array.shape.begin(),
          nullptr,
          array.bytes(),
          is_float(array.type) ? 0U : 1U,
          &kScale,
          &kZeroPoint};
}

TEST(Frame, FollowsItsDefinition) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const RandomFrame source(random);
    const int channels = random.chance(0.7) ? 3 : 1;
    const int64_t height = random.one_of({2, 5, 9});
    const int64_t width = random.one_of({2, 7, 16, 33, 131, 300});
    const bool first = random.chance();
    const Array actual(std::array{DType::f32, DType::u8, DType::i8}[seed % 3],
                       first ? Shape{1, channels, height, width} : Shape{height, width, channels});
    const skiff_tensor_info input = info_of(actual);
    ASSERT_EQ(skiff_frame_to_input(&source.frame, &input, actual.data, actual.bytes()), SKIFF_OK)
        << skiff_last_error();

    const Image image = upright(source.frame);
    const auto centre = [](int64_t index, int64_t count) {
      return (static_cast<double>(index) + 0.5) / static_cast<double>(count);
    };
    const Placement placed = place(image, source.frame.fit, width, height);
    for (int64_t pixel = 0; pixel < height * width; ++pixel) {
      const double x = centre(pixel % width - placed.left, placed.width);
      const double y = centre(pixel / width - placed.top, placed.height);
      const bool is_padding = x < 0 || x > 1 || y < 0 || y > 1;
      const Colour rgb = is_padding ? Colour{} : sample(image, x, y);
      for (int channel = 0; channel < channels; ++channel) {
        const int64_t at = first ? channel * height * width + pixel : pixel * channels + channel;
        const double level = is_padding ? source.frame.fill[channel]
                                        : level_of(source.frame, rgb, channel, channels);
        ASSERT_NEAR(actual.real(at), expected_value(source.frame, input, level, channel),
                    is_float(actual.type) ? 1e-5 : 0.501)
            << "seed " << seed << ", element " << at;
      }
    }
  }
}

// The 100% colour bars in 8 bits, as Y, Cb and Cr.
TEST(Frame, DecodesColourBars) {
  constexpr uint8_t kBars[2][3][3] = {{{81, 90, 240}, {145, 54, 34}, {41, 240, 110}},
                                      {{63, 102, 240}, {173, 42, 26}, {32, 240, 118}}};
  const Array output(DType::u8, {1, 1, 1, 3});
  const skiff_tensor_info input = info_of(output);
  for (const skiff_yuv_matrix matrix : {SKIFF_YUV_BT601, SKIFF_YUV_BT709}) {
    for (int primary = 0; primary < 3; ++primary) {
      const uint8_t* bar = kBars[matrix][primary];
      skiff_frame frame{sizeof frame, SKIFF_PIXELS_NV12, 1, 1, bar, 3};
      frame.video_range = 1;
      frame.yuv_matrix = matrix;
      ASSERT_EQ(skiff_frame_to_input(&frame, &input, output.data, 3), SKIFF_OK);
      for (int channel = 0; channel < 3; ++channel)
        EXPECT_NEAR(output.real(channel), channel == primary ? 255 : 0, 1) << matrix << primary;
    }
  }
}

// Each pixel's colour is its own position, so the input shows where its pixels came from.
TEST(Frame, TheWayBackLeadsToThePixelsThatWereRead) {
  constexpr int kSide = 24;
  std::vector<uint8_t> pixels;
  for (uint8_t y = 0; y < kSide; ++y) {
    for (uint8_t x = 0; x < kSide; ++x) pixels.insert(pixels.end(), {x, y, 0});
  }
  for (unsigned seed = 0; seed < 100; ++seed) {
    Random random(seed);
    skiff_frame frame = RandomFrame(random).frame;
    frame.format = SKIFF_PIXELS_RGB;
    frame.pixels = pixels.data();
    frame.pixels_bytes = pixels.size();
    frame.row_stride = size_t{3} * kSide;
    frame.bgr = 0;
    std::fill_n(frame.mean, 3, 0);
    std::fill_n(frame.deviation, 3, 1);
    std::fill_n(frame.fill, 3, 255);
    const int64_t width = random.between(4, 200);
    const Array seen(DType::f32, {random.between(4, 12), width, 3});
    const skiff_tensor_info input = info_of(seen);
    ASSERT_EQ(skiff_frame_to_input(&frame, &input, seen.data, seen.bytes()), SKIFF_OK);

    frame.pixels = frame.chroma = nullptr;
    std::vector<float> points;
    for (int64_t y = 0; y < seen.shape[0]; ++y) {
      for (int64_t x = 0; x < width; ++x)
        points.insert(points.end(), {static_cast<float>(x) + 0.5F, static_cast<float>(y) + 0.5F});
    }
    ASSERT_EQ(skiff_points_to_frame(&frame, &input, points.data(), points.size() / 2), SKIFF_OK);
    const auto left = static_cast<float>(frame.crop_x), top = static_cast<float>(frame.crop_y);
    const float right = left + static_cast<float>(frame.crop_width);
    const float bottom = top + static_cast<float>(frame.crop_height);
    for (int64_t pixel = 0; pixel < seen.shape[0] * width; ++pixel) {
      const float x = points[2 * pixel], y = points[2 * pixel + 1];
      const bool is_outside = x < left || x > right || y < top || y > bottom;
      ASSERT_EQ(is_outside, seen.real(3 * pixel + 2) == 255) << "seed " << seed;
      if (is_outside) continue;
      ASSERT_NEAR(seen.real(3 * pixel), std::clamp(x - 0.5F, left, right - 1), 1e-4) << seed;
      ASSERT_NEAR(seen.real(3 * pixel + 1), std::clamp(y - 0.5F, top, bottom - 1), 1e-4) << seed;
    }
    std::array<float, 4> all{-1, -1, 300, 300};
    ASSERT_EQ(skiff_boxes_to_frame(&frame, &input, all.data(), 1), SKIFF_OK);
    EXPECT_EQ(all, (std::array{left, top, right, bottom})) << "seed " << seed;
  }
}

TEST(Frame, BoxesComeBackInOrder) {
  // Upright it is 720 x 1280, and in the input 360 x 640 with 140 columns on each side.
  skiff_frame frame{sizeof frame, SKIFF_PIXELS_NV21, 1280, 720};
  frame.rotation = 90;
  frame.fit = SKIFF_FIT_LETTERBOX;
  const int64_t dims[] = {1, 3, 640, 640};
  const skiff_tensor_info input{"image", SKIFF_UINT8, 4, dims, nullptr, size_t{3} * 640 * 640};
  std::array<float, 8> boxes{150, 20, 200, 100, 0, 600, 160, 700};
  ASSERT_EQ(skiff_boxes_to_frame(&frame, &input, boxes.data(), 2), SKIFF_OK);
  EXPECT_EQ(boxes, (std::array<float, 8>{40, 600, 200, 700, 1200, 680, 1280, 720}));
  EXPECT_EQ(skiff_boxes_to_frame(&frame, &input, nullptr, 0), SKIFF_OK);
  frame.rotation = 45;
  EXPECT_EQ(skiff_boxes_to_frame(&frame, &input, boxes.data(), 2), SKIFF_INVALID_ARGUMENT);
}

TEST(Frame, TakesTheStructAtItsFirstSize) {
  constexpr size_t kFirstSize = sizeof(void*) == 8 ? 128 : 96;
  Random random(1);
  RandomFrame source(random);
  source.frame.format = SKIFF_PIXELS_NV12;
  source.frame.yuv_matrix = SKIFF_YUV_BT601;
  source.frame.fit = SKIFF_FIT_STRETCH;
  const Array expected(DType::f32, {5, 7, 3}), actual(DType::f32, {5, 7, 3});
  const skiff_tensor_info input = info_of(actual);
  ASSERT_EQ(skiff_frame_to_input(&source.frame, &input, expected.data, input.bytes), SKIFF_OK);

  // What follows a smaller struct is not the library's to read.
  source.frame.struct_size = kFirstSize;
  std::memset(reinterpret_cast<char*>(&source.frame) + kFirstSize, 0xff,
              sizeof source.frame - kFirstSize);
  ASSERT_EQ(skiff_frame_to_input(&source.frame, &input, actual.data, input.bytes), SKIFF_OK);
  EXPECT_EQ(actual.values(), expected.values());
}

TEST(Frame, FindsTheChromaBehindTheLumaAndRefusesWhatDoesNotFit) {
  const uint8_t red_nv21[] = {76, 76, 76, 76, 255, 85};
  const skiff_frame good{sizeof good, SKIFF_PIXELS_NV21, 2, 2, red_nv21, sizeof red_nv21};
  const Array output(DType::u8, {1, 1, 1, 3});
  const skiff_tensor_info input = info_of(output);
  ASSERT_EQ(skiff_frame_to_input(&good, &input, output.data, 3), SKIFF_OK);
  EXPECT_EQ(output.values(), (std::vector<double>{254, 0, 0}));

  EXPECT_EQ(skiff_frame_to_input(&good, &input, output.data, 2), SKIFF_INVALID_ARGUMENT);
  using Change = void (*)(skiff_frame&);
  for (const Change change : std::initializer_list<Change>{
           [](skiff_frame& f) { f.struct_size = 0; },
           [](skiff_frame& f) { f.struct_size -= 8; },
           [](skiff_frame& f) { f.struct_size += 8; },
           [](skiff_frame& f) { f.yuv_matrix = static_cast<skiff_yuv_matrix>(2); },
           [](skiff_frame& f) { f.fit = static_cast<skiff_fit>(3); },
           [](skiff_frame& f) { f.fill[1] = 256; },
           [](skiff_frame& f) { f.fill[2] = NAN; },
           [](skiff_frame& f) { f.reserved = 1; },
           [](skiff_frame& f) { f.format = {}; },
           [](skiff_frame& f) { f.width = -2; },
           [](skiff_frame& f) { f.pixels = nullptr; },
           [](skiff_frame& f) { f.pixels_bytes = 5; },
           [](skiff_frame& f) { f.row_stride = 1; },
           [](skiff_frame& f) { f.row_stride = SIZE_MAX; },
           [](skiff_frame& f) { f.crop_x = f.crop_width = f.crop_height = 2; },
           [](skiff_frame& f) { f.rotation = 45; },
           [](skiff_frame& f) { f.mean[0] = 1; },
       }) {
    skiff_frame frame = good;
    change(frame);
    EXPECT_EQ(skiff_frame_to_input(&frame, &input, output.data, 3), SKIFF_INVALID_ARGUMENT);
  }
}

}  // namespace
}  // namespace skiff::testing
