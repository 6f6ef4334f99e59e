// Maxima and sums rest on one loop, which folds some taps of some rows into a run of floats. The
// run is a pixel's channels or, at stride 1, many neighbouring pixels, so few channels also fill
// vectors. Where windows overlap, the same loop first folds their rows into one, which takes
// kd kh + kw loads for an output in place of kd kh kw. No tap in the padding is read.
#include "kernels/pooling.h"

#include "kernels/integer_elementwise.h"
#include "kernels/simd/copy_runs.h"
#include "kernels/simd/stored.h"
#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA {
namespace {

#ifdef SKIFF_ISA_NEON
constexpr bool kMaximumKeepsNan = true;
#else
constexpr bool kMaximumKeepsNan = false;
#endif

PoolTaps taps_of(const PoolGeometry& g, const WindowAxis& axis, int64_t output) {
  if (!g.adaptive) return pool_taps(axis, output, g.count_padding);
  const int64_t first = output * axis.input / axis.output;
  const int64_t count = ((output + 1) * axis.input + axis.output - 1) / axis.output - first;
  return {first, count, count};
}

// The taps of one output that lie in the input.
struct Taps {
  const Stored* const* rows;
  size_t row_count;
  size_t first, count, step;  // along a row, in floats
};

// `width` is the lanes in use of each vector. The vectors are neighbours, or of neighbouring
// pixels.
template <bool kMax, size_t kVectors>
SKIFF_INLINE void fold_vectors(const Taps& taps, size_t offset, size_t width, float scale,
                               Stored* y, size_t x_step = kLanes, size_t y_step = kLanes) {
  Vec results[kVectors];
  Vec probes[kVectors];  // sums of magnitudes, which keep the NaN that a maximum may drop
  unrolled<kVectors>(SKIFF_AT(v) {
    results[v] = in_register(splat(kMax ? -__builtin_inff() : 0));
    probes[v] = Vec{};
  });
  for (size_t row = 0; row < taps.row_count; ++row) {
    const Stored* x = taps.rows[row] + taps.first + offset;
    for (size_t tap = 0; tap < taps.count; ++tap, x += taps.step) {
      unrolled<kVectors>(SKIFF_AT(v) {
        const Vec value = load_first(x + v * x_step, width);
        results[v] = kMax ? at_least(results[v], value) : results[v] + value;
        if (kMax && !kMaximumKeepsNan) probes[v] = fma(value, value, probes[v]);
      });
    }
  }
  unrolled<kVectors>(SKIFF_AT(v) {
    Vec result = kMax ? results[v] : results[v] * splat(scale);
    if (kMax && !kMaximumKeepsNan) result = probes[v] >= Vec{} ? result : probes[v];
    store_first(y + v * y_step, result, width);
  });
}

// Writes `runs` runs of `length` floats. The taps of each lie `x_step` after those of the last.
template <bool kMax>
[[gnu::noinline]] void fold_runs(const Taps& given, size_t length, size_t runs, size_t x_step,
                                 float scale, Stored* y) {
  Taps taps = given;
  // A short run would not pay for the loops over the taps, so four share them.
  for (; length < 4 * kLanes && runs >= 4; runs -= 4, taps.first += 4 * x_step, y += 4 * length) {
    if (length < kLanes) {
      fold_vectors<kMax, 4>(taps, 0, length, scale, y, x_step, length);
      continue;
    }
    for (size_t next = 0; next < length; next += kLanes) {
      const size_t at = smaller(next, length - kLanes);
      fold_vectors<kMax, 4>(taps, at, kLanes, scale, y + at, x_step, length);
    }
  }
  for (; runs != 0; --runs, taps.first += x_step, y += length) {
    if (length < kLanes) {
      fold_vectors<kMax, 1>(taps, 0, length, scale, y);
      continue;
    }
    size_t next = 0;
    for (; next + 4 * kLanes <= length; next += 4 * kLanes)
      fold_vectors<kMax, 4>(taps, next, kLanes, scale, y + next);
    for (; next < length; next += kLanes) {
      const size_t at = smaller(next, length - kLanes);
      fold_vectors<kMax, 1>(taps, at, kLanes, scale, y + at);
    }
  }
}

using FoldRuns = decltype(&fold_runs<true>);

// Neighbouring outputs whose windows lie wholly within the rows.
void fold_inner_pixels(FoldRuns fold, Taps taps, size_t pixels, size_t channels, size_t stride,
                       float scale, Stored* y) {
  const size_t x_step = stride * channels;
  if (stride == 1) return fold(taps, pixels * channels, 1, 0, scale, y);
  if (x_step > kLanes) return fold(taps, channels, pixels, x_step, scale, y);
  // Whole vectors at stride 1 cost less than a part of one for each output.
  constexpr size_t kPixels = 64;
  Stored dense[kPixels * kLanes];
  for (size_t done = 0; done < pixels; done += kPixels, taps.first += kPixels * x_step) {
    const size_t count = smaller(kPixels, pixels - done), bytes = channels * sizeof(Stored);
    fold(taps, (count - 1) * x_step + channels, 1, 0, scale, dense);
    copy_runs(reinterpret_cast<const uint8_t*>(dense), x_step * sizeof(Stored),
              reinterpret_cast<uint8_t*>(y + done * channels), bytes, bytes, count);
  }
}

// Counts the loads and stores for one output. The extents have no say, so that smaller ones never
// need more scratch.
bool folds_rows_first(const PoolGeometry& g) {
  if (g.adaptive || g.kind == PoolKind::lp) return false;
  const auto rows = static_cast<double>(g.depth.kernel * g.height.kernel);
  const auto columns = static_cast<double>(g.width.kernel);
  return rows * columns > static_cast<double>(g.width.stride) * (rows + 1) + columns + 1;
}

// Floats on either side of the folded row. There, minus infinity stands for the padding of a
// maximum, so that the windows at the ends are like all others.
constexpr size_t kMargin = 64;

size_t folded_row_bytes(const PoolGeometry& g) {
  if (!folds_rows_first(g)) return 0;
  const size_t floats = static_cast<size_t>(g.width.input * g.channels) + 2 * kMargin;
  return (floats + kLanes - 1) / kLanes * kLanes * sizeof(Stored);
}

// The folded row, and a pointer for each row of a window.
size_t scratch_bytes(const PoolGeometry& g) {
  const int64_t rows = most_taps(g.depth, g.adaptive) * most_taps(g.height, g.adaptive);
  return folded_row_bytes(g) + static_cast<size_t>(larger<int64_t>(rows, 1)) * sizeof(Stored*);
}

// The input rows under one output row.
struct WindowRows {
  WindowRows(const PoolGeometry& geometry, int64_t row)
      : g(geometry),
        deep(g.depth.output == 1 ? taps_of(g, g.depth, 0)
                                 : taps_of(g, g.depth, row / g.height.output)),
        down(taps_of(g, g.height, g.depth.output == 1 ? row : row % g.height.output)) {}

  template <class Visit>
  SKIFF_INLINE void for_each(const Visit& visit) const {
    for (int64_t d = 0; d < deep.count; ++d) {
      const int64_t top = (deep.first + d * g.depth.dilation) * g.height.input + down.first;
      for (int64_t h = 0; h < down.count; ++h) visit(top + h * g.height.dilation);
    }
  }

  const PoolGeometry& g;
  PoolTaps deep, down;
};

void pool_by_runs(const PoolGeometry& g, const PoolBand& band) {
  WindowAxis w = g.width;
  const auto channels = static_cast<size_t>(g.channels);
  const FoldRuns fold = g.kind == PoolKind::max ? fold_runs<true> : fold_runs<false>;
  auto* const folded = static_cast<Stored*>(band.scratch);
  const size_t folded_bytes = folded_row_bytes(g);
  auto* const rows = reinterpret_cast<const Stored**>(folded + folded_bytes / sizeof(Stored));
  const size_t row_length = static_cast<size_t>(w.input) * channels;
  const int64_t overhang = larger<int64_t>(w.source(w.output - 1, w.kernel - 1) + 1 - w.input, 0);
  const bool pads = folded_bytes != 0 && g.kind == PoolKind::max &&
                    larger(w.pad_begin, overhang) <= int64_t{kMargin} / g.channels;
  const Stored* folded_start = folded_bytes != 0 ? folded + kMargin : nullptr;
  if (pads) {
    for (size_t at = 0; at < kMargin; at += kLanes) {
      store(folded + at, splat(-__builtin_inff()));
      store(folded + kMargin + row_length + at, splat(-__builtin_inff()));
    }
    folded_start -= w.pad_begin * g.channels;
    w.input += w.pad_begin + overhang;
    w.pad_begin = 0;
  }
  // The columns whose windows touch no padding.
  const int64_t room = w.input + w.pad_begin - w.span();
  const int64_t inner_first = larger((w.pad_begin + w.stride - 1) / w.stride, band.first_column);
  const int64_t inner_last =
      g.adaptive || room < 0 ? 0 : smaller(room / w.stride + 1, band.last_column);

  Stored* y = stored(band.output);
  for (int64_t row = band.first; row < band.last; ++row, y += w.output * g.channels) {
    const WindowRows window(g, row);
    size_t row_count = 0;
    window.for_each([&](int64_t source) { rows[row_count++] = band.input.at<Stored>(source); });
    float folded_share = 1;
    if (pads || (folded_bytes != 0 && row_count > 1)) {
      // In 16 bits the row holds a mean, since a sum might overflow.
      if (kIsNarrow) folded_share = 1 / static_cast<float>(larger<size_t>(row_count, 1));
      fold({rows, row_count, 0, 1, 0}, row_length, 1, 0, folded_share, folded + kMargin);
      rows[0] = folded_start;
      row_count = 1;
    }
    for (int64_t x = band.first_column; x < band.last_column;) {
      const PoolTaps across = taps_of(g, w, x);
      const Taps taps{
          rows, across.count != 0 ? row_count : 0, static_cast<size_t>(across.first) * channels,
          static_cast<size_t>(across.count), static_cast<size_t>(w.dilation) * channels};
      const int64_t divisor = window.deep.counted * window.down.counted * across.counted;
      const float scale = 1 / (static_cast<float>(larger<int64_t>(divisor, 1)) * folded_share);
      if (x == inner_first && x < inner_last) {
        fold_inner_pixels(fold, taps, static_cast<size_t>(inner_last - x), channels,
                          static_cast<size_t>(w.stride), scale, y + x * g.channels);
        x = inner_last;
      } else {
        fold(taps, channels, 1, 0, scale, y + x++ * g.channels);
      }
    }
  }
}

#ifndef SKIFF_STORAGE

// One vector of channels of one output.
struct ChannelWindow {
  // Calls visit(values, pixel) in the order of the input.
  template <class Visit>
  SKIFF_INLINE void for_each(const Visit& visit) const {
    const PoolGeometry& g = rows.g;
    rows.for_each([&](int64_t row) __attribute__((always_inline)) {
      const float* const x = input.at<float>(row);
      for (int64_t tap = 0; tap < across.count; ++tap) {
        const int64_t column = across.first + tap * g.width.dilation;
        visit(load_first(x + column * g.channels + channel, width), row * g.width.input + column);
      }
    });
  }

  const Rows& input;
  const WindowRows& rows;
  PoolTaps across;
  int64_t channel;
  size_t width;
};

// In double precision, where no square overflows or vanishes.
void write_norms(const ChannelWindow& window, float* y) {
  const bool squares = window.rows.g.p == 2;
  double sums[kLanes] = {};
  window.for_each([&](Vec x, int64_t) __attribute__((always_inline)) {
    float magnitudes[kLanes], factors[kLanes];
    store(magnitudes, abs(x));
    store(factors, squares ? abs(x) : splat(1));
    for (size_t lane = 0; lane < kLanes; ++lane)
      sums[lane] += static_cast<double>(magnitudes[lane]) * static_cast<double>(factors[lane]);
  });
  for (size_t lane = 0; lane < window.width; ++lane)
    y[lane] = static_cast<float>(squares ? __builtin_sqrt(sums[lane]) : sums[lane]);
}

// The first of equal maxima wins, and the last NaN.
void write_maxima(const ChannelWindow& window, int64_t image, float* y, int64_t* indices) {
  const PoolGeometry& g = window.rows.g;
  Vec best = splat(-__builtin_inff());
  IntVec places = IntVec{} - 1;
  window.for_each([&](Vec x, int64_t pixel) __attribute__((always_inline)) {
    const IntVec wins = (x > best) | (x != x) | (places < 0);
    best = wins ? x : best;
    places = wins ? IntVec{} + static_cast<int32_t>(pixel) : places;
  });
  store_first(y, best, window.width);
  const int64_t pixels = g.depth.input * g.height.input * g.width.input;
  int64_t start = (image * g.channels + window.channel) * pixels;
  for (size_t lane = 0; lane < window.width; ++lane, start += pixels)
    indices[lane] = places[lane] < 0 ? -1 : start + places[lane];
}

void pool_by_pixels(const PoolGeometry& g, const PoolBand& band) {
  for (int64_t row = band.first; row < band.last; ++row) {
    const WindowRows rows(g, row);
    for (int64_t x = band.first_column; x < band.last_column; ++x) {
      const PoolTaps across = taps_of(g, g.width, x);
      const int64_t start = ((row - band.first) * g.width.output + x) * g.channels;
      for (int64_t c = 0; c < g.channels; c += int64_t{kLanes}) {
        const ChannelWindow window{band.input, rows, across, c,
                                   smaller(static_cast<size_t>(g.channels - c), kLanes)};
        if (band.indices == nullptr) {
          write_norms(window, stored(band.output) + start + c);
        } else {
          write_maxima(window, band.image, stored(band.output) + start + c,
                       band.indices + start + c);
        }
      }
    }
  }
}

#endif

void pool(const PoolGeometry& g, const PoolBand& band) {
#ifndef SKIFF_STORAGE
  if (g.kind == PoolKind::lp || band.indices != nullptr) return pool_by_pixels(g, band);
#endif
  pool_by_runs(g, band);
}

constexpr PoolKernels kKernels{pool, scratch_bytes};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(PoolKernels, kKernels)
