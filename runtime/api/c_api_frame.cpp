// Camera frames: checks one, and describes it to the kernel.
#include <algorithm>
#include <cmath>

#include "kernels/dispatch.h"
#include "kernels/frame.h"
#include "platform/cpu.h"
#include "runtime/api/c_api.h"

using namespace skiff;
using namespace skiff::c_api;

namespace {

void check_plane(const char* name, const void* data, size_t bytes, size_t stride, size_t rows,
                 uint64_t row_bytes) {
  required(data, name);
  require_argument(stride >= row_bytes, "a row of the frame's ", name, " has ", row_bytes,
                   " bytes, but its stride is ", stride);
  require_argument(bytes >= row_bytes && (bytes - row_bytes) / stride >= rows - 1, "the frame's ",
                   name, " has ", bytes, " bytes, too few for ", rows, " rows at a stride of ",
                   stride);
}

void describe_source(const skiff_frame& frame, FrameJob& job) {
  require_argument(frame.format >= SKIFF_PIXELS_RGBA && frame.format <= SKIFF_PIXELS_NV21,
                   "the frame has no known format");
  require_argument(frame.width > 0 && frame.height > 0, "a frame cannot be ", frame.width, "x",
                   frame.height);
  const auto width = static_cast<size_t>(frame.width);
  const auto height = static_cast<size_t>(frame.height);
  size_t pixel_bytes = 1;
  if (frame.format <= SKIFF_PIXELS_BGR) {
    pixel_bytes = frame.format <= SKIFF_PIXELS_BGRA ? 4 : 3;
    job.layout = pixel_bytes == 4 ? PixelLayout::four_bytes : PixelLayout::three_bytes;
  }
  FrameAxis x{0, width, false, pixel_bytes};
  FrameAxis y{0, height, false, frame.row_stride != 0 ? frame.row_stride : width * pixel_bytes};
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
  job.across = x;
  job.down = y;
}

void describe_target(const skiff_tensor_info& input, void* data, size_t bytes, FrameJob& job) {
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
  require_argument(bytes >= input.bytes, "input ", name, " needs ", input.bytes,
                   " bytes, but the buffer has ", bytes);
  job.output = required(data, "data");
}

// Red, green and blue from the pixel's components. YUV and grey follow ITU-R BT.601.
void describe_colours(const skiff_frame& frame, FrameJob& job) {
  constexpr float kLuma[] = {0.299F, 0.587F, 0.114F};
  float rgb[3][4] = {};
  for (size_t i = 0; i < 3; ++i) {
    float* row = rgb[i];
    if (job.layout == PixelLayout::one_byte) {
      row[0] = 1;
    } else if (job.layout != PixelLayout::luma_and_chroma) {
      row[frame.format == SKIFF_PIXELS_BGRA || frame.format == SKIFF_PIXELS_BGR ? 2 - i : i] = 1;
    } else {
      constexpr float kFromUv[3][2] = {{0, 1.402F}, {-0.344136F, -0.714136F}, {1.772F, 0}};
      const bool narrow = frame.video_range != 0;
      const float chroma_gain = narrow ? 255.F / 224 : 1;
      const size_t u = frame.format == SKIFF_PIXELS_NV12 ? 1 : 2;
      row[0] = narrow ? 255.F / 219 : 1;
      row[u] = kFromUv[i][0] * chroma_gain;
      row[3 - u] = kFromUv[i][1] * chroma_gain;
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

}  // namespace

skiff_status skiff_frame_to_input(const skiff_frame* frame, const skiff_tensor_info* input,
                                  void* data, size_t bytes) {
  return guard([&] {
    require_argument(required(frame, "frame")->struct_size == sizeof *frame,
                     "the frame's struct_size is ", frame->struct_size, ", not ", sizeof *frame);
    FrameJob job;
    describe_source(*frame, job);
    describe_target(*required(input, "input"), data, bytes, job);
    describe_colours(*frame, job);
    describe_levels(*frame, *input, job);
    vector_kernels<FrameKernels>(active_isa()).convert(job);
  });
}
