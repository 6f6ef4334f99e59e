#pragma once

#include "kernels/convolution.h"
#include "runtime/ops/convolution.h"
#include "runtime/schedule/candidates/gemm_support.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {

// What our float convolutions share. Constant weights are packed once. Weights that a run computes
// are packed in each run, at the start of the scratch.
class ConvBandKernel : public RowKernel {
 public:
  static constexpr InputSet kPacked = input_set(1, kBiasInput);

  bool takes(const Call& call) const override;
  void reshape(const Call& call) override;
  const WindowAxis* rows_of(size_t input) const override;
  RowRange rows_read(size_t input, RowRange band) const override;
  bool streams() const override {
    return two_dimensional_ && !computes_weights_ && !computes_bias_;
  }
  size_t scratch_bytes(const Call& call) const final;
  void run(const Call& call) final;

 protected:
  explicit ConvBandKernel(const KernelRequest& request);

  static bool applies(const KernelRequest& request);
  // For a kernel that has no form for 16 bits.
  static bool applies_in_float32(const KernelRequest& request);
  static bool has_constant_weights(const KernelRequest& request);

  // A kernel that takes computed weights defines these, for the extents of the last reshape().
  virtual size_t packed_bytes() const { return 0; }
  virtual size_t packing_scratch_bytes(const ThreadPool& /*pool*/) const { return 0; }
  virtual void pack(const float* /*weights*/, void* /*packed*/, float* /*scratch*/,
                    const ThreadPool& /*pool*/) const {}
  // For the constructor of such a kernel.
  void pack_if_constant(const KernelRequest& request, Key method);
  // The run, once the weights are packed.
  virtual void convolve(const Call& call) { RowKernel::run(call); }

  AnyBand band_of(const RowCall& call) const;
  // The band of all rows of one image.
  AnyBand whole_image(const Call& call, int64_t image) const;

  const ConvGeometry& geometry_;
  bool transposed_;
  Activation activation_;
  const void* weights_ = nullptr;
  const void* bias_ = nullptr;

 private:
  const Operator& op_;
  int64_t groups_;
  WindowAxis same_rows_;
  bool two_dimensional_, has_residual_, computes_weights_, computes_bias_;
};

// The row in a table of candidates for such a kernel, if it may write over its residual.
template <class T>
constexpr Candidate band_candidate(std::string_view op, std::string_view name) {
  return {.op = op,
          .name = name,
          .fit = T::fit,
          .create = make_kernel<T>,
          .packs = ConvBandKernel::kPacked,
          .in_place = input_set(kResidualInput)};
}

}  // namespace skiff
