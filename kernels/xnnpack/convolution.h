// XNNPACK's float32 convolution and transposed convolution.
#pragma once

#include "kernels/tensor_view.h"
#include "kernels/window.h"
#include "kernels/xnnpack/operator.h"

namespace skiff::xnnpack {

// Weights are [outputs][taps][group_inputs], for transposed convolution too.
struct FloatWeights {
  const float* weights;
  const float* bias;  // or null
  float low, high;    // the clamp
};

// XNNPACK cannot be interrupted, and keeps a pointer for each tap of each pixel outside the arena
// and its limits. It gets only what is small enough in both respects.
bool is_modest(const ConvGeometry& geometry);

// What decides, beside the weights and the clamp, which microkernel packs. The extents do not.
Shape packing_facts(const ConvGeometry& geometry);

// Whether an operator that was created for one geometry can be reshaped to the other.
bool can_reshape(const ConvGeometry& created, const ConvGeometry& geometry);

class Convolution {
 public:
  // 2-D at most. A transposed convolution needs pad_end > -stride and output >= stride.
  Convolution(const ConvGeometry& geometry, bool transposed, const FloatWeights& weights,
              ShareWeights share);

  void reshape(const ConvGeometry& geometry, const ThreadPool& pool);
  size_t scratch_bytes() const { return scratch_bytes_; }
  void run(const float* x, float* y, void* scratch, const ThreadPool& pool) const;

 private:
  bool transposed_;
  OperatorHandle op_;
  size_t scratch_bytes_ = 0;
};

}  // namespace skiff::xnnpack
