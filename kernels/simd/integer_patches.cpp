// Copies the windows under a block of output pixels, which turns convolution into a matrix product.
#include "kernels/simd/convolution.h"
#include "kernels/simd/copy_runs.h"
#include "kernels/simd/integer_store.h"

namespace skiff::SKIFF_ISA {
namespace {

// Some rows of the kernel, for some pixels of one output row.
struct Windows {
  static constexpr size_t kMostRows = 8;

  const uint8_t* sources[kMostRows];  // null in the padding
  size_t rows;
  size_t channels, run;  // of a tap, and of a row of taps
  int64_t pixel_bytes;
  bool adjacent;  // a row of taps is one run of the input too
  ByteVec padding;
  size_t stride;  // from one window to the next
};

SKIFF_INLINE void pad(uint8_t* to, size_t length, ByteVec padding) {
  if (length < sizeof padding)
    return copy_bytes(to, reinterpret_cast<const uint8_t*>(&padding), length);
  for (uint8_t* const last = to + length - sizeof padding; to < last;
       to += sizeof padding, length -= sizeof padding) {
    store_as(to, padding);
    asm("");  // or the loop becomes a call to memset
  }
  store_as(to + length - sizeof padding, padding);
}

// Pixels whose taps all lie within their rows.
[[gnu::noinline]] void copy_inner(const Windows& w, const WindowAxis& width, int64_t first,
                                  size_t count, uint8_t* to) {
  const int64_t start = width.source(first, 0) * w.pixel_bytes;
  const auto step = static_cast<size_t>(width.stride * w.pixel_bytes);
  for (size_t row = 0; row < w.rows; ++row, to += w.run) {
    if (w.sources[row] == nullptr) {
      const ByteVec padding = w.padding;
      const size_t run = w.run, stride = w.stride;
      for (size_t pixel = 0; pixel < count; ++pixel) pad(to + pixel * stride, run, padding);
    } else if (w.adjacent) {
      copy_runs(w.sources[row] + start, step, to, w.stride, w.run, count);
    } else {
      for (int64_t tap = 0; tap < width.kernel; ++tap) {
        copy_runs(w.sources[row] + start + tap * width.dilation * w.pixel_bytes, step,
                  to + static_cast<size_t>(tap) * w.channels, w.stride, w.channels, count);
      }
    }
  }
}

[[gnu::noinline]] void copy_edge(const Windows& w, const WindowAxis& width, int64_t column,
                                 uint8_t* to) {
  const int64_t start = width.source(column, 0);
  const Span taps = inside(start, width.dilation, width.kernel, width.input);
  const size_t rows = w.rows, run = w.run, channels = w.channels;
  pad(to, rows * run, w.padding);
  if (taps.first >= taps.last) return;
  const int64_t offset = (start + taps.first * width.dilation) * w.pixel_bytes;
  const auto count = static_cast<size_t>(taps.last - taps.first);
  to += static_cast<size_t>(taps.first) * channels;
  for (size_t row = 0; row < rows; ++row, to += run) {
    if (w.sources[row] == nullptr) continue;
    if (w.adjacent) {
      copy_bytes(to, w.sources[row] + offset, count * channels);
    } else {
      copy_runs(w.sources[row] + offset, static_cast<size_t>(width.dilation * w.pixel_bytes), to,
                channels, channels, count);
    }
  }
}

}  // namespace

void gather_patches(const IntegerJob& job, size_t first, size_t count, uint8_t* to, size_t stride) {
  const ConvGeometry& g = *job.geometry;
  const WindowAxis& width = g.width;
  Windows w;
  w.channels = static_cast<size_t>(g.group_inputs());
  w.run = static_cast<size_t>(width.kernel) * w.channels;
  w.pixel_bytes = g.input_channels;
  w.adjacent = g.groups == 1 && width.dilation == 1;
  w.padding = splat_byte(job.x_coding.zero ^ job.x_coding.flip);
  w.stride = stride;
  const Span inner =
      width.input < width.span()
          ? Span{}
          : inside(-width.pad_begin, width.stride, width.output, width.input - width.span() + 1);
  int64_t line = static_cast<int64_t>(first) / width.output;
  int64_t begin = static_cast<int64_t>(first) - line * width.output;
  for (auto left = static_cast<int64_t>(count); left > 0; ++line, begin = 0) {
    const int64_t end = smaller(begin + left, width.output);
    const int64_t plane = g.depth.output == 1 ? 0 : line / g.height.output;
    uint8_t* taps = to;
    for (int64_t depth_tap = 0; depth_tap < g.depth.kernel; ++depth_tap) {
      const int64_t z = g.depth.source(plane, depth_tap);
      for (int64_t tap = 0; tap < g.height.kernel; taps += w.rows * w.run) {
        for (w.rows = 0; w.rows < Windows::kMostRows && tap < g.height.kernel; ++w.rows, ++tap) {
          const int64_t y = g.height.source(line - plane * g.height.output, tap);
          const bool is_inside = z >= 0 && z < g.depth.input && y >= 0 && y < g.height.input;
          w.sources[w.rows] = is_inside ? job.x.at<const uint8_t>(z * g.height.input + y) : nullptr;
        }
        for (int64_t column = begin; column < end;) {
          uint8_t* const window = taps + static_cast<size_t>(column - begin) * stride;
          if (column < inner.first || column >= inner.last) {
            copy_edge(w, width, column++, window);
          } else {
            const int64_t last = smaller(inner.last, end);
            copy_inner(w, width, column, static_cast<size_t>(last - column), window);
            column = last;
          }
        }
      }
    }
    to += static_cast<size_t>(end - begin) * stride;
    left -= end - begin;
  }
}

}  // namespace skiff::SKIFF_ISA
