// A block of queries lies across the lanes, and the keys pass by in chunks whose scores stay in the
// first-level cache. So K is read where it lies, the softmax needs no sum across lanes, and its
// result is already a packed operand for the product with V. When a chunk raises a query's
// maximum, what has been summed so far is scaled down.
//
// A single query, as in decoding, waits for memory instead. It reads K and V once, as they are
// stored, for all heads of its group.
#include "kernels/attention.h"

#include <utility>

#include "kernels/gemm.h"
#include "kernels/simd/halves.h"
#include "kernels/simd/softmax.h"

namespace skiff::SKIFF_ISA {
namespace {

// No micro-kernel has narrower panels.
constexpr int kWide = kRegisters >= 32 ? 4 : 2;
constexpr auto kVector = static_cast<ptrdiff_t>(kLanes);
constexpr ptrdiff_t kBlock = kWide * kVector;
constexpr ptrdiff_t kChunk = kBlock > 16 ? 48 : 132;
// Up to here, taking queries one at a time wastes less than idle lanes do.
constexpr ptrdiff_t kFewQueries = kVector / 4;

constexpr ptrdiff_t whole_vectors(int64_t count) {
  return static_cast<ptrdiff_t>((count + kVector - 1) / kVector * kVector);
}

// Puts `factor` times each row into one lane of rows that lie `pitch` apart, and zeros into the
// rest of their vectors.
void transpose_rows(const float* from, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t columns,
                    float factor, float* to, ptrdiff_t pitch) {
  const ptrdiff_t quad_rows = rows / 4 * 4;
  const ptrdiff_t quad_columns = columns / 4 * 4;
  for (ptrdiff_t row = 0; row < quad_rows; row += 4) {
    for (ptrdiff_t column = 0; column < quad_columns; column += 4) {
      Quad in[4];
      SKIFF_UNROLL
      for (int r = 0; r < 4; ++r)
        in[r] = load_as<Quad>(from + (row + r) * stride + column) * factor;
      const Quad low[] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                          __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5)};
      const Quad high[] = {__builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                           __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
      float* const out = to + column * pitch + row;
      store_as(out, __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5));
      store_as(out + pitch, __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7));
      store_as(out + 2 * pitch, __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5));
      store_as(out + 3 * pitch, __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7));
    }
  }
  for (ptrdiff_t row = 0; row < whole_vectors(rows); ++row) {
    for (ptrdiff_t column = row < quad_rows ? quad_columns : 0; column < columns; ++column) {
      to[column * pitch + row] = row < rows ? from[row * stride + column] * factor : 0;
    }
  }
}

struct KeyRange {
  ptrdiff_t begin, end;
};

// The keys that any of queries [first, first + count) sees.
KeyRange keys_of(const AttentionHead& head, int64_t first, int64_t count) {
  const int64_t end = larger<int64_t>(smaller(first + count + head.highest, head.keys), 0);
  return {static_cast<ptrdiff_t>(smaller(larger<int64_t>(first + head.lowest, 0), end)),
          static_cast<ptrdiff_t>(end)};
}

// Keys or values, from some position on.
struct Rows {
  const std::byte* data;
  ptrdiff_t stride;  // in bytes
  size_t depth;
  DType type;
};

SKIFF_INLINE constexpr size_t size_of(DType type) {
  return type == DType::f32 ? 4 : (type == DType::f16 ? 2 : 1);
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
[[gnu::noinline]] void widen_rows(const Rows& rows, ptrdiff_t count, size_t first, size_t columns,
                                  float* to) {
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
      alignas(Vec) std::byte padded[2 * kLanes] = {};
      __builtin_memcpy(padded, from, left * size);
      rest = load_stored(type == DType::f16 ? DType::f16 : DType::i8, padded) * scale;
    }
    store(to, rest);
    to += kLanes;
  }
}

// Whether a test holds for all of `count` floats.
template <class Test>
SKIFF_INLINE bool all_pass(const float* x, ptrdiff_t count, const Test& test) {
  IntVec passes = ~IntVec{};
  for (; count >= kVector; count -= kVector, x += kVector) passes &= test(load(x));
  for (; count > 0; --count) passes &= test(splat(*x++));
  return sum_lanes(to_float(~passes)) == 0;
}

// In a causal mask, the first query settles the zeros and the last one the end.
BiasReach find_reach(const AttentionHead& head, const float* bias, int64_t first) {
  const auto keys = static_cast<int32_t>(head.keys);
  if (head.bias_column == 0) return {0, keys};
  const auto is_zero = [](Vec x) SKIFF_LAMBDA { return x == 0; };
  const auto masks = [](Vec x) SKIFF_LAMBDA { return x <= kMaskingScore; };
  const int64_t rows = head.bias_row == 0 ? 1 : smaller<int64_t>(head.queries - first, kBlock);
  bias += first * head.bias_row;
  int32_t zeros = 0;
  while (zeros < keys && bias[zeros] == 0) ++zeros;
  for (int64_t row = 1; row < rows && zeros != 0; ++row) {
    const float* const values = bias + row * head.bias_row;
    if (all_pass(values, zeros, is_zero)) continue;
    for (zeros = 0; values[zeros] == 0;) ++zeros;
  }
  if (head.highest != INT32_MAX) return {zeros, keys};
  int32_t end = zeros;
  for (int64_t row = rows; row-- > 0 && end != keys;) {
    const float* const values = bias + row * head.bias_row;
    if (!all_pass(values + end, keys - end, masks)) {
      for (end = keys; values[end - 1] <= kMaskingScore;) --end;
    } else if (zeros == 0 && all_pass(values, end, masks)) {
      end = keys;  // where a finite number masks all keys, they all weigh the same
    }
  }
  return {zeros, end};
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

// y = sums / total
void finish_row(const AttentionHead& head, const float* sums, float total, float* y) {
  const bool zero = head.undefined_rows == UndefinedRows::zero
                        ? !(total > 0)
                        : head.undefined_rows == UndefinedRows::zero_if_masked && total == 0;
  const float factor = 1 / total;
  for_each_vector(static_cast<size_t>(head.value_depth), [&](size_t at, size_t count) SKIFF_LAMBDA {
    store_first(y + at, zero ? Vec{} : load_first(sums + at, count) * factor, count);
  });
}

class BlockAttention {
 public:
  static int64_t scratch_floats(const AttentionHead& head) {
    return (head.depth + 2 * kChunk + 3) * kBlock +
           (kBlock + head.keys) * whole_vectors(head.value_depth) +
           (head.k_type != DType::f32 ? head.keys * whole_vectors(head.depth) : 0);
  }

  BlockAttention(const AttentionHead& head, const AttentionData& data, float* scratch)
      : kernel_(for_this_core(*find_float_kernel(Operands::f32, Isa::SKIFF_ISA))),
        head_(head),
        data_(data),
        width_(whole_vectors(head.value_depth)),
        queries_(scratch),
        scores_(queries_ + head.depth * kBlock),
        bias_(scores_ + kChunk * kBlock),
        peaks_(bias_ + kChunk * kBlock),
        totals_(peaks_ + kBlock),
        keep_(totals_ + kBlock),
        sums_(keep_ + kBlock),
        values_(sums_ + kBlock * width_),
        keys_(reinterpret_cast<const float*>(data.k)),
        k_row_(static_cast<ptrdiff_t>(head.k_row)) {}

  // V goes into panels of kBlock columns. K stays where it lies, if it is float32.
  void pack(KeyRange keys) {
    const ptrdiff_t count = keys.end - keys.begin;
    const Rows v = rows_from(data_.v, head_.v_type, head_.v_row, head_.value_depth, keys.begin);
    for (ptrdiff_t column = 0; column < width_; column += kBlock) {
      widen_rows(v, count, static_cast<size_t>(column),
                 static_cast<size_t>(smaller<int64_t>(kBlock, head_.value_depth - column)),
                 values_ + column * head_.keys + keys.begin * smaller(kBlock, width_ - column));
    }
    if (head_.k_type == DType::f32) return;
    const Rows k = rows_from(data_.k, head_.k_type, head_.k_row, head_.depth, keys.begin);
    float* const wide = values_ + width_ * head_.keys;
    keys_ = wide;
    k_row_ = whole_vectors(head_.depth);
    widen_rows(k, count, 0, k.depth, wide + keys.begin * k_row_);
  }

  void attend(ptrdiff_t first, ptrdiff_t count) {
    const ptrdiff_t lanes = whole_vectors(count);
    const auto depth = static_cast<ptrdiff_t>(head_.depth);
    transpose_rows(data_.q + first * head_.q_row, static_cast<ptrdiff_t>(head_.q_row), count, depth,
                   static_cast<float>(head_.scale), queries_, lanes);
    for (ptrdiff_t lane = 0; lane < lanes; lane += kVector) {
      store(peaks_ + lane, splat(kMinusInfinity));
      store(totals_ + lane, Vec{});
    }
    KeyRange range = keys_of(head_, first, count);
    BiasReach reach{INT32_MAX, INT32_MAX};
    if (data_.bias != nullptr) {
      reach = data_.reaches != nullptr ? data_.reaches[first / kBlock]
                                       : find_reach(head_, data_.bias, first);
    }
    range.end = smaller<ptrdiff_t>(range.end, reach.end);
    if (range.begin == range.end) __builtin_memset(sums_, 0, sizeof(float) * kBlock * width_);
    for (ptrdiff_t key = range.begin; key < range.end; key += kChunk) {
      const ptrdiff_t keys = smaller(range.end - key, kChunk);
      multiply({.rows = static_cast<size_t>(keys),
                .vectors = static_cast<size_t>(lanes / kVector),
                .k = static_cast<size_t>(depth),
                .a = keys_ + key * k_row_,
                .a_row = k_row_,
                .b = queries_,
                .c = scores_,
                .c_row = kBlock});
      adjust_scores(first, count, key, keys, key + keys > reach.zeros);
      for (ptrdiff_t lane = 0; lane < lanes; lane += kVector) exponentiate(lane, keys);
      if (key != range.begin) scale_sums(count);
      for (ptrdiff_t column = 0; column < width_; column += kBlock) {
        const ptrdiff_t pitch = smaller(kBlock, width_ - column);
        multiply({.rows = static_cast<size_t>(count),
                  .vectors = static_cast<size_t>(pitch / kVector),
                  .k = static_cast<size_t>(keys),
                  .a = scores_,
                  .a_row = 1,
                  .a_column = kBlock,
                  .b = values_ + column * head_.keys + key * pitch,
                  .start = key != range.begin ? sums_ + column : nullptr,
                  .start_row = width_,
                  .c = sums_ + column,
                  .c_row = width_});
      }
    }
    for (ptrdiff_t row = 0; row < count; ++row) {
      finish_row(head_, sums_ + row * width_, totals_[row], data_.y + (first + row) * head_.y_row);
    }
  }

 private:
  void multiply(FloatStrip strip) const {
    strip.bias = kNoBias;
    strip.prefetch = reinterpret_cast<const char*>(strip.b);
    kernel_.multiply_floats(strip);
  }

  // After the first few chunks most maxima stay as they are.
  void scale_sums(ptrdiff_t rows) const {
    for (ptrdiff_t row = 0; row < rows; ++row) {
      const float keep = keep_[row];
      if (keep == 1) continue;
      for (float *at = sums_ + row * width_, *end = at + width_; at != end; at += kVector)
        store(at, load(at) * keep);
    }
  }

  // Applies the softcap, the bias and the causal mask.
  void adjust_scores(ptrdiff_t first, ptrdiff_t count, ptrdiff_t key, ptrdiff_t keys,
                     bool has_bias) {
    float* const scores = scores_;
    const auto update = [&](const auto& adjusted) SKIFF_LAMBDA {
      for (ptrdiff_t lane = 0; lane < count; lane += kVector) {
        for (ptrdiff_t j = 0; j < keys; ++j) {
          float* const at = scores + j * kBlock + lane;
          store(at, adjusted(load(at), j, lane));
        }
      }
    };
    if (const auto softcap = static_cast<float>(head_.softcap); softcap > 0) {
      update([&](Vec score, ptrdiff_t, ptrdiff_t) SKIFF_LAMBDA { return capped(score, softcap); });
    }
    if (has_bias) {
      const auto row = static_cast<ptrdiff_t>(head_.bias_row);
      const auto column = static_cast<ptrdiff_t>(head_.bias_column);
      const float* const bias = data_.bias + first * row + key * column;
      const float* const turned = bias_;
      const Vec fill = highest_fill(head_);
      if (row == 0) {
        update([&](Vec score, ptrdiff_t j, ptrdiff_t)
                   SKIFF_LAMBDA { return biased(score, splat(bias[j * column]), fill); });
      } else {
        transpose_rows(bias, row, count, column == 0 ? 1 : keys, 1, bias_, kBlock);
        update([&](Vec score, ptrdiff_t j, ptrdiff_t lane) SKIFF_LAMBDA {
          return biased(score, load(turned + j * column * kBlock + lane), fill);
        });
      }
    }
    // How far the chunk's key j is ahead of the block's query i is j - i + lead.
    const int64_t lead = int64_t{key} - first;
    const auto bound = [](int64_t value) {
      return static_cast<int32_t>(smaller<int64_t>(larger<int64_t>(value, -kBlock), kChunk));
    };
    const int32_t lowest = bound(head_.lowest - lead);
    const int32_t highest = bound(head_.highest - lead);
    if (lowest <= 1 - count && highest >= keys - 1) return;
    update([&](Vec score, ptrdiff_t j, ptrdiff_t lane) SKIFF_LAMBDA {
      const IntVec ahead = static_cast<int32_t>(j - lane) - lane_numbers();
      return ((ahead >= lowest) & (ahead <= highest)) ? score : splat(kMinusInfinity);
    });
  }

  void exponentiate(ptrdiff_t lane, ptrdiff_t keys) {
    float* const scores = scores_ + lane;
    const Vec old_peak = load(peaks_ + lane);
    Vec peaks[4] = {old_peak, old_peak, old_peak, old_peak};
    ptrdiff_t key = 0;
    for (; key + 4 <= keys; key += 4) {
      SKIFF_UNROLL
      for (int part = 0; part < 4; ++part) {
        peaks[part] = at_least(peaks[part], load(scores + (key + part) * kBlock));
      }
    }
    for (; key < keys; ++key) peaks[0] = at_least(peaks[0], load(scores + key * kBlock));
    const Vec peak = at_least(at_least(peaks[0], peaks[1]), at_least(peaks[2], peaks[3]));
    const Vec shift = peak == kMinusInfinity ? Vec{} : peak;
    Vec sum{};
    for (key = 0; key < keys; ++key) {
      const Vec term = exp_below_88(load(scores + key * kBlock) - shift);
      store(scores + key * kBlock, term);
      sum += term;
    }
    const Vec keep = exp_below_88(old_peak - shift);
    store(peaks_ + lane, peak);
    store(keep_ + lane, keep);
    store(totals_ + lane, fma(load(totals_ + lane), keep, sum));
  }

  const MicroKernel& kernel_;
  const AttentionHead& head_;
  const AttentionData& data_;
  ptrdiff_t width_;
  float* queries_;  // [depth, whole vectors of queries]
  float* scores_;   // [kChunk, kBlock]
  float* bias_;     // likewise
  float* peaks_;
  float* totals_;
  float* keep_;
  float* sums_;    // [kBlock, width_]
  float* values_;  // panels of [keys, at most kBlock]
  const float* keys_;
  ptrdiff_t k_row_;
};

// ---- One query ----

// Heads that share a load of K or V. With four vectors each, their sums fit 16 registers.
constexpr int kHeadsAtOnce = 3;
constexpr int kValueVectors = kLanes == 4 && kRegisters == 32 ? 8 : 4;
// Between the scores of two heads. dot_keys() writes them in fours.
constexpr ptrdiff_t kScoreRow = kKeySpan + kVector;
constexpr ptrdiff_t kPrefetchBytes = 8192;
// Whether the loops have a copy for each type. Without an instruction for float16 they would be
// long.
#if defined(SKIFF_ISA_AVX512) || defined(SKIFF_ISA_AVX2) || defined(__aarch64__)
constexpr bool kReadsNarrowRows = true;
#else
constexpr bool kReadsNarrowRows = false;
#endif

// Otherwise a span is first widened into the scratch.
constexpr bool reads_in_place(DType type, int64_t depth) {
  return depth % kVector == 0 && (kReadsNarrowRows || type == DType::f32);
}

template <size_t kBytes>
SKIFF_INLINE void prefetch_ahead(const std::byte* from) {
  SKIFF_UNROLL
  for (size_t line = 0; line < kBytes; line += 64) __builtin_prefetch(from + kPrefetchBytes + line);
}

template <class V>
SKIFF_INLINE Quad sum_quads(V x) {
  if constexpr (sizeof x == 64) {
    return sum_quads(__builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7) +
                     __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15));
  } else if constexpr (sizeof x == 32) {
    return __builtin_shufflevector(x, x, 0, 1, 2, 3) + __builtin_shufflevector(x, x, 4, 5, 6, 7);
  } else {
    return x;
  }
}

// Lane i is the sum of the lanes of x[i].
template <size_t... kLane>
SKIFF_INLINE Quad sum_each(const Vec (&x)[4], std::index_sequence<kLane...> /*lanes*/) {
  const auto pairs = [](Vec a, Vec b) SKIFF_LAMBDA {
    return __builtin_shufflevector(a, b, (kLane / 4 * 4 + kLane / 2 % 2 + kLane % 2 * kLanes)...) +
           __builtin_shufflevector(a, b,
                                   (kLane / 4 * 4 + kLane / 2 % 2 + kLane % 2 * kLanes + 2)...);
  };
  const Vec low = pairs(x[0], x[1]), high = pairs(x[2], x[3]);
  const Vec all =
      __builtin_shufflevector(low, high, (kLane / 4 * 4 + kLane % 2 + kLane / 2 % 2 * kLanes)...) +
      __builtin_shufflevector(low, high,
                              (kLane / 4 * 4 + kLane % 2 + kLane / 2 % 2 * kLanes + 2)...);
  return sum_quads(all);
}

template <DType kType, int kHeads>
[[gnu::noinline]] void dot_keys(const Rows& k, ptrdiff_t keys, const float* q, float* scores) {
  constexpr size_t kSize = size_of(kType);
  const size_t depth = k.depth;
  const ptrdiff_t stride = k.stride;
  const std::byte* const data = k.data;
  for (ptrdiff_t key = 0; key < keys; key += 4) {
    const std::byte* rows[4];
    SKIFF_UNROLL
    for (int i = 0; i < 4; ++i) rows[i] = data + smaller(key + i, keys - 1) * stride;
    Vec sums[kHeads][4] = {};
    for (size_t at = 0; at < depth; at += kLanes) {
      prefetch_ahead<4 * kLanes * kSize>(rows[0] + 4 * at * kSize);
      SKIFF_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Vec x = load_stored(kType, rows[i] + at * kSize);
        SKIFF_UNROLL
        for (int h = 0; h < kHeads; ++h) sums[h][i] = fma(x, load(q + h * depth + at), sums[h][i]);
      }
    }
    Quad scales{1, 1, 1, 1};
    SKIFF_UNROLL
    for (int i = 0; kType == DType::i8 && i < 4; ++i) scales[i] = load_as<float>(rows[i] + depth);
    SKIFF_UNROLL
    for (int h = 0; h < kHeads; ++h) {
      store_as(scores + h * kScoreRow + key,
               sum_each(sums[h], std::make_index_sequence<kLanes>()) * scales);
    }
  }
}

template <DType kType, int kHeads, int kVectors>
SKIFF_INLINE void weigh_columns(const Rows& v, ptrdiff_t keys, size_t first, const float* weights,
                                float* y) {
  constexpr size_t kSize = size_of(kType);
  Vec sums[kHeads][kVectors] = {};
  const std::byte* row = v.data;
  for (ptrdiff_t key = 0; key < keys; ++key, row += v.stride) {
    prefetch_ahead<kVectors * kLanes * kSize>(row + first * kSize);
    Vec factors[kHeads];
    SKIFF_UNROLL
    for (int h = 0; h < kHeads; ++h) {
      factors[h] = splat(weights[h * kScoreRow + key]);
      if (kType == DType::i8) factors[h] *= load_as<float>(row + v.depth);
    }
    SKIFF_UNROLL
    for (int part = 0; part < kVectors; ++part) {
      const Vec x = load_stored(kType, row + (first + part * kLanes) * kSize);
      SKIFF_UNROLL
      for (int h = 0; h < kHeads; ++h) sums[h][part] = fma(x, factors[h], sums[h][part]);
    }
  }
  SKIFF_UNROLL
  for (int h = 0; h < kHeads; ++h) {
    SKIFF_UNROLL
    for (int part = 0; part < kVectors; ++part)
      store(y + h * v.depth + first + part * kLanes, sums[h][part]);
  }
}

template <DType kType, int kHeads>
[[gnu::noinline]] void weigh_values(const Rows& v, ptrdiff_t keys, const float* weights, float* y) {
  size_t at = 0;
  for (; at + kValueVectors * kLanes <= v.depth; at += kValueVectors * kLanes)
    weigh_columns<kType, kHeads, kValueVectors>(v, keys, at, weights, y);
  for (; at < v.depth; at += kLanes) weigh_columns<kType, kHeads, 1>(v, keys, at, weights, y);
}

// Each is for one head, and then for kHeadsAtOnce.
struct RowProducts {
  using Product = void (*)(const Rows&, ptrdiff_t, const float*, float*);
  Product with_keys[2], with_values[2];
};

template <DType kType, DType kRead = kReadsNarrowRows ? kType : DType::f32>
constexpr RowProducts kRowProducts{{dot_keys<kRead, 1>, dot_keys<kRead, kHeadsAtOnce>},
                                   {weigh_values<kRead, 1>, weigh_values<kRead, kHeadsAtOnce>}};

// For each head of a group, and perhaps for one more, for which `from` and `to` have room.
void multiply_rows(Rows rows, ptrdiff_t count, bool are_keys, int64_t group, const float* from,
                   float* to, float* wide) {
  const ptrdiff_t width = whole_vectors(static_cast<int64_t>(rows.depth));
  if (!reads_in_place(rows.type, static_cast<int64_t>(rows.depth))) {
    widen_rows(rows, count, 0, rows.depth, wide);
    rows = rows_from(reinterpret_cast<const std::byte*>(wide), DType::f32, width, width, 0);
  }
  const RowProducts& products = rows.type == DType::f32   ? kRowProducts<DType::f32>
                                : rows.type == DType::f16 ? kRowProducts<DType::f16>
                                                          : kRowProducts<DType::i8>;
  for (; group > 0; group -= kHeadsAtOnce) {
    (are_keys ? products.with_keys : products.with_values)[group > 1](rows, count, from, to);
    from += kHeadsAtOnce * (are_keys ? width : kScoreRow);
    to += kHeadsAtOnce * (are_keys ? kScoreRow : width);
  }
}

constexpr int64_t padded_group(const AttentionHead& head) {
  return head.group + (head.group % kHeadsAtOnce == 2 ? 1 : 0);
}

// The weighted sums of all heads, and then the highest score and the total weight of each.
int64_t span_floats(const AttentionHead& head) {
  return padded_group(head) * whole_vectors(head.value_depth) + whole_vectors(2 * head.group);
}

int64_t span_scratch_floats(const AttentionHead& head) {
  const bool widens =
      !reads_in_place(head.k_type, head.depth) || !reads_in_place(head.v_type, head.value_depth);
  const int64_t widest = whole_vectors(larger(head.depth, head.value_depth));
  return padded_group(head) * (whole_vectors(head.depth) + kScoreRow) +
         (widens ? smaller(head.keys, kKeySpan) * widest : 0);
}

void attend_span(const AttentionHead& head, const AttentionData& data, int64_t query, int64_t span,
                 float* results, float* scratch) {
  const KeyRange range = keys_of(head, query, 1);
  const auto first = static_cast<ptrdiff_t>(range.begin + span * kKeySpan);
  const ptrdiff_t keys = smaller<ptrdiff_t>(range.end - first, kKeySpan);
  if (keys <= 0) return;
  const ptrdiff_t width = whole_vectors(head.depth);
  float* const queries = scratch;
  float* const scores = queries + padded_group(head) * width;
  float* const wide = scores + padded_group(head) * kScoreRow;
  for (int64_t h = 0; h < padded_group(head); ++h) {
    const float* const q = data.q + query * head.q_row + smaller(h, head.group - 1) * head.q_head;
    for (ptrdiff_t at = 0; at < width; at += kVector) {
      store(queries + h * width + at, load_first(q + at, static_cast<size_t>(head.depth - at)) *
                                          static_cast<float>(head.scale));
    }
  }
  multiply_rows(rows_from(data.k, head.k_type, head.k_row, head.depth, first), keys, true,
                head.group, queries, scores, wide);

  const Rows v = rows_from(data.v, head.v_type, head.v_row, head.value_depth, first);
  for (ptrdiff_t line = 0; line < kPrefetchBytes; line += 64) __builtin_prefetch(v.data + line);
  float* const sums = results + span * span_floats(head);
  float* const statistics = sums + padded_group(head) * whole_vectors(head.value_depth);
  const auto length = static_cast<size_t>(keys);
  for (int64_t h = 0; h < head.group; ++h) {
    float* const row = scores + h * kScoreRow;
    store(row + keys, splat(kMinusInfinity));
    Vec peaks = splat(kMinusInfinity);
    for (size_t at = 0; at < length; at += kLanes) {
      Vec score = load(row + at);
      if (head.softcap > 0) score = capped(score, static_cast<float>(head.softcap));
      if (data.bias != nullptr) {
        const float* const bias = data.bias + query * head.bias_row + h * head.bias_head;
        score = biased(
            score,
            head.bias_column == 0 ? splat(*bias) : load_first(bias + first + at, length - at),
            highest_fill(head));
      }
      score = keep_first(score, length - at, splat(kMinusInfinity));
      store(row + at, score);
      peaks = score > peaks ? score : peaks;
    }
    const float peak = statistics[2 * h] = max_lanes(peaks);
    Vec total{};
    for (size_t at = 0; at < length; at += kLanes) {
      const Vec term = exp_below_88(load(row + at) - (peak == kMinusInfinity ? 0 : peak));
      store(row + at, term);
      total += term;
    }
    statistics[2 * h + 1] = sum_lanes(total);
  }
  multiply_rows(v, keys, false, head.group, scores, sums, wide);
}

void merge_spans(const AttentionHead& head, const AttentionData& data, int64_t query,
                 float* results) {
  const KeyRange range = keys_of(head, query, 1);
  const int64_t step = span_floats(head);
  const int64_t end = (range.end - range.begin + kKeySpan - 1) / kKeySpan * step;
  const ptrdiff_t width = whole_vectors(head.value_depth);
  for (int64_t h = 0; h < head.group; ++h) {
    const float* const statistics = results + padded_group(head) * width + 2 * h;
    float* const sums = results + h * width;
    float peak = kMinusInfinity, total = 0;
    for (int64_t span = 0; span < end; span += step) peak = larger(peak, statistics[span]);
    if (end == 0) __builtin_memset(sums, 0, sizeof(float) * width);
    for (int64_t span = 0; span < end; span += step) {
      const Vec share = exp_below_88(splat(statistics[span] - (peak == kMinusInfinity ? 0 : peak)));
      total += share[0] * statistics[span + 1];
      for (float* at = sums; at != sums + width; at += kVector)
        store(at, fma(load(at + span), share, span == 0 ? Vec{} : load(at)));
    }
    finish_row(head, sums, total, data.y + query * head.y_row + h * head.y_head);
  }
}

int64_t scratch_floats(const AttentionHead& head) {
  const int64_t single = span_scratch_floats(head) + (head.keys / kKeySpan + 1) * span_floats(head);
  return larger(single, head.queries <= kFewQueries ? 0 : BlockAttention::scratch_floats(head));
}

void attend(const AttentionHead& head, const AttentionData& data, int64_t begin, int64_t end,
            float* scratch) {
  if (end - begin > kFewQueries) {
    BlockAttention block(head, data, scratch);
    block.pack(keys_of(head, begin, end - begin));
    for (; end - begin > kFewQueries; begin += kBlock) {
      block.attend(static_cast<ptrdiff_t>(begin),
                   static_cast<ptrdiff_t>(smaller<int64_t>(end - begin, kBlock)));
    }
  }
  float* const results = scratch + span_scratch_floats(head);
  for (; begin < end; ++begin) {
    for (int64_t span = 0; span * kKeySpan < head.keys; ++span)
      attend_span(head, data, begin, span, results, scratch);
    merge_spans(head, data, begin, results);
  }
}

void rotate(const Rotation& rotation, const float* x, const float* cos, const float* sin,
            float* y) {
  const size_t half = rotation.half, second = rotation.second;
  size_t at = 0;
  for (; !rotation.interleaved && at + kLanes <= half; at += kLanes) {
    const Vec a = load(x + at), b = load(x + half + at);
    store(y + at, a * load(cos + at) - b * load(sin + at));
    store(y + half + at, b * load(cos + second + at) + a * load(sin + second + at));
  }
  for (; at < half; ++at) {
    const size_t i = rotation.interleaved ? 2 * at : at, j = i + (rotation.interleaved ? 1 : half);
    y[i] = x[i] * cos[at] - x[j] * sin[at];
    y[j] = x[j] * cos[second + at] + x[i] * sin[second + at];
  }
  for (at = 2 * half; at < rotation.depth; ++at) y[at] = x[at];
}

constexpr AttentionKernels kKernels{kBlock,      kFewQueries, scratch_floats, attend, find_reach,
                                    span_floats, attend_span, merge_spans,    rotate};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(AttentionKernels, kKernels)
