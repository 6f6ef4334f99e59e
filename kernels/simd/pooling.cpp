#include "kernels/simd/convolution.h"
#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA {
namespace {

#ifdef SKIFF_ISA_NEON
constexpr bool kMaximumKeepsNan = true;
#else
constexpr bool kMaximumKeepsNan = false;
#endif

// The taps of one output that lie in the input.
struct Taps {
  const float* const* rows;
  size_t row_count;
  size_t first, count, step;  // along a row, in floats
};

// `width` is the lanes in use of each vector. The vectors are neighbours, or of neighbouring
// pixels.
template <bool kMax, size_t kVectors>
SKIFF_INLINE void pool_vectors(const Taps& taps, size_t channel, size_t width, float scale,
                               float* y, size_t x_step = kLanes, size_t y_step = kLanes) {
  Vec results[kVectors];
  Vec probes[kVectors];  // sums of magnitudes, which keep the NaN that a maximum may drop
  unrolled<kVectors>(SKIFF_AT(v) {
    results[v] = in_register(splat(kMax ? -__builtin_inff() : 0));
    probes[v] = Vec{};
  });
  for (size_t row = 0; row < taps.row_count; ++row) {
    const float* x = taps.rows[row] + taps.first + channel;
    for (size_t tap = 0; tap < taps.count; ++tap, x += taps.step) {
      unrolled<kVectors>(SKIFF_AT(v) {
        const Vec value = load_first(x + v * x_step, width);
        results[v] = kMax ? at_least(results[v], value) : results[v] + value;
        if (kMax && !kMaximumKeepsNan) probes[v] = fma(value, value, probes[v]);
      });
    }
  }
  unrolled<kVectors>(SKIFF_AT(v) {
    Vec result = kMax ? results[v] : results[v] * scale;
    if (kMax && !kMaximumKeepsNan) result = probes[v] >= 0 ? result : probes[v];
    store_first(y + channel + v * y_step, result, width);
  });
}

template <bool kMax>
void pool_band(const PoolGeometry& g, const Band& band) {
  const WindowAxis& h = g.height;
  const WindowAxis& w = g.width;
  const auto channels = static_cast<size_t>(g.channels);
  auto* const rows = static_cast<const float**>(band.scratch);
  const auto counted = [&](const WindowAxis& axis, int64_t output, Span valid) {
    if (!g.count_padding) return valid.last - valid.first;
    return inside(output * axis.stride, axis.dilation, axis.kernel,
                  axis.input + axis.pad_begin + axis.pad_end)
        .last;
  };
  float* y = band.output;
  for (int64_t row = band.first; row < band.last; ++row) {
    const Span down = inside(h.source(row, 0), h.dilation, h.kernel, h.input);
    for (int64_t tap = down.first; tap < down.last; ++tap) {
      rows[tap - down.first] = band.input.at<float>(h.source(row, tap));
    }
    for (int64_t x = 0; x < w.output; ++x, y += channels) {
      const Span across = inside(w.source(x, 0), w.dilation, w.kernel, w.input);
      const Taps taps{rows,
                      static_cast<size_t>(across.first < across.last ? down.last - down.first : 0),
                      static_cast<size_t>(w.source(x, across.first)) * channels,
                      static_cast<size_t>(across.last - across.first),
                      static_cast<size_t>(w.dilation) * channels};
      const int64_t divisor = kMax ? 1 : counted(h, row, down) * counted(w, x, across);
      const float scale = 1 / static_cast<float>(larger<int64_t>(divisor, 1));
      size_t c = 0;
      // Few channels would not pay for the loops over the taps, so four pixels share them.
      if (channels < 4 * kLanes && channels % kLanes == 0 && x + 4 <= w.output &&
          w.source(x, 0) >= 0 && w.source(x + 3, w.kernel - 1) < w.input) {
        for (; c < channels; c += kLanes)
          pool_vectors<kMax, 4>(taps, c, kLanes, scale, y, w.stride * channels, channels);
        x += 3;
        y += 3 * channels;
        continue;
      }
      for (; c + 4 * kLanes <= channels; c += 4 * kLanes)
        pool_vectors<kMax, 4>(taps, c, kLanes, scale, y);
      for (; c + kLanes <= channels; c += kLanes) pool_vectors<kMax, 1>(taps, c, kLanes, scale, y);
      if (c < channels) pool_vectors<kMax, 1>(taps, c, channels - c, scale, y);
    }
  }
}

}  // namespace

// The scratch holds a pointer for each row of the window that can lie in the input.
void pool(const PoolGeometry& g, const Band& band) {
  if (g.kind == PoolKind::max) return pool_band<true>(g, band);
  pool_band<false>(g, band);
}

}  // namespace skiff::SKIFF_ISA
