#include "kernels/simd/query_attention.h"

#include <utility>

#include "kernels/simd/attention_rows.h"

namespace skiff::SKIFF_ISA {
namespace {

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
  return depth % kVector == 0 && (kReadsNarrowRows || type == DType::f32) && type != DType::bf16;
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

}  // namespace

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
    const int64_t start = query * head.q_row + smaller(h, head.group - 1) * head.q_head;
    const Rows q = rows_from(data.q, head.type, 1, head.depth, static_cast<ptrdiff_t>(start));
    float* const row = queries + h * width;
    widen_rows(q, 1, 0, q.depth, row);
    for (ptrdiff_t at = 0; at < width; at += kVector)
      store(row + at, load(row + at) * static_cast<float>(head.scale));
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
    finish_row(head, sums, total, data.y, query * head.y_row + h * head.y_head);
  }
}

}  // namespace skiff::SKIFF_ISA
