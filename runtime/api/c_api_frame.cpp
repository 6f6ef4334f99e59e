// Camera frames: checks one, describes it to the kernel, and finds the way back from the input.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "kernels/dispatch.h"
#include "kernels/frame.h"
#include "kernels/selection.h"
#include "runtime/api/c_api.h"
#include "runtime/api/letterbox.h"

using namespace skiff;
using namespace skiff::c_api;

namespace {

// What a program has that was compiled before the frame had the later fields.
constexpr size_t kFirstFrameSize = offsetof(skiff_frame, yuv_matrix);
// Padding at the end of the struct would let a later field in without changing its size.
static_assert(kFirstFrameSize % alignof(skiff_frame) == 0);
static_assert(offsetof(skiff_frame, reserved) + sizeof(int32_t) == sizeof(skiff_frame));

skiff_frame with_all_fields(const skiff_frame* given) {
  // The caller's struct may be smaller than ours, so it is read as bytes.
  size_t size = 0;
  std::memcpy(&size, required(given, "frame"), sizeof size);
  skiff_frame frame{};
  require_argument(size == sizeof frame || size == kFirstFrameSize, "the frame's struct_size is ",
                   size, ", not ", sizeof frame);
  std::memcpy(&frame, given, size);
  require_argument(frame.reserved == 0, "the frame's reserved field is not 0");
  return frame;
}

// Whether the input's rows run along the frame's columns.
bool is_sideways(const skiff_frame& frame) { return frame.rotation % 180 != 0; }

void describe_crop(const skiff_frame& frame, FrameJob& job) {
  require_argument(frame.width > 0 && frame.height > 0, "a frame cannot be ", frame.width, "x",
                   frame.height);
  FrameAxis& x = job.across;
  FrameAxis& y = job.down;
  x.length = static_cast<size_t>(frame.width);
  y.length = static_cast<size_t>(frame.height);
  if ((frame.crop_x | frame.crop_y | frame.crop_width | frame.crop_height) != 0) {
    require_argument(frame.crop_x >= 0 && frame.crop_y >= 0 && frame.crop_width > 0 &&
                         frame.crop_height > 0 && frame.crop_width <= frame.width - frame.crop_x &&
                         frame.crop_height <= frame.height - frame.crop_y,
                     "the crop does not lie within the frame");
    x.first = static_cast<size_t>(frame.crop_x);
    y.first = static_cast<size_t>(frame.crop_y);
    x.length = static_cast<size_t>(frame.crop_width);
    y.length = static_cast<size_t>(frame.crop_height);
  }

  require_argument(frame.rotation % 90 == 0, "a rotation of ", frame.rotation,
                   " degrees is no multiple of 90");
  for (int turn = 0; turn < (frame.rotation / 90 & 3); ++turn) {
    std::swap(x, y);
    x.reversed = !x.reversed;
  }
  x.reversed = x.reversed != (frame.mirror != 0);
}

void check_plane(const char* name, const void* data, size_t bytes, size_t stride, size_t rows,
                 uint64_t row_bytes) {
  required(data, name);
  require_argument(stride >= row_bytes, "a row of the frame's ", name, " has ", row_bytes,
                   " bytes, but its stride is ", stride);
  require_argument(bytes >= row_bytes && (bytes - row_bytes) / stride >= rows - 1, "the frame's ",
                   name, " has ", bytes, " bytes, too few for ", rows, " rows at a stride of ",
                   stride);
}

void describe_planes(const skiff_frame& frame, FrameJob& job) {
  require_argument(frame.format >= SKIFF_PIXELS_RGBA && frame.format <= SKIFF_PIXELS_NV21,
                   "the frame has no known format");
  const auto width = static_cast<size_t>(frame.width);
  const auto height = static_cast<size_t>(frame.height);
  size_t pixel_bytes = 1;
  if (frame.format <= SKIFF_PIXELS_BGR) {
    pixel_bytes = frame.format <= SKIFF_PIXELS_BGRA ? 4 : 3;
    job.layout = pixel_bytes == 4 ? PixelLayout::four_bytes : PixelLayout::three_bytes;
  }
  FrameAxis& x = is_sideways(frame) ? job.down : job.across;
  FrameAxis& y = is_sideways(frame) ? job.across : job.down;
  x.stride = pixel_bytes;
  y.stride = frame.row_stride != 0 ? frame.row_stride : width * pixel_bytes;
  check_plane("pixels", frame.pixels, frame.pixels_bytes, y.stride, height,
              uint64_t{width} * pixel_bytes);
  job.pixels = static_cast<const uint8_t*>(frame.pixels);

  if (frame.format >= SKIFF_PIXELS_NV12) {
    job.layout = PixelLayout::luma_and_chroma;
    job.chroma = static_cast<const uint8_t*>(frame.chroma);
    size_t bytes = frame.chroma_bytes;
    if (job.chroma == nullptr) {
      require_argument(frame.pixels_bytes / y.stride >= height, "the frame has no chroma");
      job.chroma = job.pixels + y.stride * height;
      bytes = frame.pixels_bytes - y.stride * height;
    }
    x.chroma_stride = 2;
    y.chroma_stride = frame.chroma_row_stride != 0 ? frame.chroma_row_stride
                                                   : std::max(y.stride, align_up(width, 2));
    check_plane("chroma", job.chroma, bytes, y.chroma_stride, (height + 1) / 2, align_up(width, 2));
  }
}

void describe_target(const skiff_tensor_info& input, FrameJob& job) {
  const Quoted name{required(input.name, "input->name")};
  job.type = static_cast<DType>(input.type);
  require_supported(job.type == DType::f32 || job.type == DType::u8 || job.type == DType::i8,
                    "input ", name, " is ", job.type, "; a frame becomes float32, uint8 or int8");
  require_argument(input.bytes != 0, "input ", name, " needs a shape before a frame");
  require_argument(input.rank >= 0 && input.rank <= kMaxRank, "input ", name, " has a rank of ",
                   input.rank);
  const Shape shape(
      std::span(required(input.dims, "input->dims"), static_cast<size_t>(input.rank)));
  const auto is_positive = [](int64_t extent) { return extent > 0; };
  require_argument(std::all_of(shape.begin(), shape.end(), is_positive) &&
                       checked_bytes(job.type, shape) == input.bytes,
                   "input ", name, " ", shape, " does not have ", input.bytes, " bytes");
  const int first = shape.rank() - 3;
  require_argument(first >= 0 && shape.product(0, first) == 1, "input ", name, " ", shape,
                   " is not one picture");
  job.channels_first = shape.back() != 3 && (shape[first] == 3 || shape[first] == 1);
  const int rows = job.channels_first ? first + 1 : first;
  job.channels = static_cast<size_t>(job.channels_first ? shape[first] : shape.back());
  require_argument(job.channels == 1 || job.channels == 3, "input ", name, " ", shape,
                   " has neither 1 nor 3 channels");
  job.down.output_length = static_cast<size_t>(shape[rows]);
  job.across.output_length = static_cast<size_t>(shape[rows + 1]);
}

// Places one axis of the crop in the output, when the other is scaled to fill its own.
void fit_axis(skiff_fit fit, const FrameAxis& other, FrameAxis& axis) {
  axis.resized_length = axis.output_length;
  if (fit == SKIFF_FIT_STRETCH) return;
  axis.resized_length =
      letterbox_length({axis.length, axis.output_length}, {other.length, other.output_length});
  axis.resized_first =
      letterbox_offset({axis.resized_length, axis.output_length}, fit == SKIFF_FIT_LETTERBOX);
}

// All that decides where a pixel of the frame goes. Returns the frame at today's size.
skiff_frame describe_geometry(const skiff_frame* given, const skiff_tensor_info* input,
                              FrameJob& job) {
  const skiff_frame frame = with_all_fields(given);
  describe_crop(frame, job);
  describe_target(*required(input, "input"), job);
  require_argument(frame.fit >= SKIFF_FIT_STRETCH && frame.fit <= SKIFF_FIT_LETTERBOX_TOP_LEFT,
                   "the frame has no known fit");
  fit_axis(frame.fit, job.down, job.across);
  fit_axis(frame.fit, job.across, job.down);
  return frame;
}

// Red, green and blue from the pixel's components.
void describe_colours(const skiff_frame& frame, FrameJob& job) {
  // What U and V add to each colour, by skiff_yuv_matrix: ITU-R BT.601 and BT.709.
  static constexpr float kFromUv[2][3][2] = {
      {{0, 1.402F}, {-0.344136F, -0.714136F}, {1.772F, 0}},
      {{0, 1.5748F}, {-0.187324F, -0.468124F}, {1.8556F, 0}}};
  // Grey is always BT.601's, so that a scene gives one input however the camera encodes it.
  constexpr float kLuma[] = {0.299F, 0.587F, 0.114F};
  require_argument(frame.yuv_matrix == SKIFF_YUV_BT601 || frame.yuv_matrix == SKIFF_YUV_BT709,
                   "the frame has no known yuv_matrix");
  float rgb[3][4] = {};
  for (size_t i = 0; i < 3; ++i) {
    float* row = rgb[i];
    if (job.layout == PixelLayout::one_byte) {
      row[0] = 1;
    } else if (job.layout != PixelLayout::luma_and_chroma) {
      row[frame.format == SKIFF_PIXELS_BGRA || frame.format == SKIFF_PIXELS_BGR ? 2 - i : i] = 1;
    } else {
      const float* from_uv = kFromUv[frame.yuv_matrix][i];
      const bool narrow = frame.video_range != 0;
      const float chroma_gain = narrow ? 255.F / 224 : 1;
      const size_t u = frame.format == SKIFF_PIXELS_NV12 ? 1 : 2;
      row[0] = narrow ? 255.F / 219 : 1;
      row[u] = from_uv[0] * chroma_gain;
      row[3 - u] = from_uv[1] * chroma_gain;
      row[3] = (narrow ? -16 * row[0] : 0) - 128 * (row[1] + row[2]);
    }
  }
  for (size_t i = 0; i < 3; ++i) {
    for (size_t column = 0; column < 4; ++column) {
      if (job.channels == 1) {
        job.colour[0][column] += kLuma[i] * rgb[i][column];
      } else {
        job.colour[frame.bgr != 0 ? 2 - i : i][column] = rgb[i][column];
      }
    }
  }
}

void describe_levels(const skiff_frame& frame, const skiff_tensor_info& input, FrameJob& job) {
  const auto is_zero = [](float value) { return value == 0; };
  const bool plain = std::all_of(frame.mean, frame.mean + 3, is_zero) &&
                     std::all_of(frame.deviation, frame.deviation + 3, is_zero);
  for (size_t channel = 0; channel < job.channels; ++channel) {
    float& scale = job.scale[channel];
    float& offset = job.offset[channel];
    if (plain) {
      scale = job.type == DType::f32 ? 1.F / 255 : 1;
      offset = job.type == DType::i8 ? -128 : 0;
      continue;
    }
    scale = 1 / frame.deviation[channel];
    offset = -frame.mean[channel] * scale;
    if (job.type != DType::f32 && input.scale_count != 0) {
      require_supported(input.scale_count == 1, "the input is quantized per channel");
      scale /= *required(input.scales, "input->scales");
      offset = offset / input.scales[0] +
               static_cast<float>(*required(input.zero_points, "input->zero_points"));
    }
    require_argument(std::isfinite(scale) && std::isfinite(offset), "channel ", channel,
                     " needs a finite mean and a deviation other than 0");
  }
}

void describe_padding(const skiff_frame& frame, FrameJob& job) {
  for (size_t channel = 0; channel < job.channels; ++channel) {
    const float level = frame.fill[channel];
    require_argument(level >= 0 && level <= 255, "the frame's fill is no level from 0 to 255");
    job.padding[channel] = level * job.scale[channel] + job.offset[channel];
  }
}

// Replaces a point of the input with its place in the frame.
void move_point(const FrameJob& job, bool swaps_axes, bool clips, float* point) {
  for (size_t i = 0; i < 2; ++i) {
    const FrameAxis& axis = i == 0 ? job.across : job.down;
    double fraction = (point[i] - static_cast<double>(axis.resized_first)) /
                      static_cast<double>(axis.resized_length);
    if (clips) fraction = std::clamp(fraction, 0.0, 1.0);
    if (axis.reversed) fraction = 1 - fraction;
    point[i] = static_cast<float>(static_cast<double>(axis.first) +
                                  fraction * static_cast<double>(axis.length));
  }
  if (swaps_axes) std::swap(point[0], point[1]);
}

// Each of the `count` items is a point, or the two corners of a box.
[[gnu::noinline]] skiff_status move_to_frame(const skiff_frame* given,
                                             const skiff_tensor_info* input, float* items,
                                             size_t count, bool are_boxes) {
  return guard([&] {
    use(Component::frames);
    FrameJob job;
    const skiff_frame frame = describe_geometry(given, input, job);
    if (count != 0) required(items, are_boxes ? "boxes" : "points");
    const size_t corners = are_boxes ? 2 : 1;
    for (size_t index = 0; index < count; ++index) {
      float* item = items + 2 * corners * index;
      for (size_t corner = 0; corner < corners; ++corner)
        move_point(job, is_sideways(frame), are_boxes, item + 2 * corner);
      if (!are_boxes) continue;
      if (item[0] > item[2]) std::swap(item[0], item[2]);
      if (item[1] > item[3]) std::swap(item[1], item[3]);
    }
  });
}

}  // namespace

skiff_status skiff_frame_to_input(const skiff_frame* frame, const skiff_tensor_info* input,
                                  void* data, size_t bytes) {
  return guard([&] {
    use(Component::frames);
    FrameJob job;
    const skiff_frame whole = describe_geometry(frame, input, job);
    describe_planes(whole, job);
    require_argument(bytes >= input->bytes, "input ", Quoted{input->name}, " needs ", input->bytes,
                     " bytes, but the buffer has ", bytes);
    job.output = required(data, "data");
    describe_colours(whole, job);
    describe_levels(whole, *input, job);
    describe_padding(whole, job);
    vector_kernels<FrameKernels>(settle_isa()).convert(job);
  });
}

skiff_status skiff_points_to_frame(const skiff_frame* frame, const skiff_tensor_info* input,
                                   float* points, size_t count) {
  return move_to_frame(frame, input, points, count, false);
}

skiff_status skiff_boxes_to_frame(const skiff_frame* frame, const skiff_tensor_info* input,
                                  float* boxes, size_t count) {
  return move_to_frame(frame, input, boxes, count, true);
}
