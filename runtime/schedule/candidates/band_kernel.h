#pragma once

#include "kernels/convolution.h"
#include "runtime/ops/convolution.h"
#include "runtime/schedule/candidates/gemm_support.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {

// What our float convolutions share. Their weights are constant and packed, and so is their bias.
class ConvBandKernel : public RowKernel {
 public:
  static constexpr InputSet kPacked = input_set(1, kBiasInput);

  bool takes(const Call& call) const override;
  void reshape(const Call& call) override;
  const WindowAxis* rows_of(size_t input) const override;
  bool streams() const override { return two_dimensional_; }

 protected:
  explicit ConvBandKernel(const KernelRequest& request);

  static bool applies(const KernelRequest& request);
  Band band_of(const RowCall& call) const;
  // The band of all rows of one image.
  Band whole_image(const Call& call, int64_t image) const;

  const ConvGeometry& geometry_;
  Activation activation_;
  const float* weights_ = nullptr;
  const float* bias_ = nullptr;

 private:
  const Operator& op_;
  int64_t groups_;
  WindowAxis same_rows_;
  bool two_dimensional_, has_residual_;
};

}  // namespace skiff
