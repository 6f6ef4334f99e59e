// The points and the input transform are those of F(8, 3), whatever the number of taps.
#include "kernels/winograd_1d.h"

#include "kernels/simd/activation.h"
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
  for (int64_t output = 0; output < w.outputs; ++output, weights += w.axis.kernel * w.inputs) {
    for (int64_t segment = 0; segment < w.segments; ++segment, to += inputs) {
      const int64_t first =
          segment / w.axis.stride * w.axis.stride * w.taps + segment % w.axis.stride;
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

void transform_output(const Winograd1d& w, const float* from, size_t plane,
                      const TileTarget& given) {
  const TileTarget target = given;
  const StoreActivation activation(target.activation);
  const int64_t tile = w.tile, channels = w.outputs, length = w.line_floats;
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

constexpr Winograd1dKernels kKernels{transform_weights, transform_input, transform_output};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(Winograd1dKernels, kKernels)
