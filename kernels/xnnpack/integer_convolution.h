// XNNPACK's int8 convolution, with a scale for each output channel.
#pragma once

#include "kernels/window.h"
#include "kernels/xnnpack/operator.h"

namespace skiff::xnnpack {

// y = clamp((sum + bias) * factor + y_zero), where each factor lies in [2^-32, 256).
struct IntegerParameters {
  const int8_t* weights;  // [outputs][taps][group_inputs], without a zero point
  const int32_t* biases;
  const float* factors;
  int8_t x_zero, y_zero, low, high;
};

class IntegerConvolution {
 public:
  // 2-D at most.
  IntegerConvolution(const ConvGeometry& geometry, const IntegerParameters& parameters,
                     ShareWeights share);

  void reshape(const ConvGeometry& geometry, const ThreadPool& pool);
  size_t scratch_bytes() const { return scratch_bytes_; }
  void run(const int8_t* x, int8_t* y, void* scratch, const ThreadPool& pool) const;

 private:
  OperatorHandle op_;
  size_t scratch_bytes_ = 0;
};

}  // namespace skiff::xnnpack
