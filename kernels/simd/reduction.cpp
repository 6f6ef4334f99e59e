#include "kernels/float_reduction.h"
#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

// Long sums are taken in runs of this many terms, which bounds their rounding error.
constexpr size_t kRun = 256;

template <Fold kFold>
struct Folder {
  static constexpr bool kAdds = kFold == Fold::sum || kFold == Fold::sum_square;
  static constexpr float kNeutral =
      kAdds ? 0 : (kFold == Fold::max ? -__builtin_inff() : __builtin_inff());

  template <class V>
  SKIFF_INLINE static V merge(V a, V b) {
    if (kAdds) return a + b;
    return ((kFold == Fold::max ? b > a : b < a) | (b != b)) ? b : a;
  }
  SKIFF_INLINE static Vec add(Vec total, Vec x) {
    return kFold == Fold::sum_square ? fma(x, x, total) : merge(total, x);
  }

  // Folds `length` rows, `pitch` apart, of kVectors vectors each.
  template <size_t kVectors>
  SKIFF_INLINE static void down(const float* x, size_t length, size_t pitch, size_t width,
                                Vec* totals) {
    for (size_t v = 0; v < kVectors; ++v) totals[v] = splat(kNeutral);
    for (size_t first = 0; first < length; first += kRun) {
      Vec run[kVectors];
      SKIFF_UNROLL
      for (Vec& total : run) total = splat(kNeutral);
      for (size_t i = smaller(kRun, length - first); i != 0; --i, x += pitch) {
        SKIFF_UNROLL
        for (size_t v = 0; v < kVectors; ++v)
          run[v] = add(run[v], load_first(x + v * kLanes, width));
      }
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v) totals[v] = merge(totals[v], run[v]);
    }
  }

  static void rows(const float* x, size_t count, size_t length, float scale, float* y) {
    for (size_t row = 0; row < count; ++row, x += length) {
      Vec totals[4];
      down<4>(x, length / (4 * kLanes), 4 * kLanes, kLanes, totals);
      Vec total = merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
      for (size_t i = length / (4 * kLanes) * 4 * kLanes; i < length; i += kLanes) {
        const size_t width = smaller(kLanes, length - i);
        total = add(total, keep_first(load_first(x + i, width), width, splat(kNeutral)));
      }
      y[row] = scale * fold_lanes(total, [](Quad a, Quad b) { return merge(a, b); });
    }
  }

  static void columns(const float* x, size_t length, size_t count, size_t pitch, float scale,
                      float* y) {
    Vec totals[4];
    const auto whole = [&](size_t c, size_t vectors) {
      for (size_t v = 0; v < vectors; ++v) store(y + c + v * kLanes, totals[v] * scale);
    };
    size_t c = 0;
    for (; c + 4 * kLanes <= count; whole(c, 4), c += 4 * kLanes)
      down<4>(x + c, length, pitch, kLanes, totals);
    for (; c + 2 * kLanes <= count; whole(c, 2), c += 2 * kLanes)
      down<2>(x + c, length, pitch, kLanes, totals);
    for (; c < count; c += kLanes) {
      down<1>(x + c, length, pitch, count - c, totals);
      store_first(y + c, totals[0] * scale, count - c);
    }
  }
};

template <class Action>
SKIFF_INLINE void with_folder(Fold fold, const Action& action) {
  switch (fold) {
    case Fold::sum: return action(Folder<Fold::sum>{});
    case Fold::sum_square: return action(Folder<Fold::sum_square>{});
    case Fold::max: return action(Folder<Fold::max>{});
    case Fold::min: return action(Folder<Fold::min>{});
  }
}

void fold_rows(Fold fold, const float* x, size_t rows, size_t length, float scale, float* y) {
  with_folder(fold, [&](auto folder) { folder.rows(x, rows, length, scale, y); });
}

void fold_columns(Fold fold, const float* x, size_t length, size_t columns, size_t pitch,
                  float scale, float* y) {
  with_folder(fold, [&](auto folder) { folder.columns(x, length, columns, pitch, scale, y); });
}

// y = the sum of weights[tap] * source(tap). kTaps is 0 where it is known only now.
template <size_t kTaps, class Source>
SKIFF_INLINE void blend(const Source& source, const float* weights, size_t taps, size_t length,
                        float* y) {
  const auto value = [&](size_t i, size_t width = kLanes) __attribute__((always_inline)) {
    Vec sum = load_first(source(0) + i, width) * weights[0];
    for (size_t tap = 1; tap < (kTaps != 0 ? kTaps : taps); ++tap) {
      sum = fma(load_first(source(tap) + i, width), splat(weights[tap]), sum);
    }
    return sum;
  };
  size_t i = kInterleaved > 1 && kTaps != 0 ? fill_turns<kInterleaved>(y, length, value) : 0;
  for (; i + kLanes <= length; i += kLanes) store(y + i, value(i));
  if (i < length) store_first(y + i, value(i, length - i), length - i);
}

void blend_rows(const float* const* rows, const float* weights, size_t taps, size_t length,
                float* y) {
  if (taps != 2) return blend<0>([&](size_t tap) { return rows[tap]; }, weights, taps, length, y);
  const float* const pair[] = {rows[0], rows[1]};
  const float factors[] = {weights[0], weights[1]};
  blend<2>([&](size_t tap) { return pair[tap]; }, factors, 2, length, y);
}

template <size_t kTaps>
void blend_along(const float* row, Blend table, size_t pixels, size_t channels, float* y) {
  const size_t taps = kTaps != 0 ? kTaps : table.taps;
  for (size_t x = 0; x < pixels; ++x, y += channels, table.indices += taps, table.weights += taps) {
    if (channels == 1) {
      float sum = 0;
      for (size_t tap = 0; tap < taps; ++tap) sum += row[table.indices[tap]] * table.weights[tap];
      *y = sum;
    } else if constexpr (kTaps == 0) {
      blend<0>([&](size_t tap) { return row + table.indices[tap] * channels; }, table.weights, taps,
               channels, y);
    } else {
      const float* const sources[] = {row + table.indices[0] * channels,
                                      row + table.indices[kTaps - 1] * channels};
      const float factors[] = {table.weights[0], table.weights[kTaps - 1]};
      blend<kTaps>([&](size_t tap) { return sources[tap]; }, factors, kTaps, channels, y);
    }
  }
}

void blend_pixels(const float* row, const Blend& table, size_t pixels, size_t channels, float* y) {
  if (table.taps == 1) return blend_along<1>(row, table, pixels, channels, y);
  if (table.taps == 2) return blend_along<2>(row, table, pixels, channels, y);
  blend_along<0>(row, table, pixels, channels, y);
}

constexpr ReductionKernels kKernels{fold_rows, fold_columns, blend_rows, blend_pixels};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(ReductionKernels, kKernels)
