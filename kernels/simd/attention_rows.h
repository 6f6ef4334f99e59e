// What attention for a block of queries shares with that for a single one.
#pragma once

#include "kernels/attention.h"
#include "kernels/simd/halves.h"
#include "kernels/simd/softmax.h"

namespace skiff::SKIFF_ISA {

inline constexpr auto kVector = static_cast<ptrdiff_t>(kLanes);

constexpr ptrdiff_t whole_vectors(int64_t count) {
  return static_cast<ptrdiff_t>((count + kVector - 1) / kVector * kVector);
}

struct KeyRange {
  ptrdiff_t begin, end;
};

// The keys that any of queries [first, first + count) sees.
inline KeyRange keys_of(const AttentionHead& head, int64_t first, int64_t count) {
  const int64_t end = larger<int64_t>(smaller(first + count + head.highest, head.keys), 0);
  return {static_cast<ptrdiff_t>(smaller(larger<int64_t>(first + head.lowest, 0), end)),
          static_cast<ptrdiff_t>(end)};
}

// Queries, keys or values, from some position on.
struct Rows {
  const std::byte* data;
  ptrdiff_t stride;  // in bytes
  size_t depth;
  DType type;
};

SKIFF_INLINE constexpr size_t size_of(DType type) {
  return type == DType::f32 ? 4 : (type == DType::i8 ? 1 : 2);
}

SKIFF_INLINE Rows rows_from(const std::byte* data, DType type, int64_t row, int64_t depth,
                            ptrdiff_t first) {
  const auto stride = static_cast<ptrdiff_t>(row * static_cast<int64_t>(size_of(type)));
  return {data + first * stride, stride, static_cast<size_t>(depth), type};
}

// Without the scale of an int8 row.
SKIFF_INLINE Vec load_stored(DType type, const std::byte* from) {
  if (type == DType::f32) return load_as<Vec>(from);
  if (type == DType::f16) return widen_halves(reinterpret_cast<const uint16_t*>(from));
  if (type == DType::bf16) return widen_bfloats(load_as<Halves>(from));
#if defined(SKIFF_ISA_AVX512)
  return to_float(
      __builtin_bit_cast(IntVec, _mm512_maskz_cvtepi8_epi32(kAllLanes, load_as<__m128i>(from))));
#elif defined(SKIFF_ISA_AVX2)
  return to_float(__builtin_bit_cast(IntVec, _mm256_cvtepi8_epi32(_mm_loadu_si64(from))));
#else
  const IntVec words = IntVec{} + load_as<int32_t>(from);
  return to_float((words << IntVec{24, 16, 8, 0}) >> 24);
#endif
}

// Columns [first, first + columns) of `count` rows, as float32 and with zeros up to whole vectors.
[[gnu::noinline]] inline void widen_rows(const Rows& rows, ptrdiff_t count, size_t first,
                                         size_t columns, float* to) {
  const DType type = rows.type;
  const size_t size = size_of(type);
  for (const std::byte* row = rows.data; count > 0; --count, row += rows.stride) {
    const float scale = type == DType::i8 ? load_as<float>(row + rows.depth) : 1;
    const std::byte* from = row + first * size;
    size_t left = columns;
    for (; left >= kLanes; left -= kLanes, from += kLanes * size, to += kLanes)
      store(to, load_stored(type, from) * scale);
    if (left == 0) continue;
    Vec rest{};
    if (type == DType::f32) {
      rest = load_first(reinterpret_cast<const float*>(from), left);
    } else {
      alignas(Vec) std::byte padded[sizeof(Vec)] = {};
      __builtin_memcpy(padded, from, left * size);
      rest = load_stored(type, padded) * scale;
    }
    store(to, rest);
    to += kLanes;
  }
}

SKIFF_INLINE Vec capped(Vec score, float softcap) { return tanh(score / softcap) * softcap; }

// A bias at or below this replaces its score. Every comparison with NaN fails, which turns that
// off.
SKIFF_INLINE Vec highest_fill(const AttentionHead& head) {
  return splat(head.bias_fills ? kMaskingScore : __builtin_nanf(""));
}

SKIFF_INLINE Vec biased(Vec score, Vec bias, Vec fill) {
  return bias <= fill ? bias : score + bias;
}

// sums / total, from element `first` of the results on
inline void finish_row(const AttentionHead& head, const float* sums, float total,
                       std::byte* results, int64_t first) {
  const DType type = head.type;
  std::byte* const y = results + first * static_cast<int64_t>(size_of(type));
  const bool zero = head.undefined_rows == UndefinedRows::zero
                        ? !(total > 0)
                        : head.undefined_rows == UndefinedRows::zero_if_masked && total == 0;
  const float factor = 1 / total;
  for_each_vector(static_cast<size_t>(head.value_depth), [&](size_t at, size_t count) SKIFF_LAMBDA {
    const Vec result = zero ? Vec{} : load_first(sums + at, count) * factor;
    if (type == DType::f32) return store_first(reinterpret_cast<float*>(y) + at, result, count);
    const Halves narrow = type == DType::f16 ? narrow_to_halves(result) : narrow_to_bfloats(result);
    __builtin_memcpy(y + 2 * at, &narrow, 2 * count);
  });
}

}  // namespace skiff::SKIFF_ISA
