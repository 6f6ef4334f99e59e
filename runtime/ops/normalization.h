#pragma once

#include "kernels/reference/normalization.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Layer, RMS, group and instance normalization. Inputs are x and optionally scale, bias and a
// residual, which is added to x first. "kind" is "standard" or "rms".
//
// Statistics are taken over "axes", or over all from "from_axis" on, by default the last. With
// "channel_axis" the default is all axes but that and the first, and the channels form "groups"
// groups that each share their statistics; 0 means one for each channel.
//
// A scale or bias of the rank of x broadcasts. A vector lies along the channel axis if there is
// one, with a value for each channel or group. Otherwise one with as many axes as are normalized
// lies along these, and any other broadcasts.
class Normalize final : public Operator {
 public:
  static constexpr size_t kScale = 1, kBias = 2, kResidual = 3;

  explicit Normalize(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const Normalization& normalization() const { return normalization_; }
  Normalization normalization_of(const Shape& shape) const;

 private:
  Shape axes_;
  std::optional<int64_t> from_axis_, channel_axis_;
  int64_t groups_;
  Normalization normalization_;
};

// The attributes of a Normalize node that does this to a tensor of this shape.
Attributes normalize_attributes(const Normalization& how, const Shape& shape);

}  // namespace skiff
