// A tile takes 10 multiplications for each channel pair and segment, instead of taps (11 - taps).
// The points and the input transform are those of F(8, 3), whatever the number of taps.
#include "kernels/convolution.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/winograd_transform.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kPoints = Winograd1d::kPoints;
using Points = Transform<kPoints - 2>;
constexpr size_t kPairs = Points::kPairs;

struct Powers {
  float of[kPoints - 1][kPairs];  // by exponent, of each positive point
};
constexpr Powers kPowers = [] {
  Powers powers{};
  for (size_t pair = 0; pair < kPairs; ++pair) {
    double power = 1;
    for (size_t i = 0; i < kPoints - 1; ++i, power *= Points::point(pair))
      powers.of[i][pair] = static_cast<float>(power);
  }
  return powers;
}();

void transform_weights(const Winograd1d& w, size_t point, const float* weights, float* to) {
  float factors[kPoints] = {};
  if (point == 0) {
    factors[0] = Points::k.weight[0][0];
  } else if (point == kPoints - 1) {
    factors[w.taps - 1] = 1;
  } else {
    for (int64_t i = 0; i < w.taps; ++i) {
      const float factor = Points::k.weight[point][0] * kPowers.of[i][(point - 1) / 2];
      factors[i] = point % 2 == 0 && i % 2 == 1 ? -factor : factor;
    }
  }
  const auto inputs = static_cast<size_t>(w.inputs);
  const int64_t segments = w.segments();
  for (int64_t output = 0; output < w.outputs; ++output, weights += w.axis.kernel * w.inputs) {
    for (int64_t segment = 0; segment < segments; ++segment, to += inputs) {
      const int64_t first = Winograd1d::run_start(segment, w.taps, w.axis.stride);
      const int64_t end = smaller(w.axis.kernel, first + w.taps * w.axis.stride);
      for (size_t c = 0; c < inputs; c += kLanes) {
        Vec sum{};
        const float* factor = factors;
        for (int64_t tap = first; tap < end; tap += w.axis.stride)
          sum = fma(load_first(weights + tap * w.inputs + c, inputs - c), splat(*factor++), sum);
        store_first(to + c, sum, inputs - c);
      }
    }
  }
}

// The scratch: zeros for the padding, then for each point its inputs [tiles][depth], then for each
// point its products [tiles][outputs].
struct Layout {
  Layout(const Winograd1d& w, int64_t tiles)
      : depth(static_cast<size_t>(w.depth())), product_row(whole_vectors(w.outputs)) {
    // Each block reads all weights, so it grows with them, though it then leaves the nearer caches.
    const size_t weights = kPoints * depth * product_row;
    most = weights > (size_t{1} << 20) ? 96 : (weights > (size_t{128} << 10) ? 48 : 24);
    most = static_cast<size_t>(smaller<int64_t>(tiles, most));
    // An odd number of cache lines keeps the points out of each other's cache sets. The last vector
    // of a row of inputs may reach past it.
    input_plane = ((most * depth + 31) / 16 | 1) * 16;
    product_plane = ((most * product_row + 15) / 16 | 1) * 16;
    zeros = (static_cast<size_t>(w.inputs) + 15) / 16 * 16;
  }

  size_t depth, product_row, most, input_plane, product_plane, zeros;
};

// One segment of one tile, whose first input is at `x`.
void transform_input(const Winograd1d& w, const float* line, int64_t x, const float* zeros,
                     float* to, size_t plane) {
  const auto channels = static_cast<size_t>(w.inputs);
  const float* pixels[kPoints];
  SKIFF_UNROLL
  for (size_t i = 0; i < kPoints; ++i, x += w.axis.stride * w.axis.dilation) {
    const bool is_inside = static_cast<uint64_t>(x) < static_cast<uint64_t>(w.axis.input);
    pixels[i] = is_inside ? line + x * w.groups * w.inputs : zeros;
  }
  for (size_t c = 0; c < channels; c += kLanes) {
    Vec d[kPoints];
    if (c + kLanes <= channels) {
      SKIFF_UNROLL
      for (size_t i = 0; i < kPoints; ++i) d[i] = load(pixels[i] + c);
    } else {
      Vec partial[kPoints];
#pragma GCC unroll 1
      for (size_t i = 0; i < kPoints; ++i) partial[i] = load_first(pixels[i] + c, channels - c);
      SKIFF_UNROLL
      for (size_t i = 0; i < kPoints; ++i) d[i] = partial[i];
    }
    float* target = to + c;
    Points::input(d, [&](size_t, Vec value) {
      store(target, value);
      target += plane;
    });
  }
}

// Where one tile's channels of one group go. `first` counts from the line's start.
struct Target {
  float* line;
  const float* residual;  // these two may be null
  const float* bias;
  int64_t first;
};

void transform_output(const Winograd1d& w, const float* from, size_t plane, Target target,
                      const StoreActivation& activation) {
  const int64_t tile = w.tile(), channels = w.outputs, length = w.line_floats;
  const int64_t step = w.axis.dilation * w.groups * channels;
  const Vec low = splat(activation.low), high = splat(activation.high);
  for (int64_t c = 0; c < channels; c += kLanes) {
    const int64_t width = smaller<int64_t>(kLanes, channels - c);
    const Vec bias = target.bias != nullptr ? load_first(target.bias + c, width) : Vec{};
    // Even outputs take the sums of the pairs, and odd ones their differences.
    Vec terms[kPairs], others[kPairs];
    SKIFF_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      const Vec plus = load(from + c + (1 + 2 * pair) * plane);
      const Vec minus = load(from + c + (2 + 2 * pair) * plane);
      terms[pair] = plus + minus;
      others[pair] = plus - minus;
    }
    Vec y = load(from + c);
    for (int64_t i = 0, at = target.first + c; i < tile; ++i, at += step, y = Vec{}) {
      if (i == tile - 1) y = load(from + c + (kPoints - 1) * plane);
      SKIFF_UNROLL
      for (size_t pair = 0; pair < kPairs; ++pair) {
        const Vec term = terms[pair];
        y = fma(term, splat(kPowers.of[i][pair]), y);
        terms[pair] = others[pair];
        others[pair] = term;
      }
      y += bias;
      const auto finish = [&](int64_t to, size_t count) __attribute__((always_inline)) {
        if (target.residual != nullptr) y += load_first(target.residual + to, count);
        store_first(target.line + to, clamp(y, low, high), count);
      };
      if (at >= 0 && at + int64_t{kLanes} <= length && width == kLanes) {
        finish(at, kLanes);
        continue;
      }
      const int64_t begin = larger<int64_t>(at, 0), end = smaller(at + width, length);
      if (begin >= end) continue;
      if (at < 0) {
        float lanes[2 * kLanes] = {};
        store(lanes, y);
        y = load(lanes - at);
      }
      finish(begin, end - begin);
    }
  }
  if (!activation.follows) return;
  const int64_t run = step == channels ? tile : 1;  // neighbouring pixels
  for (int64_t i = 0, at = target.first; i < tile; i += run, at += step) {
    const int64_t begin = larger<int64_t>(at, 0), end = smaller(at + run * channels, length);
    if (begin < end) activation.after_store(target.line + begin, end - begin);
  }
}

size_t scratch_bytes(const Winograd1d& w, int64_t tiles) {
  const Layout layout(w, tiles);
  return (layout.zeros + kPoints * (layout.input_plane + layout.product_plane)) * sizeof(float);
}

// Steps through Winograd1d::run_start() without dividing.
struct Runs {
  SKIFF_INLINE void advance() {
    if (++phase != step) return;
    phase = 0;
    base += length * step;
  }
  SKIFF_INLINE int64_t start() const { return base + phase; }

  int64_t length, step, base = 0, phase = 0;
};

// Memory that arrives in the second-level cache a share at a time, while the products are computed.
// The transforms read in too many places at once for the hardware to foresee it.
struct Prefetch {
  Prefetch(const float* data, int64_t first, int64_t count)
      : address(reinterpret_cast<uintptr_t>(data) + static_cast<uintptr_t>(first) * sizeof(float)),
        lines(data != nullptr ? static_cast<size_t>(count) / (16 * kPoints) + 1 : 0) {}
  void next_share() {
    for (size_t i = 0; i < lines; ++i, address += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }

  uintptr_t address;
  size_t lines;
};

void run(const Winograd1d& w, const Band& band) {
  const Layout layout(w, band.last - band.first);
  const StoreActivation activation(band.activation);
  auto* const zeros = static_cast<float*>(band.scratch);
  float* const transformed = zeros + layout.zeros;
  float* const products = transformed + kPoints * layout.input_plane;
  __builtin_memset(zeros, 0, layout.zeros * sizeof(float));

  const int64_t line_tiles = w.line_tiles(), dilation = w.axis.dilation;
  const auto most = static_cast<int64_t>(layout.most);
  constexpr auto kRows = static_cast<int64_t>(kTileRows);
  int64_t blocks = (band.last - band.first + most - 1) / most;
  for (int64_t first = band.first, count = 0; first < band.last; first += count, --blocks) {
    const int64_t share = (band.last - first + blocks - 1) / blocks;
    count = smaller((share + kRows - 1) / kRows * kRows, smaller(most, band.last - first));
    // Calls visit(tile of the block, line, first output) for each tile.
    const auto for_each_tile = [&](const auto& visit) __attribute__((always_inline)) {
      const int64_t phase = first % line_tiles % dilation;
      Runs tiles{w.tile(), dilation, (first % line_tiles - phase) * w.tile(), phase};
      for (int64_t i = 0, line = first / line_tiles; i < count; ++i, tiles.advance()) {
        if (tiles.start() >= w.axis.output) {
          tiles.base = tiles.phase = 0;
          ++line;
        }
        visit(i, line, tiles.start());
      }
    };
    // Roughly this block's residual, and what the next block reads anew.
    const int64_t first_line = first / line_tiles, pixels = count * w.tile();
    const int64_t start = (first % line_tiles + dilation - 1) * w.tile();
    const int64_t result = first_line * w.line_floats + start * w.outputs - w.cropped_floats;
    Prefetch residual(band.residual, result, pixels * w.outputs);
    Prefetch next_input(band.input.at<float>(first_line),
                        w.axis.source(start + pixels, w.axis.kernel - 1) * w.inputs,
                        pixels * w.axis.stride * w.inputs);
    const float* weights = band.weights;
    for (int64_t group = 0; group < w.groups; ++group) {
      float* to = transformed;
      for_each_tile([&](int64_t, int64_t line, int64_t x) {
        const float* input = band.input.at<float>(line) + group * w.inputs;
        for (Runs taps{w.taps, w.axis.stride}; taps.start() < w.axis.kernel; taps.advance()) {
          transform_input(w, input, w.axis.source(x, taps.start()), zeros, to, layout.input_plane);
          to += w.inputs;
        }
      });
      for (size_t point = 0; point < kPoints; ++point) {
        if (w.groups == 1) {
          residual.next_share();
          next_input.next_share();
        }
        gemm({.m = static_cast<size_t>(count),
              .n = layout.product_row,
              .k = layout.depth,
              .a = transformed + point * layout.input_plane,
              .a_row = static_cast<ptrdiff_t>(layout.depth),
              .b = weights,
              .c = products + point * layout.product_plane,
              .c_row = static_cast<ptrdiff_t>(layout.product_row)});
        weights += layout.product_row * layout.depth;
      }
      for_each_tile([&](int64_t i, int64_t line, int64_t x) {
        const int64_t offset = line * w.line_floats;
        const Target target{band.output + offset,
                            band.residual != nullptr ? band.residual + offset : nullptr,
                            band.bias != nullptr ? band.bias + group * w.outputs : nullptr,
                            (x * w.groups + group) * w.outputs - w.cropped_floats};
        transform_output(w, products + i * layout.product_row, layout.product_plane, target,
                         activation);
      });
    }
  }
}

constexpr Winograd1dKernels kKernels{transform_weights, scratch_bytes, run};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(Winograd1dKernels, kKernels)
