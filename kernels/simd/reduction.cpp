#include "kernels/float_reduction.h"
#include "kernels/simd/fold_halves.h"
#include "kernels/simd/math.h"
#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {
namespace {

// Long sums are taken in runs of this many terms, which bounds their rounding error.
constexpr size_t kRun = 256;
// Up to this length, joining the lanes would be much of the work of a row.
constexpr size_t kShortRow = 16 * kLanes;

SKIFF_INLINE void store_quad_as_stored(Stored* to, Quad x) {
  if constexpr (!kIsNarrow) return store_as(to, x);
  store_first(to, Vec{x[0], x[1], x[2], x[3]}, 4);
}

// For log_sum_exp, y holds the maxima beforehand, which are subtracted so that nothing overflows.
template <Fold kFold>
struct Folder {
  static constexpr bool kAdds = kFold != Fold::max && kFold != Fold::min;
  static constexpr bool kShifts = kFold == Fold::log_sum_exp;
  // The others have only the plainest loops, which keeps the library small.
  static constexpr bool kIsCommon = !kShifts && kFold != Fold::sum_abs;
  static constexpr float kNeutral =
      kAdds ? 0 : (kFold == Fold::max ? -__builtin_inff() : __builtin_inff());

  template <class V>
  SKIFF_INLINE static V merge(V a, V b) {
    if (kAdds) return a + b;
    // A NaN in `a` stays, and one in `b` sets all bits, which is a NaN too.
    const V better = (kFold == Fold::max ? b > a : b < a) ? b : a;
    return __builtin_bit_cast(V, __builtin_bit_cast(decltype(b != b), better) | (b != b));
  }
  SKIFF_INLINE static Vec add(Vec total, Vec x, Vec peak) {
    if (kShifts) return total + exp_below_88(x - peak);
    if (kFold == Fold::sum_abs) return total + abs(x);
    return kFold == Fold::sum_square ? fma(x, x, total) : merge(total, x);
  }
  SKIFF_INLINE static Vec finish(Vec total, Vec peak) {
    if (!kShifts) return total;
    return abs(peak) == __builtin_inff() ? peak : peak + log(total);
  }

  // Folds `length` rows, `pitch` apart, of kVectors vectors each.
  template <size_t kVectors>
  SKIFF_INLINE static void down(const Stored* x, size_t length, size_t pitch, size_t width,
                                const Vec* peaks, Vec* totals) {
    for (size_t v = 0; v < kVectors; ++v) totals[v] = splat(kNeutral);
    for (size_t first = 0; first < length; first += kRun) {
      Vec run[kVectors];
      SKIFF_UNROLL
      for (Vec& total : run) total = splat(kNeutral);
      for (size_t i = smaller(kRun, length - first); i != 0; --i, x += pitch) {
        SKIFF_UNROLL
        for (size_t v = 0; v < kVectors; ++v)
          run[v] = add(run[v], load_first(x + v * kLanes, width), peaks[v]);
      }
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v) totals[v] = merge(totals[v], run[v]);
    }
  }

  // Each row is folded to four lanes, and then four rows together.
  SKIFF_INLINE static void short_rows(const Stored* x, size_t count, size_t length, float scale,
                                      Stored* y) {
    const size_t tail = (length - 1) / kLanes * kLanes;
    const auto start = [&](Vec last) __attribute__((always_inline)) {
      last = keep_first(last, length - tail, splat(kNeutral));
      return kAdds ? add(Vec{}, last, Vec{}) : last;
    };
    const auto to_quad = [](Vec total) {
      return fold_halves(total, [](auto a, auto b) { return merge(a, b); });
    };
    const auto pairs = [](Quad a, Quad b) {
      return merge(__builtin_shufflevector(a, b, 0, 2, 4, 6),
                   __builtin_shufflevector(a, b, 1, 3, 5, 7));
    };
    // All rows but the last few can be read past their end.
    for (; count >= 4 && (count - 3) * length >= tail + kLanes;
         count -= 4, x += 4 * length, y += 4) {
      Vec totals[4];
      SKIFF_UNROLL
      for (size_t row = 0; row < 4; ++row) totals[row] = start(load(x + row * length + tail));
      for (size_t i = 0; i < tail; i += kLanes) {
        SKIFF_UNROLL
        for (size_t row = 0; row < 4; ++row)
          totals[row] = add(totals[row], load(x + row * length + i), Vec{});
      }
      store_quad_as_stored(y, scale * pairs(pairs(to_quad(totals[0]), to_quad(totals[1])),
                                            pairs(to_quad(totals[2]), to_quad(totals[3]))));
    }
    for (size_t row = 0; row < count; ++row, x += length) {
      Vec total = start(load_first(x + tail, length - tail));
      for (size_t i = 0; i < tail; i += kLanes) total = add(total, load(x + i), Vec{});
      const Quad whole = to_quad(total), half = pairs(whole, whole);
      store_first(y + row, splat(pairs(half, half)[0] * scale), 1);
    }
  }

  static void rows(const Stored* x, size_t count, size_t length, float scale, Stored* y) {
    if (kIsCommon && length <= kShortRow) return short_rows(x, count, length, scale, y);
    for (size_t row = 0; row < count; ++row, x += length) {
      const Vec peak = kShifts ? load_one(y + row) : Vec{}, peaks[] = {peak, peak, peak, peak};
      Vec totals[4];
      down<4>(x, length / (4 * kLanes), 4 * kLanes, kLanes, peaks, totals);
      Vec total = merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
      for (size_t i = length / (4 * kLanes) * 4 * kLanes; i < length; i += kLanes) {
        const size_t width = smaller(kLanes, length - i);
        const Vec nothing = splat(kShifts ? -__builtin_inff() : kNeutral);
        total = add(total, keep_first(load_first(x + i, width), width, nothing), peak);
      }
      const float folded = fold_lanes(total, [](Quad a, Quad b) { return merge(a, b); });
      store_first(y + row, scale * finish(splat(folded), peak), 1);
    }
  }

  template <size_t kVectors>
  SKIFF_INLINE static void band(const Stored* x, size_t length, size_t pitch, size_t width,
                                float scale, Stored* y) {
    Vec peaks[kVectors], totals[kVectors];
    for (size_t v = 0; v < kVectors; ++v)
      peaks[v] = kShifts ? load_first(y + v * kLanes, width) : Vec{};
    down<kVectors>(x, length, pitch, width, peaks, totals);
    for (size_t v = 0; v < kVectors; ++v)
      store_first(y + v * kLanes, finish(totals[v], peaks[v]) * scale, width);
  }

  static void columns(const Stored* x, size_t length, size_t count, size_t pitch, float scale,
                      Stored* y) {
    size_t c = 0;
    if constexpr (kIsCommon) {
      for (; c + 4 * kLanes <= count; c += 4 * kLanes)
        band<4>(x + c, length, pitch, kLanes, scale, y + c);
      for (; c + 2 * kLanes <= count; c += 2 * kLanes)
        band<2>(x + c, length, pitch, kLanes, scale, y + c);
    }
    for (; c < count; c += kLanes) band<1>(x + c, length, pitch, count - c, scale, y + c);
  }
};

template <class Action>
SKIFF_INLINE void with_folder(Fold fold, const Action& action) {
#ifdef SKIFF_STORAGE
  fold == Fold::sum ? action(Folder<Fold::sum>{}) : action(Folder<Fold::max>{});
#else
  switch (fold) {
    case Fold::sum: return action(Folder<Fold::sum>{});
    case Fold::sum_square: return action(Folder<Fold::sum_square>{});
    case Fold::sum_abs: return action(Folder<Fold::sum_abs>{});
    case Fold::log_sum_exp: return action(Folder<Fold::log_sum_exp>{});
    case Fold::max: return action(Folder<Fold::max>{});
    case Fold::min: return action(Folder<Fold::min>{});
  }
#endif
}

void fold_rows(Fold fold, const void* from, size_t rows, size_t length, float scale, void* to) {
  const Stored* const x = stored(from);
  Stored* const y = stored(to);
  if (fold == Fold::log_sum_exp) Folder<Fold::max>::rows(x, rows, length, 1, y);
  with_folder(fold, [&](auto folder) { folder.rows(x, rows, length, scale, y); });
}

void fold_columns(Fold fold, const void* from, size_t length, size_t columns, size_t pitch,
                  float scale, void* to) {
  const Stored* const x = stored(from);
  Stored* const y = stored(to);
  if (fold == Fold::log_sum_exp) Folder<Fold::max>::columns(x, length, columns, pitch, 1, y);
  with_folder(fold, [&](auto folder) { folder.columns(x, length, columns, pitch, scale, y); });
}

constexpr ReductionKernels kKernels{fold_rows, fold_columns};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(ReductionKernels, kKernels)
