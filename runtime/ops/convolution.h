#pragma once

#include "runtime/ops/elementwise.h"
#include "runtime/ops/window.h"

namespace skiff {

// Conv and ConvTranspose, once lowered: x is [N, spatial..., C], and the weights are laid out as
// ConvGeometry says. Inputs are x, weights, and optionally bias and residual. A `groups` of 0
// means one group for each input channel. ConvFromPlanes is a Conv whose x is channels-first.
class Convolution final : public Operator {
 public:
  explicit Convolution(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  double multiply_adds(const Call& call) const override;

  const ConvGeometry& geometry() const { return geometry_; }
  const UnaryFunction& activation() const { return activation_; }

 private:
  bool transposed_, from_planes_;
  DType out_type_;  // only ConvFromPlanes keeps one, to round as it reads
  WindowAttributes window_;
  int64_t groups_;
  Shape output_padding_, output_extents_;
  UnaryFunction activation_;
  ConvGeometry geometry_;
};

}  // namespace skiff
