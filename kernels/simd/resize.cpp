#include "kernels/resize.h"

#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {
namespace {

// The sum of weights[tap] * source(tap). kTaps is 0 where it is known only now.
template <size_t kTaps, class Source>
SKIFF_INLINE Vec blended(const Source& source, const float* weights, size_t taps, size_t at,
                         size_t width) {
  Vec sum = load_first(source(0) + at, width) * splat(weights[0]);
  for (size_t tap = 1; tap < (kTaps != 0 ? kTaps : taps); ++tap)
    sum = fma(load_first(source(tap) + at, width), splat(weights[tap]), sum);
  return sum;
}

// With `may_overrun`, a short run is read and written as a whole vector.
template <size_t kTaps, class Source>
SKIFF_INLINE void blend(const Source& source, const float* weights, size_t taps, size_t length,
                        Stored* y, bool may_overrun = false) {
  const auto value = [&](size_t at) __attribute__((always_inline)) {
    return blended<kTaps>(source, weights, taps, at, kLanes);
  };
  if (length < kLanes && !may_overrun)
    return store_first(y, blended<kTaps>(source, weights, taps, 0, length), length);
  size_t at = kInterleaved > 1 && kTaps != 0 ? fill_turns<kInterleaved>(y, length, value) : 0;
  for (; at + kLanes <= length; at += kLanes) store(y + at, value(at));
  if (at == length) return;
  at = larger(length, kLanes) - kLanes;
  store(y + at, value(at));
}

// Copies the pointers and weights, which a store might otherwise change for all the compiler knows.
template <size_t kTaps, class Source>
SKIFF_INLINE void blend_few(const Source& source, const float* weights, size_t length, Stored* y,
                            bool may_overrun = false) {
  const Stored* const sources[] = {source(0), source(kTaps - 1)};
  const float factors[] = {weights[0], weights[kTaps - 1]};
  blend<kTaps>([&](size_t tap) { return sources[tap]; }, factors, kTaps, length, y, may_overrun);
}

void blend_rows(const void* const* rows, const float* weights, size_t taps, size_t length,
                void* to) {
  Stored* const y = stored(to);
  const auto source = [&](size_t tap) { return stored(rows[tap]); };
  if (taps == 2) return blend_few<2>(source, weights, length, y);
  blend<0>(source, weights, taps, length, y);
}

template <size_t kTaps>
void blend_pixels_by(const Stored* row, size_t inputs, Blend table, size_t outputs, size_t channels,
                     Stored* y) {
  const size_t taps = kTaps != 0 ? kTaps : table.taps;
  const size_t reach = (kLanes + channels - 1) / channels;  // the pixels under one vector
  for (size_t x = 0; x < outputs;
       ++x, y += channels, table.indices += taps, table.weights += taps) {
    const auto source = [&](size_t tap) { return row + table.indices[tap] * channels; };
    const bool may_overrun =
        x + reach <= outputs && static_cast<size_t>(table.indices[taps - 1]) + reach <= inputs;
    if constexpr (kTaps == 0) {
      blend<0>(source, table.weights, taps, channels, y, may_overrun);
    } else {
      blend_few<kTaps>(source, table.weights, channels, y, may_overrun);
    }
  }
}

void blend_pixels(const void* from, size_t inputs, const Blend& table, size_t outputs,
                  size_t channels, void* to) {
  const Stored* const row = stored(from);
  Stored* const y = stored(to);
  if (table.taps == 1) return blend_pixels_by<1>(row, inputs, table, outputs, channels, y);
  if (table.taps == 2) return blend_pixels_by<2>(row, inputs, table, outputs, channels, y);
  blend_pixels_by<0>(row, inputs, table, outputs, channels, y);
}

#if defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVX512)
SKIFF_INLINE Vec permute(Vec x, IntVec lanes) {
#ifdef __clang__
  Vec result{};
  SKIFF_UNROLL
  for (size_t lane = 0; lane < kLanes; ++lane) result[lane] = x[lanes[lane]];
  return result;
#else
  return __builtin_shuffle(x, lanes);
#endif
}
#endif

SKIFF_INLINE Vec gather(const Stored* row, [[maybe_unused]] size_t length, const int32_t* indices) {
#if defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVX512)
  // When enlarging, the sources of a vector lie within one vector of the row.
  constexpr auto kWidth = static_cast<int32_t>(kLanes);
  const int32_t start = smaller(indices[0], static_cast<int32_t>(length) - kWidth);
  if (start >= 0 && indices[kLanes - 1] - start < kWidth)
    return permute(load(row + start), load_as<IntVec>(indices) - start);
#endif
#ifdef SKIFF_STORAGE
  Halves result{};
  SKIFF_UNROLL
  for (size_t lane = 0; lane < kLanes; ++lane)
    result[lane] = load_as<uint16_t>(row + indices[lane]);
  return widen(result);
#else
  Vec result{};
  SKIFF_UNROLL
  for (size_t lane = 0; lane < kLanes; ++lane) result[lane] = row[indices[lane]];
  return result;
#endif
}

// For a single tap, whose weight is 1. Returns how many outputs it has written.
SKIFF_INLINE size_t pick_elements(const Stored* row, size_t inputs, const int32_t* indices,
                                  size_t outputs, Stored* y) {
  size_t x = 0;
#if defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVX512)
  constexpr auto kWidth = static_cast<int32_t>(kLanes);
  // When doubling or more, one vector of the row serves two of the result.
  for (; inputs >= kLanes && x + 2 * kLanes <= outputs; x += 2 * kLanes) {
    const int32_t start = smaller(indices[x], static_cast<int32_t>(inputs) - kWidth);
    if (indices[x + 2 * kLanes - 1] - start >= kWidth) break;
    const Vec source = load(row + start);
    store(y + x, permute(source, load_as<IntVec>(indices + x) - start));
    store(y + x + kLanes, permute(source, load_as<IntVec>(indices + x + kLanes) - start));
  }
#endif
  for (; x + kLanes <= outputs; x += kLanes) store(y + x, gather(row, inputs, indices + x));
  return x;
}

void blend_elements(const void* from, size_t inputs, const Blend& given, size_t outputs, void* to) {
  const Stored* const row = stored(from);
  Stored* const y = stored(to);
  constexpr size_t kGroup = ResizeKernels::kGroup;
  const Blend table = given;
  size_t x = table.taps == 1 ? pick_elements(row, inputs, table.indices, outputs, y) : 0;
  for (; x < outputs; x += kLanes) {
    size_t at = x / kGroup * kGroup * table.taps + x % kGroup;
    Vec sum = gather(row, inputs, table.indices + at) * load_floats(table.weights + at);
    for (size_t tap = 1; tap < table.taps; ++tap) {
      at += kGroup;
      sum = fma(gather(row, inputs, table.indices + at), load_floats(table.weights + at), sum);
    }
    store_first(y + x, sum, outputs - x);
  }
}

constexpr ResizeKernels kKernels{blend_rows, blend_pixels, blend_elements};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(ResizeKernels, kKernels)
