// A block of queries lies across the lanes, and the keys pass by in chunks whose scores stay in the
// first-level cache. So K is read where it lies, the softmax needs no sum across lanes, and its
// result is already a packed operand for the product with V. When a chunk raises a query's
// maximum, what has been summed so far is scaled down.
#include "kernels/attention.h"

#include "kernels/gemm.h"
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
           (kBlock + head.keys) * whole_vectors(head.value_depth);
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
        values_(sums_ + kBlock * width_) {}

  // Into panels of kBlock columns.
  void pack_values(KeyRange keys) {
    for (ptrdiff_t column = 0; column < width_; column += kBlock) {
      const ptrdiff_t pitch = smaller(kBlock, width_ - column);
      const auto columns =
          static_cast<size_t>(smaller<int64_t>(kBlock, head_.value_depth - column));
      for (ptrdiff_t key = keys.begin; key < keys.end; ++key) {
        const float* const from = data_.v + key * head_.v_row + column;
        float* const to = values_ + column * head_.keys + key * pitch;
        for_each_vector(columns, [&](size_t at, size_t count) SKIFF_LAMBDA {
          store(to + at, load_first(from + at, count));
        });
      }
    }
  }

  void attend(ptrdiff_t first, ptrdiff_t count) {
    const ptrdiff_t lanes = whole_vectors(count);
    const auto depth = static_cast<ptrdiff_t>(head_.depth);
    const auto k_row = static_cast<ptrdiff_t>(head_.k_row);
    transpose_rows(data_.q + first * head_.q_row, static_cast<ptrdiff_t>(head_.q_row), count, depth,
                   static_cast<float>(head_.scale), queries_, lanes);
    for (ptrdiff_t lane = 0; lane < lanes; lane += kVector) {
      store(peaks_ + lane, splat(kMinusInfinity));
      store(totals_ + lane, Vec{});
    }
    const KeyRange range = keys_of(head_, first, count);
    if (range.begin == range.end) __builtin_memset(sums_, 0, sizeof(float) * kBlock * width_);
    for (ptrdiff_t key = range.begin; key < range.end; key += kChunk) {
      const ptrdiff_t keys = smaller(range.end - key, kChunk);
      multiply({.rows = static_cast<size_t>(keys),
                .vectors = static_cast<size_t>(lanes / kVector),
                .k = static_cast<size_t>(depth),
                .a = data_.k + key * k_row,
                .a_row = k_row,
                .b = queries_,
                .c = scores_,
                .c_row = kBlock});
      adjust_scores(first, count, key, keys);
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
  void adjust_scores(ptrdiff_t first, ptrdiff_t count, ptrdiff_t key, ptrdiff_t keys) {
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
    if (data_.bias != nullptr) {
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
};

template <int kKeys>
SKIFF_INLINE void dot_keys(const float* query, const float* k, ptrdiff_t k_row, size_t depth,
                           float* dots) {
  Vec sums[kKeys] = {};
  for_each_vector(depth, [&](size_t at, size_t count) SKIFF_LAMBDA {
    const Vec part = load_first(query + at, count);
    SKIFF_UNROLL
    for (int key = 0; key < kKeys; ++key) {
      sums[key] = fma(part, load_first(k + key * k_row + at, count), sums[key]);
    }
  });
  SKIFF_UNROLL
  for (int key = 0; key < kKeys; ++key) dots[key] = sum_lanes(sums[key]);
}

// The last of the vectors has `count` lanes.
template <int kVectors>
SKIFF_INLINE void weigh_values(const float* weights, ptrdiff_t keys, const float* v,
                               ptrdiff_t v_row, size_t count, float* y) {
  Vec sums[kVectors] = {};
  for (ptrdiff_t key = 0; key < keys; ++key, v += v_row) {
    SKIFF_UNROLL
    for (int part = 0; part < kVectors; ++part) {
      const Vec value = load_first(v + part * kVector, part + 1 < kVectors ? kLanes : count);
      sums[part] = fma(splat(weights[key]), value, sums[part]);
    }
  }
  SKIFF_UNROLL
  for (int part = 0; part < kVectors; ++part) {
    store_first(y + part * kVector, sums[part], part + 1 < kVectors ? kLanes : count);
  }
}

// For decoding: K and V are each read once, where they lie.
void attend_one(const AttentionHead& head, const AttentionData& data, int64_t query,
                float* scores) {
  const KeyRange range = keys_of(head, query, 1);
  const ptrdiff_t keys = range.end - range.begin;
  const auto k_row = static_cast<ptrdiff_t>(head.k_row);
  const auto v_row = static_cast<ptrdiff_t>(head.v_row);
  const auto depth = static_cast<size_t>(head.depth);
  const float* const q = data.q + query * head.q_row;
  const float* const k = data.k + range.begin * k_row;
  ptrdiff_t key = 0;
  for (; key + 4 <= keys; key += 4) dot_keys<4>(q, k + key * k_row, k_row, depth, scores + key);
  for (; key < keys; ++key) dot_keys<1>(q, k + key * k_row, k_row, depth, scores + key);

  const auto length = static_cast<size_t>(keys);
  for_each_vector(length, [&](size_t at, size_t count) SKIFF_LAMBDA {
    Vec score = load_first(scores + at, count) * static_cast<float>(head.scale);
    if (head.softcap > 0) score = capped(score, static_cast<float>(head.softcap));
    if (data.bias != nullptr) {
      const float* const bias = data.bias + query * head.bias_row;
      score = biased(
          score, head.bias_column == 0 ? splat(*bias) : load_first(bias + range.begin + at, count),
          highest_fill(head));
    }
    store_first(scores + at, score, count);
  });
  const float peak = row_maximum(scores, length);
  const float total = exponentiate_row(scores, scores, length, peak == kMinusInfinity ? 0 : peak);

  const float* const v = data.v + range.begin * v_row;
  float* const y = data.y + query * head.y_row;
  const auto width = static_cast<size_t>(head.value_depth);
  size_t at = 0;
  for (; at + 8 * kLanes <= width; at += 8 * kLanes)
    weigh_values<8>(scores, keys, v + at, v_row, kLanes, y + at);
  for (; at + 4 * kLanes <= width; at += 4 * kLanes)
    weigh_values<4>(scores, keys, v + at, v_row, kLanes, y + at);
  for (; at < width; at += kLanes) weigh_values<1>(scores, keys, v + at, v_row, width - at, y + at);
  finish_row(head, y, total, y);
}

int64_t scratch_floats(const AttentionHead& head) {
  return head.queries <= kFewQueries ? head.keys : BlockAttention::scratch_floats(head);
}

void attend(const AttentionHead& head, const AttentionData& data, int64_t begin, int64_t end,
            float* scratch) {
  if (head.queries > kFewQueries) {
    BlockAttention block(head, data, scratch);
    block.pack_values(keys_of(head, begin, end - begin));
    for (; end - begin > kFewQueries; begin += kBlock) {
      block.attend(static_cast<ptrdiff_t>(begin),
                   static_cast<ptrdiff_t>(smaller<int64_t>(end - begin, kBlock)));
    }
  }
  for (; begin < end; ++begin) attend_one(head, data, begin, scratch);
}

constexpr AttentionKernels kKernels{kBlock, scratch_floats, attend};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(AttentionKernels, kKernels)
