// Copies the patches under a block of output pixels, which turns convolution into a matrix product.
#include "kernels/simd/convolution.h"
#include "kernels/simd/copy_runs.h"

#include <utility>

namespace skiff::SKIFF_ISA {
namespace {

SKIFF_INLINE void copy_floats(const Stored* from, size_t from_step, Stored* to, size_t to_step,
                              size_t length, size_t count) {
  copy_runs(reinterpret_cast<const uint8_t*>(from), from_step * sizeof(Stored),
            reinterpret_cast<uint8_t*>(to), to_step * sizeof(Stored), length * sizeof(Stored),
            count);
}

SKIFF_INLINE void clear(Stored* to, size_t length) {
  for (size_t i = 0; i < length; i += kLanes) store_first(to + i, Vec{}, length - i);
}

// One row of the kernel, for output columns [x, x + count). `row` is null in the padding.
void gather_row(const ConvGeometry& g, const Stored* row, size_t channels, int64_t x, int64_t count,
                Stored* to, size_t patch) {
  const WindowAxis& w = g.width;
  const auto pixel = static_cast<size_t>(g.input_channels);
  const size_t step = static_cast<size_t>(w.stride) * pixel;
  const auto gather_taps = [&](int64_t first, int64_t last) {
    for (int64_t tap = 0; first < last && tap < w.kernel; ++tap) {
      const int64_t start = w.source(x + first, tap);
      const Span valid = row != nullptr ? inside(start, w.stride, last - first, w.input) : Span{};
      Stored* target = to + first * patch + tap * channels;
      for (int64_t i = 0; i < valid.first; ++i) clear(target + i * patch, channels);
      for (int64_t i = valid.last; i < last - first; ++i) clear(target + i * patch, channels);
      if (valid.first == valid.last) continue;
      copy_floats(row + (start + valid.first * w.stride) * pixel, step,
                  target + valid.first * patch, patch, channels, valid.last - valid.first);
    }
  };
  // Away from the edges, neighbouring taps are one run.
  Span whole{};
  if (row != nullptr && w.dilation == 1 && channels == pixel && w.input >= w.kernel) {
    whole = inside(w.source(x, 0), w.stride, count, w.input - w.kernel + 1);
  }
  gather_taps(0, whole.first);
  if (whole.first < whole.last) {
    copy_floats(row + w.source(x + whole.first, 0) * pixel, step, to + whole.first * patch, patch,
                w.kernel * pixel, whole.last - whole.first);
  }
  gather_taps(whole.last, count);
}

// Calls visit(output row, first column, columns, pixels before) for each row that a range touches.
template <class Visitor>
SKIFF_INLINE void for_each_row(const ConvGeometry& g, const PatchRange& range,
                               const Visitor& visit) {
  int64_t y = range.first / g.width.output;
  for (int64_t done = 0, x = range.first - y * g.width.output; done < range.count; x = 0, ++y) {
    const int64_t count = smaller(g.width.output - x, range.count - done);
    visit(y, x, count, done);
    done += count;
  }
}

void gather_patches(const ConvGeometry& g, const Rows& input, int64_t group,
                    const PatchRange& range) {
  const auto channels = static_cast<size_t>(g.group_inputs());
  const size_t patch = static_cast<size_t>(g.taps()) * channels;
  for_each_row(g, range, [&](int64_t line, int64_t x, int64_t count, int64_t done) {
    const int64_t plane = g.depth.output == 1 ? 0 : line / g.height.output;
    Stored* to = stored(range.patches) + done * patch;
    for (int64_t kd = 0; kd < g.depth.kernel; ++kd) {
      const int64_t d = g.depth.source(plane, kd);
      for (int64_t kh = 0; kh < g.height.kernel; ++kh, to += g.width.kernel * channels) {
        const int64_t h = g.height.source(line - plane * g.height.output, kh);
        const bool valid = d >= 0 && d < g.depth.input && h >= 0 && h < g.height.input;
        const Stored* row =
            valid ? input.at<Stored>(d * g.height.input + h) + group * channels : nullptr;
        gather_row(g, row, channels, x, count, to, patch);
      }
    }
  });
}

// Lanes 0, 2, 4, ... of the floats at `from`. With kOverlap it reads none after the last of them.
template <size_t kOverlap, size_t... kLane>
SKIFF_INLINE Vec load_even(const float* from, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(load_floats(from), load_floats(from + kLanes - kOverlap),
                                 (2 * kLane + (2 * kLane >= kLanes ? kOverlap : 0))...);
}

// Runs of at least a vector, whose last one overlaps. `value` reads a vector, and `last_value` one
// that ends with the run.
template <class Value, class LastValue>
SKIFF_INLINE void fill_runs(const float* from, size_t from_step, Stored* to, size_t to_step,
                            size_t count, size_t runs, const Value& value,
                            const LastValue& last_value) {
  const size_t last = count - kLanes;
  for (; runs != 0; --runs, from += from_step, to += to_step) {
    const auto at = [&](size_t i) __attribute__((always_inline)) { return value(from, i); };
    size_t i = kInterleaved > 1 ? fill_turns<kInterleaved>(to, count - 1, at) : 0;
    for (; i < last; i += kLanes) store(to + i, at(i));
    store(to + last, last_value(from, last));
  }
}

// `runs` times `count` floats that lie `stride` apart.
void copy_strided(const float* from, size_t from_step, size_t stride, Stored* to, size_t to_step,
                  size_t count, size_t runs) {
#ifndef SKIFF_STORAGE
  if (stride == 1) return copy_floats(from, from_step, to, to_step, count, runs);
#endif
  if (stride > 2 || count < kLanes) {
    for (; runs != 0; --runs, from += from_step, to += to_step) {
      for (size_t i = 0; i < count; ++i) store_first(to + i, splat(from[i * stride]), 1);
    }
    return;
  }
#define SKIFF_READ(vector) \
  [](const float* run, size_t i) __attribute__((always_inline)) { return vector; }
  if (kIsNarrow && stride == 1) {
    const auto all = SKIFF_READ(load_floats(run + i));
    return fill_runs(from, from_step, to, to_step, count, runs, all, all);
  }
  using All = std::make_index_sequence<kLanes>;
  fill_runs(from, from_step, to, to_step, count, runs, SKIFF_READ(load_even<0>(run + 2 * i, All())),
            SKIFF_READ(load_even<1>(run + 2 * i, All())));
#undef SKIFF_READ
}

void gather_planar_patches(const ConvGeometry& g, const float* image, const PatchRange& range,
                           size_t pitch) {
  const WindowAxis &h = g.height, &w = g.width;
  const int64_t plane = h.input * w.input;
  const auto channels = static_cast<size_t>(g.input_channels);
  const size_t row_pitch = static_cast<size_t>(w.kernel) * channels * pitch;
  for_each_row(g, range, [&](int64_t y, int64_t x, int64_t count, int64_t done) {
    const Span rows = inside(h.source(y, 0), h.dilation, h.kernel, h.input);
    // Each short copy would start with a wait for memory, so the next output row's inputs are
    // fetched now.
    const int64_t left = larger<int64_t>(w.source(x, 0), 0),
                  right = smaller(w.source(x + count, 0), w.input);
    const int64_t lowest = h.source(y, h.kernel - 1);
    for (int64_t row = larger<int64_t>(lowest + 1, 0);
         row <= lowest + smaller(h.stride, h.kernel) && row < h.input; ++row) {
      for (int64_t c = 0; c < g.input_channels; ++c) {
        for (int64_t at = left; at < right; at += 16)
          __builtin_prefetch(image + c * plane + row * w.input + at, 0, 2);
      }
    }
    for (int64_t kw = 0; kw < w.kernel; ++kw) {
      const Span columns = inside(w.source(x, kw), w.stride, count, w.input);
      Stored* const taps =
          stored(range.patches) + static_cast<size_t>(kw) * channels * pitch + done;
      const bool is_whole =
          columns.first == 0 && columns.last == count && rows.first == 0 && rows.last == h.kernel;
      for (int64_t kh = 0; !is_whole && kh < h.kernel; ++kh) {
        const Span valid = kh >= rows.first && kh < rows.last ? columns : Span{};
        for (size_t c = 0; c < channels; ++c) {
          Stored* const to = taps + static_cast<size_t>(kh) * row_pitch + c * pitch;
          clear(to, valid.first);
          clear(to + valid.last, count - valid.last);
        }
      }
      if (columns.first >= columns.last || rows.first >= rows.last) continue;
      const float* const from =
          image + h.source(y, rows.first) * w.input + w.source(x + columns.first, kw);
      for (size_t c = 0; c < channels; ++c) {
        copy_strided(from + c * plane, h.dilation * w.input, w.stride,
                     taps + static_cast<size_t>(rows.first) * row_pitch + c * pitch + columns.first,
                     row_pitch, columns.last - columns.first, rows.last - rows.first);
      }
    }
  });
}

constexpr ConvKernels kKernels{gather_patches, gather_planar_patches, depthwise,
                               depthwise_scratch_bytes, kSlidingRows};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(ConvKernels, kKernels)
