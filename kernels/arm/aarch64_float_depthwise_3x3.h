// 3x3 depthwise convolution of floats on aarch64, at a stride of 1 or 2. A vector of channels keeps
// its taps in registers and slides along two output rows at once, so an output takes two loads
// where the table of simd/depthwise.cpp, of which this is a part, takes five. Each input column
// ends one sum, continues the next and begins a third.
#pragma once

#include "kernels/arm/aarch64_instructions.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/convolution.h"

namespace skiff::SKIFF_ISA {
namespace sliding {

// Some columns of two output rows. An input row in the padding has a step of 0.
struct Segment {
  const Stored* rows[5];  // at the first column that is read
  size_t steps[5];        // in bytes
  Stored* y[2];           // where there is one row, they are equal
  int64_t inputs, outputs;
  bool is_padded;  // the first window begins a column before the rows
  size_t channels;
  const Stored *weights, *bias;
  float low, high;
};

struct Pair {
  Vec upper, lower;
};

// One vector of channels. A sum takes its columns from the left, and each from the top.
template <int kStride, bool kHasHigh>
class Pass {
 public:
  SKIFF_INLINE Pass(const Segment& s, size_t channel)
      : bias_(load(s.bias + channel)),
        low_(splat(s.low)),
        high_(splat(s.high)),
        upper_(s.y[0] + channel),
        lower_(s.y[1] + channel),
        y_step_(s.channels * sizeof(Stored)) {
    unrolled<9>(SKIFF_AT(i) { taps_[i / 3][i % 3] = load(s.weights + i * s.channels + channel); });
    unrolled<kRows>(SKIFF_AT(row) {
      from_[row] = s.rows[row] + channel;
      steps_[row] = s.steps[row];
    });
  }

  // A sum is clamped and stored during the column after its last, which hides the wait for it.
  SKIFF_INLINE void at_stride_1(const Segment& s) {
    Vec x[kRows];
    unrolled<kRows>(SKIFF_AT(row) { x[row] = load_next<row>(); });
    int64_t left = s.inputs, unwanted = s.is_padded ? 2 : 3;
    const auto take = [&](Pair & done, Pair & ending, Pair & middle)
        __attribute__((always_inline)) {
      if (__builtin_expect(--left == 0, 0)) stop();
      Pair result;
      unrolled<3>(SKIFF_AT(row) {
        add<row, 2>(ending, x);
        add<row, 1>(middle, x);
        if constexpr (row == 0) {
          result = at_least_low(done);
          done = {in_order::copy(bias_), in_order::copy(bias_)};
        }
        if constexpr (row == 1) result = at_most_high(result);
        add<row, 0>(done, x);
        x[row] = load_next<row>();
      });
      x[3] = load_next<3>();
      if (--unwanted < 0) put(result);
    };
    Pair a{bias_, bias_}, b = a, c = a;
    const auto rotate = [&](Pair first, Pair second, Pair third) __attribute__((always_inline)) {
      a = first, b = second, c = third;
    };
    for (;;) {
      take(a, b, c);
      if (left == 0) {
        rotate(b, c, a);
        break;
      }
      take(b, c, a);
      if (left == 0) {
        rotate(c, a, b);
        break;
      }
      take(c, a, b);
      if (left == 0) break;
    }
    // The sums that only lack columns of padding.
    for (int64_t rest = s.outputs + (s.is_padded ? 2 : 3) - s.inputs; rest > 0; --rest) {
      if (--unwanted < 0) put(at_most_high(at_least_low(a)));
      rotate(b, c, {bias_, bias_});
    }
  }

  SKIFF_INLINE void at_stride_2(const Segment& s) {
    Vec x[kRows], right[kRows];
    unrolled<kRows>(SKIFF_AT(row) { x[row] = load_next<row>(); });
    int64_t left = s.inputs;
    Pair a{bias_, bias_}, b = a;
    if (!s.is_padded) {
      unrolled<3>(SKIFF_AT(row) { add<row, 0>(a, x); });
      unrolled<kRows>(SKIFF_AT(row) { x[row] = load_next<row>(); });
      --left;
    }
    // x is the middle column. The loads stand where the sums would wait for each other.
    const auto emit = [&](Pair & sum, Pair & fresh) __attribute__((always_inline)) {
      if (__builtin_expect(--left == 0, 0)) {
        unrolled<3>(SKIFF_AT(row) { add<row, 1>(sum, x); });
      } else {
        unrolled<3>(SKIFF_AT(row) {
          add<row, 1>(sum, x);
          right[row] = load_next<row>();
          if constexpr (row < 2) right[row + 3] = load_next<row + 3>();
        });
        if (__builtin_expect(--left == 0, 0)) stop();
        fresh = {in_order::copy(bias_), in_order::copy(bias_)};
        unrolled<3>(SKIFF_AT(row) {
          add<row, 2>(sum, right);
          add<row, 0>(fresh, right);
        });
        unrolled<kRows>(SKIFF_AT(row) { x[row] = load_next<row>(); });
      }
      put(at_most_high(at_least_low(sum)));
      return left != 0;
    };
    while (emit(a, b) && emit(b, a)) {
    }
  }

 private:
  static constexpr int kRows = 3 + kStride;

  template <int kRow, int kColumn>
  SKIFF_INLINE void add(Pair& sum, const Vec (&x)[kRows]) const {
    in_order::multiply_add(sum.upper, x[kRow], taps_[kRow][kColumn]);
    in_order::multiply_add(sum.lower, x[kRow + kStride], taps_[kRow][kColumn]);
  }
  template <int kRow>
  SKIFF_INLINE Vec load_next() {
    return in_order::load_floats(from_[kRow], steps_[kRow]);
  }
  // The loads run a column ahead of the sums. Past the last one they read it again.
  SKIFF_INLINE void stop() {
    unrolled<kRows>(SKIFF_AT(row) {
      from_[row] -= steps_[row] / sizeof(Stored);
      steps_[row] = 0;
    });
    in_order::as_branch();
  }
  SKIFF_INLINE Pair at_least_low(Pair x) const {
    return {in_order::larger_floats(x.upper, low_), in_order::larger_floats(x.lower, low_)};
  }
  SKIFF_INLINE Pair at_most_high(Pair x) const {
    if (!kHasHigh) return x;
    return {in_order::smaller_floats(x.upper, high_), in_order::smaller_floats(x.lower, high_)};
  }
  SKIFF_INLINE void put(Pair x) {
    in_order::store_floats(lower_, x.lower, y_step_);
    in_order::store_floats(upper_, x.upper, y_step_);
  }

  Vec taps_[3][3], bias_, low_, high_;
  const Stored* from_[kRows];
  size_t steps_[kRows];
  Stored *upper_, *lower_;
  size_t y_step_;
};

template <int kStride, bool kHasHigh>
void run(const Segment& s) {
  for (size_t next = 0; next < s.channels; next += kLanes) {
    Pass<kStride, kHasHigh> pass(s, smaller(next, s.channels - kLanes));
    if constexpr (kStride == 1) pass.at_stride_1(s);
    if constexpr (kStride == 2) pass.at_stride_2(s);
  }
}

// A pass uses a quarter of each cache line, so the lines of a segment must stay in the first-level
// cache for the next three. A small core has 512, and pixels that lie a power of two apart reach
// only a part of them.
inline int64_t longest_segment(const ConvGeometry& g) {
  constexpr int64_t kUsableLines = 460, kLineFloats = 64 / sizeof(Stored);
  const int64_t stride = g.width.stride, apart = g.input_channels & -g.input_channels;
  return kUsableLines / larger<int64_t>(apart / kLineFloats, 1) / ((3 + stride) * stride + 2);
}

}  // namespace sliding

static bool slides(const ConvGeometry& g) {
  const WindowAxis &h = g.height, &w = g.width;
  return h.kernel == 3 && w.kernel == 3 && h.dilation == 1 && w.dilation == 1 &&
         h.stride == w.stride && w.stride <= 2 && w.pad_begin >= 0 && w.pad_begin <= 1 &&
         w.source(w.output - 1, 1) < w.input && static_cast<size_t>(g.input_channels) >= kLanes &&
         sliding::longest_segment(g) >= 7;
}

// Row y and, if the band has it, the next.
static void slide(const ConvGeometry& g, const StoredBand& band, int64_t y,
                  const StoreActivation& activation, Stored* output) {
  const WindowAxis& w = g.width;
  const auto channels = static_cast<size_t>(g.input_channels);
  const Stored* const zeros = band.weights + 9 * channels;
  const bool has_two = y + 1 < band.last, has_high = activation.high != __builtin_inff();
  sliding::Segment s{.channels = channels,
                     .weights = band.weights,
                     .bias = band.bias != nullptr ? band.bias : zeros,
                     .low = activation.low,
                     .high = activation.high};
  const auto run = w.stride == 1 ? (has_high ? sliding::run<1, true> : sliding::run<1, false>)
                                 : (has_high ? sliding::run<2, true> : sliding::run<2, false>);
  const int64_t longest = sliding::longest_segment(g);
  for (int64_t first = 0, count = (w.output + longest - 1) / longest; count != 0;
       first += s.outputs, --count) {
    s.outputs = (w.output - first) / count;
    s.is_padded = w.source(first, 0) < 0;
    const int64_t column = larger<int64_t>(w.source(first, 0), 0);
    s.inputs = smaller(w.source(first + s.outputs - 1, 3), w.input) - column;
    s.y[0] = output + static_cast<size_t>(first) * channels;
    s.y[1] = s.y[0] + (has_two ? static_cast<size_t>(w.output) * channels : 0);
    for (int64_t tap = 0; tap < 3 + w.stride; ++tap) {
      const int64_t source = g.height.source(y, tap);
      const bool is_inside = source >= 0 && source < g.height.input && (has_two || tap < 3);
      s.rows[tap] = is_inside
                        ? band.input.at<Stored>(source) + static_cast<size_t>(column) * channels
                        : zeros;
      s.steps[tap] = is_inside ? channels * sizeof(Stored) : 0;
    }
    run(s);
  }
}

}  // namespace skiff::SKIFF_ISA
