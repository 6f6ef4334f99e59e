#pragma once

#include "kernels/padding.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Inputs: x, pads (all begins, then all ends), the constant, and the axes that the pads speak of.
class Pad final : public Operator {
 public:
  explicit Pad(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const Padding& padding() const { return padding_; }
  // One element of x's type, in the first bytes.
  static uint64_t constant(const Call& call);

 private:
  PadMode mode_;
  Padding padding_;
};

// DepthToSpace and SpaceToDepth, on channels-last images. The deep side's channels are ordered
// (row, column, channel) in mode DCR, and (channel, row, column) in mode CRD.
class BlockShuffle {
 public:
  // The input is reshaped to `split`, transposed by `order`, and reshaped to `output`.
  struct Steps {
    Shape split, order, output;
  };

  explicit BlockShuffle(const Node& node);
  Steps steps(const Shape& input) const;

 private:
  bool to_space_;
  bool channel_major_;
  int64_t block_;
};

}  // namespace skiff
