// An output's elements as the real numbers that they stand for.
#pragma once

#include "kernels/tensor_view.h"
#include "runtime/graph/graph.h"

namespace skiff {

// The elements and the quantization must outlive it.
class RealValues {
 public:
  RealValues(const TensorView& view, const Quantization& quantization)
      : view_(view),
        quantization_(quantization),
        stride_(quantization.scales.size() > 1 ? view.shape.strides()[quantization.axis] : 1) {}

  double operator[](int64_t index) const {
    const double stored = view_.real(index);
    if (!quantization_) return stored;
    const auto channel = static_cast<size_t>(index / stride_ % std::ssize(quantization_.scales));
    return (stored - quantization_.zero_points[channel]) * quantization_.scales[channel];
  }

 private:
  TensorView view_;
  const Quantization& quantization_;
  int64_t stride_;
};

}  // namespace skiff
