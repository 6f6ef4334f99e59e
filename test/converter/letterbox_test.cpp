// The command's picture flags against the frame helper.
#include <skiff.h>

#include "converter/inputs/image_input.h"
#include "converter/inputs/picture.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

void expect_alike(int width, int height, const Shape& shape, bool top_left) {
  SCOPED_TRACE(text(width, "x", height, " in ", shape, top_left ? " at the top left" : ""));
  Picture white = blank_picture(width, height, 1, false);
  std::fill(white.pixels.begin(), white.pixels.end(), uint8_t{255});
  Tensor input;
  input.type = DType::u8;
  input.shape = shape;
  input.has_shape = true;
  ImageOptions options;
  options.letterbox = true;
  options.top_left = top_left;
  options.channels_first = true;
  const ImageInput read = read_image_input(encode_png(white), input, options, {});

  skiff_frame frame{};
  frame.struct_size = sizeof frame;
  frame.format = SKIFF_PIXELS_GREY;
  frame.width = width;
  frame.height = height;
  frame.pixels = white.pixels.data();
  frame.pixels_bytes = white.pixels.size();
  frame.fit = top_left ? SKIFF_FIT_LETTERBOX_TOP_LEFT : SKIFF_FIT_LETTERBOX;
  std::vector<uint8_t> elements(static_cast<size_t>(shape.elements()));
  skiff_tensor_info info{};
  info.name = "x";
  info.type = SKIFF_UINT8;
  info.rank = shape.rank();
  info.dims = shape.begin();
  info.bytes = elements.size();
  ASSERT_EQ(skiff_frame_to_input(&frame, &info, elements.data(), elements.size()), SKIFF_OK);
  const auto* ours = static_cast<const uint8_t*>(read.tensor.data);
  EXPECT_EQ(std::vector<uint8_t>(ours, ours + elements.size()), elements);

  float point[] = {3, 2};
  ASSERT_EQ(skiff_points_to_frame(&frame, &info, point, 1), SKIFF_OK);
  const Letterbox box = read.letterbox.value();
  EXPECT_NEAR(point[0], static_cast<double>(3 - box.offset_x) / box.scale_x, 1e-3);
  EXPECT_NEAR(point[1], static_cast<double>(2 - box.offset_y) / box.scale_y, 1e-3);
}

TEST(Letterbox, TheCommandAndTheFrameHelperPlaceAPictureAlike) {
  Random random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const auto width = static_cast<int>(random.between(1, 100));
    const auto height = static_cast<int>(random.between(1, 100));
    const int64_t rows = random.between(4, 40), columns = random.between(4, 40);
    expect_alike(width, height, {1, 1, rows, columns}, trial % 2 == 0);
  }
}

// 11 * 15 / 22 ends in a half, and 11 * (15 / 22.0) falls just short of it.
TEST(Letterbox, TheyRoundAHalfAlike) {
  expect_alike(11, 22, {1, 1, 15, 40}, false);
  expect_alike(22, 11, {1, 1, 40, 15}, false);
}

}  // namespace
}  // namespace skiff::testing
