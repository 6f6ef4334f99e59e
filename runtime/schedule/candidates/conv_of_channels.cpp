#include "runtime/ops/channels.h"
#include "runtime/ops/elementwise.h"
#include "runtime/schedule/candidates/gemm_support.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

class GemmOfChannels final : public RowKernel {
 public:
  explicit GemmOfChannels(const KernelRequest& request)
      : gemm_(gemm_for(request)),
        first_channel_(request.op_as<ConvOfChannels>().first_channel()),
        has_residual_(request.call.has_input(kResidualInput)) {
    const Call& call = request.call;
    const int64_t outputs = call.out().shape.back();
    product_ = {.n = static_cast<size_t>(outputs),
                .k = static_cast<size_t>(call.in(1).shape.back()),
                .bias = packed_bias(request),
                .c_row = static_cast<ptrdiff_t>(outputs),
                .activation = Activation::of(request.op_as<ConvOfChannels>().activation())};
    product_.b = packed_conv_weights(request, gemm_, 1);
  }

  static Fit fit(const KernelRequest& request) {
    const bool fits = request.is_constant(1) && request.call.in(1).elements() != 0 &&
                      request.is_constant_or_absent(kBiasInput);
    return fits ? Fit::good : Fit::no;
  }

  void reshape(const Call& call) override {
    const Shape& shape = call.out().shape;
    rows_ = {shape[1], shape[1]};
    width_ = shape[2];
    product_.a_row = static_cast<ptrdiff_t>(call.in().shape.back());
    const int64_t columns = has_residual_ ? call.in(kResidualInput).shape.back() : shape.back();
    product_.residual_columns = columns != shape.back() ? static_cast<size_t>(columns) : 0;
  }

  const WindowAxis* rows_of(size_t input) const override {
    return input == 0 || (input == kResidualInput && has_residual_) ? &rows_ : nullptr;
  }

  void run_rows(const RowCall& call) const override {
    gemm_.multiply(
        product((call.last - call.first) * width_, call.inputs[0].at<void>(call.first),
                has_residual_ ? call.inputs[kResidualInput].at<void>(call.first) : nullptr,
                call.output.at<void>(call.first)));
  }

  void run(const Call& call) override {
    multiply_in_parallel(gemm_,
                         product(call.out().shape.product(0, 3), call.in().data,
                                 data_or_null(call, kResidualInput), call.out().data),
                         *call.pool);
  }

 private:
  Gemm product(int64_t pixels, const void* x, const void* residual, void* y) const {
    Gemm result = product_;
    result.m = static_cast<size_t>(pixels);
    result.a = gemm_.element.at(x, first_channel_);
    result.residual = residual;
    result.c = y;
    return result;
  }

  GemmDriver gemm_;
  int64_t first_channel_, width_ = 0;
  bool has_residual_;
  WindowAxis rows_;
  Gemm product_;
};

constexpr Candidate kCandidates[] = {
    {.op = "ConvOfChannels",
     .name = "conv_of_channels",
     .fit = GemmOfChannels::fit,
     .create = make_kernel<GemmOfChannels>,
     .packs = input_set(1, kBiasInput),
     .in_place = input_set(kResidualInput)},
};

}  // namespace

std::span<const Candidate> conv_of_channels_candidates() { return kCandidates; }

}  // namespace skiff
