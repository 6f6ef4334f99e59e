// softmax(scale Q K' + bias) V for each of a grid of heads. Every operand is read through strides,
// so layouts, packed projections, shared key heads and caches with spare room need no copy.
#pragma once

#include "kernels/element_type.h"

namespace skiff {

// What a query gets whose softmax is 0 / 0 since every key is masked, or is NaN for another reason.
enum class UndefinedRows { nan, zero_if_masked, zero };
inline constexpr char kUndefinedRowsWords[] = "nan zero_if_masked zero";

// A float32 score is lost in the rounding when it is added to a number this low.
inline constexpr float kMaskingScore = -1e20F;

// One head, or a group of heads with the same keys and values. Strides count elements, and each row
// is contiguous.
struct AttentionHead {
  int64_t queries = 0, keys = 0, depth = 0, value_depth = 0;
  int64_t q_row = 0, k_row = 0, v_row = 0, y_row = 0;
  DType type = DType::f32;                         // of queries and results; or one of 16 bits
  DType k_type = DType::f32, v_type = DType::f32;  // or that, or as in cache_rows.h
  int64_t group = 1, q_head = 0, bias_head = 0, y_head = 0;
  int64_t bias_row = 0, bias_column = 0;  // either may be 0; the second is at most 1
  // A bias of at most kMaskingScore takes the score's place, and so hides one that is not finite.
  bool bias_fills = false;
  // Query i sees the keys j with i + lowest <= j <= i + highest.
  int64_t lowest = INT32_MIN, highest = INT32_MAX;
  double scale = 1;
  double softcap = 0;  // if positive, s becomes softcap * tanh(s / softcap) before the bias
  UndefinedRows undefined_rows = UndefinedRows::nan;
};

// What a bias does for a block of queries: it is 0 for the keys below `zeros`, and masks those from
// `end` on. So a causal mask costs little also where the graph computes it.
struct BiasReach {
  int32_t zeros, end;
};

struct AttentionData {
  const std::byte* q;
  const std::byte* k;
  const std::byte* v;
  const float* bias;  // may be null
  std::byte* y;
  const BiasReach* reaches = nullptr;  // for each block of queries, if they have been found
};

// A single query takes its keys in spans of this many, whose results are then merged. So threads
// can share one head, and the sums are the same on any number of them.
inline constexpr int64_t kKeySpan = 256;

struct AttentionKernels {
  int64_t query_block;
  // Up to this many queries go one at a time. Only they may have a group of heads.
  int64_t few_queries;
  // Never shrinks as the head grows.
  int64_t (*scratch_floats)(const AttentionHead& head);
  // Computes queries [begin, end), where `begin` is a multiple of query_block.
  void (*attend)(const AttentionHead& head, const AttentionData& data, int64_t begin, int64_t end,
                 float* scratch);
  // For a head with a bias, and the block of queries from `first` on.
  BiasReach (*find_reach)(const AttentionHead& head, const float* bias, int64_t first);

  // As attend(), for one query and in parts. `results` has room for span_floats() for each span.
  int64_t (*span_floats)(const AttentionHead& head);
  void (*attend_span)(const AttentionHead& head, const AttentionData& data, int64_t query,
                      int64_t span, float* results, float* scratch);
  void (*merge_spans)(const AttentionHead& head, const AttentionData& data, int64_t query,
                      float* results);
};

}  // namespace skiff
