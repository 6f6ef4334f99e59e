#pragma once

#include <array>

#include "kernels/reference/attention.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Where each head finds its operands.
struct AttentionLayout {
  // The first four are also the positions of the inputs.
  enum Operand : size_t { q, k, v, bias, y, operands };
  // The attributes of a StridedAttention that hold them: first element, row stride, head strides.
  static constexpr const char* kNames[operands] = {"q", "k", "v", "bias", "y"};

  Shape heads;
  std::array<int64_t, operands> first{};
  std::array<Shape, operands> head_strides;
};

// Attention(q, k, v, mask?, key_lengths?, past_key?, past_value?)
//     -> y, present_key?, present_value?, scores?
//
// "layout" orders the axes of q and y as "BHSD" or "BSHD", and "kv_layout" those of k and v where
// they differ. An operand of rank 3 is [B, S, H * D], with "heads" or "kv_heads" heads. Query head
// h reads key head h / (H / Hk). Past and present are BHSD, and the present is the past, then k or
// v.
//
// The mask broadcasts to [B, H, Sq, Sk]. It is added to the scores, or if bool names the keys to
// keep; with "short_mask", keys beyond its last extent are masked. Only the first key_lengths[b]
// keys count, so k and v may be a cache with room to spare. Given as [B, Sk], key_lengths is
// instead a padding mask, with 0 for a key to leave out.
//
// "causal" keeps key j for query i if j <= i + offset, where the offset is 0 for "top_left",
// |Sk - Sq| for "bottom_right", Sk - Sq for "last_key", and the length of the past for
// "after_past", which is all but "new_keys" keys (-1: Sq) where it is not an input. Sk is the
// number of keys that count. "window" keeps only that many keys, up to that one.
//
// StridedAttention is the same with a layout that a pass has worked out. Its "bias_fills" is that
// of AttentionHead. Its keys and values may be float16 or int8, as kernels/cache_rows.h has them.
class Attention final : public Operator {
 public:
  static constexpr size_t kMask = 3, kKeyLengths = 4, kPastKey = 5, kPastValue = 6;
  static constexpr size_t kScoresOutput = 3;

  explicit Attention(const Node& node);

  void infer(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  // An operand as [B, H, S, D]. Transposing by `order` leads from how it is stored to that, and
  // back.
  struct Heads {
    Shape extents, strides, order;
  };
  Heads heads_of(const Shape& shape, size_t operand) const;
  double scale_for(int64_t depth) const;

  const AttentionLayout& layout() const { return layout_; }
  // With all its keys. Its group is that many heads in a row, from any multiple on.
  const AttentionHead& head() const { return head_; }

  // Fails on a length that is out of range.
  void check_key_lengths(const Call& call) const;
  // Head number `index`, with the keys that count, and where it starts in each operand.
  struct Placed {
    AttentionHead head;
    std::array<int64_t, AttentionLayout::operands> first;
  };
  Placed place(const Call& call, int64_t index) const;

 private:
  enum class Causal { none, top_left, bottom_right, after_past, last_key };

  // A StridedAttention's attributes, which may hold expressions.
  struct Strides {
    Shape sizes, shape, grid;
    Extent bias_column;
    std::array<Shape, AttentionLayout::operands> numbers = {};
  };

  void read_strides(const Symbols& symbols);
  void infer_layout(const Call& call);
  void infer_mask(const TensorView& mask, const Shape& scores);

  bool strided_, heads_first_, kv_heads_first_, short_mask_;
  int64_t heads_, kv_heads_, window_, new_keys_;
  std::optional<double> scale_;
  Causal causal_;
  ScoreStage stage_;
  std::unique_ptr<Strides> strides_;
  int64_t unmasked_keys_ = kMaxExtent, heads_per_length_ = 0;
  AttentionLayout layout_;
  AttentionHead head_;
};

}  // namespace skiff
