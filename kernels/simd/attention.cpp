// A block of queries lies across the lanes, and the keys pass by in chunks whose scores stay in the
// first-level cache. So K is read where it lies, the softmax needs no sum across lanes, and its
// result is already a packed operand for the product with V. When a chunk raises a query's
// maximum, what has been summed so far is scaled down.
#include "kernels/attention.h"

#include "kernels/gemm.h"
#include "kernels/simd/attention_rows.h"
#include "kernels/simd/query_attention.h"
#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA {
namespace {

// No micro-kernel has narrower panels.
constexpr int kWide = kRegisters >= 32 ? 4 : 2;
constexpr ptrdiff_t kBlock = kWide * kVector;
constexpr ptrdiff_t kChunk = kBlock > 16 ? 48 : 132;
// Up to here, taking queries one at a time wastes less than idle lanes do.
constexpr ptrdiff_t kFewQueries = kVector / 4;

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

class BlockAttention {
 public:
  static int64_t scratch_floats(const AttentionHead& head) {
    return (head.depth + 2 * kChunk + 3) * kBlock +
           (kBlock + head.keys) * whole_vectors(head.value_depth) +
           (head.type != DType::f32 ? kBlock * whole_vectors(head.depth) : 0) +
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
        wide_queries_(sums_ + kBlock * width_),
        values_(wide_queries_ + (head.type != DType::f32 ? kBlock * whole_vectors(head.depth) : 0)),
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
    const Rows q = rows_from(data_.q, head_.type, head_.q_row, depth, first);
    const bool widens = head_.type != DType::f32;
    if (widens) widen_rows(q, count, 0, q.depth, wide_queries_);
    transpose_rows(widens ? wide_queries_ : reinterpret_cast<const float*>(q.data),
                   widens ? whole_vectors(depth) : static_cast<ptrdiff_t>(head_.q_row), count,
                   depth, static_cast<float>(head_.scale), queries_, lanes);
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
      finish_row(head_, sums_ + row * width_, totals_[row], data_.y, (first + row) * head_.y_row);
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
    const auto take = [&](auto at_once) SKIFF_LAMBDA {
      constexpr int kCount = at_once;
      for (; key + kCount <= keys; key += kCount) {
        Vec terms[kCount];
        unrolled<kCount>(
            SKIFF_AT(i) { terms[i] = exp_below_88(load(scores + (key + i) * kBlock) - shift); });
        unrolled<kCount>(SKIFF_AT(i) {
          store(scores + (key + i) * kBlock, terms[i]);
          sum += terms[i];
        });
      }
    };
    key = 0;
    if constexpr (kInterleaved > 1) take(std::integral_constant<int, kInterleaved>());
    take(std::integral_constant<int, 1>());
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
  float* sums_;          // [kBlock, width_]
  float* wide_queries_;  // [kBlock, whole vectors of depth], where they have 16 bits
  float* values_;        // panels of [keys, at most kBlock]
  const float* keys_;
  ptrdiff_t k_row_;
};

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

constexpr AttentionKernels kKernels{kBlock,     kFewQueries, scratch_floats, attend,
                                    find_reach, span_floats, attend_span,    merge_spans};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(AttentionKernels, kKernels)
