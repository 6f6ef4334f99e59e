#include "kernels/frame.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

// Output columns are taken a strip at a time, so that all tables fit on the stack.
constexpr size_t kStrip = 128;

// The two neighbours of a position along one axis.
struct Taps {
  size_t pixel[2];
  size_t chroma[2];
  float weight;  // of the second
};

bool is_padding(const FrameAxis& axis, size_t index) {
  return index < axis.resized_first || index >= axis.resized_first + axis.resized_length;
}

// A strip is all picture or all padding.
size_t strip_length(const FrameAxis& axis, size_t first) {
  size_t end =
      is_padding(axis, first) ? axis.output_length : axis.resized_first + axis.resized_length;
  if (first < axis.resized_first) end = axis.resized_first;
  return smaller(kStrip, end - first);
}

Taps taps_at(const FrameAxis& axis, size_t index) {
  index -= axis.resized_first;
  if (axis.reversed) index = axis.resized_length - 1 - index;
  const double step = static_cast<double>(axis.length) / static_cast<double>(axis.resized_length);
  const double position = larger((static_cast<double>(index) + 0.5) * step - 0.5, 0.0);
  const auto below = static_cast<size_t>(position);
  const size_t first = axis.first + below;
  const size_t second = axis.first + smaller(below + 1, axis.length - 1);
  return {{first * axis.stride, second * axis.stride},
          {first / 2 * axis.chroma_stride, second / 2 * axis.chroma_stride},
          static_cast<float>(position - static_cast<double>(below))};
}

// A strip's four neighbours of each output pixel, with a component in each of the low three bytes.
using Corners = uint32_t[4][kStrip];

template <PixelLayout layout>
void gather(const FrameJob& job, const Taps& row, const Taps* columns, size_t count, Corners out) {
  for (size_t side = 0; side < 2; ++side) {
    const uint8_t* pixels = job.pixels + row.pixel[side];
    const uint8_t* chroma = job.chroma + row.chroma[side];
    for (size_t x = 0; x < count; ++x) {
      SKIFF_UNROLL
      for (size_t tap = 0; tap < 2; ++tap) {
        const uint8_t* pixel = pixels + columns[x].pixel[tap];
        uint32_t packed = *pixel;
        if constexpr (layout == PixelLayout::four_bytes) {
          packed = load_as<uint32_t>(pixel);
        } else if constexpr (layout == PixelLayout::three_bytes) {
          packed |= uint32_t{load_as<uint16_t>(pixel + 1)} << 8;
        } else if constexpr (layout == PixelLayout::luma_and_chroma) {
          packed |= uint32_t{load_as<uint16_t>(chroma + columns[x].chroma[tap])} << 8;
        }
        out[2 * side + tap][x] = packed;
      }
    }
  }
}

SKIFF_INLINE Vec mix(Vec a, Vec b, Vec weight) { return fma(b - a, weight, a); }

void blend(const FrameJob& job, const Corners corners, const float* across, float down,
           size_t count, float values[3][kStrip]) {
  for (size_t x = 0; x < count; x += kLanes) {
    Vec components[3];
    SKIFF_UNROLL
    for (int component = 0; component < 3; ++component) {
      Vec near[4];
      SKIFF_UNROLL
      for (size_t corner = 0; corner < 4; ++corner) {
        near[corner] = to_float(load_as<IntVec>(&corners[corner][x]) >> (8 * component) & 255);
      }
      const Vec weight = load(across + x);
      components[component] =
          mix(mix(near[0], near[1], weight), mix(near[2], near[3], weight), splat(down));
    }
    for (size_t channel = 0; channel < job.channels; ++channel) {
      const float* colour = job.colour[channel];
      Vec level = splat(colour[3]);
      SKIFF_UNROLL
      for (size_t i = 0; i < 3; ++i) level = fma(components[i], splat(colour[i]), level);
      level = clamp(level, splat(0), splat(255));
      store(values[channel] + x, fma(level, splat(job.scale[channel]), splat(job.offset[channel])));
    }
  }
}

// `first` and `step` count elements of the output, which may be unaligned.
void store_channel(const FrameJob& job, const float* values, size_t count, size_t first,
                   size_t step) {
  auto* bytes = static_cast<uint8_t*>(job.output);
  if (job.type == DType::f32) {
    bytes += first * sizeof(float);
    if (step == 1) {
      __builtin_memcpy(bytes, values, count * sizeof(float));
    } else {
      for (size_t x = 0; x < count; ++x) store_as(bytes + x * step * sizeof(float), values[x]);
    }
    return;
  }
  // Adding this leaves the nearest integer in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float lowest = job.type == DType::i8 ? -128 : 0;
  int32_t rounded[kStrip];
  for (size_t x = 0; x < count; x += kLanes) {
    const Vec value = clamp(load(values + x), splat(lowest), splat(lowest + 255));
    store_as(rounded + x, bits_of(value + splat(kRounder)));
  }
  for (size_t x = 0; x < count; ++x) bytes[first + x * step] = static_cast<uint8_t>(rounded[x]);
}

void convert(const FrameJob& job) {
  constexpr decltype(&gather<PixelLayout::one_byte>) kGather[] = {
      &gather<PixelLayout::one_byte>, &gather<PixelLayout::three_bytes>,
      &gather<PixelLayout::four_bytes>, &gather<PixelLayout::luma_and_chroma>};
  const size_t width = job.across.output_length;
  const size_t height = job.down.output_length;
  Taps columns[kStrip];
  float weights[kStrip] = {};
  Corners corners = {};
  float values[3][kStrip];
  float padding[3][kStrip];
  for (size_t channel = 0; channel < job.channels; ++channel) {
    for (float& value : padding[channel]) value = job.padding[channel];
  }
  for (size_t left = 0, count = 0; left < width; left += count) {
    count = strip_length(job.across, left);
    const bool has_picture = !is_padding(job.across, left);
    for (size_t x = 0; has_picture && x < count; ++x) {
      columns[x] = taps_at(job.across, left + x);
      weights[x] = columns[x].weight;
    }
    for (size_t y = 0; y < height; ++y) {
      const float(*strip)[kStrip] = padding;
      if (has_picture && !is_padding(job.down, y)) {
        const Taps row = taps_at(job.down, y);
        kGather[static_cast<size_t>(job.layout)](job, row, columns, count, corners);
        blend(job, corners, weights, row.weight, count, values);
        strip = values;
      }
      const size_t pixel = y * width + left;
      for (size_t channel = 0; channel < job.channels; ++channel) {
        if (job.channels_first) {
          store_channel(job, strip[channel], count, channel * height * width + pixel, 1);
        } else {
          store_channel(job, strip[channel], count, pixel * job.channels + channel, job.channels);
        }
      }
    }
  }
}

constexpr FrameKernels kFrame{&convert};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(FrameKernels, kFrame)
