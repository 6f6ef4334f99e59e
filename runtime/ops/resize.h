#pragma once

#include <array>

#include "kernels/resize_axis.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Inputs: x, then scales or sizes, the axes that they speak of, and the region of interest (all
// begins, then all ends). An empty operand counts as absent. The attributes are ONNX's, and
// "float32_positions" rounds the source positions as TFLite does.
class Resize final : public Operator {
 public:
  explicit Resize(const Node& node);

  void infer(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  const ResizeMethod& method() const { return method_; }
  // After infer(): one for each axis of the input.
  std::span<const ResizeAxis> axes() const { return {axes_.data(), rank_}; }

 private:
  enum class Aspect { stretch, not_larger, not_smaller };

  void apply_scales(const TensorView& scales, const Shape& named);
  void apply_sizes(const Shape& sizes, const Shape& named);
  void apply_region(const TensorView& roi, const Shape& named);

  ResizeMethod method_;
  Aspect aspect_;
  std::array<ResizeAxis, kMaxRank> axes_;
  size_t rank_ = 0;
};

}  // namespace skiff
