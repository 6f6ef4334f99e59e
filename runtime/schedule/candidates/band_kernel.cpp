#include "runtime/schedule/candidates/band_kernel.h"

namespace skiff {
namespace {

bool residual_fits(const Call& call) {
  return !call.has_input(kResidualInput) || call.in(kResidualInput).shape == call.out().shape;
}

}  // namespace

ConvBandKernel::ConvBandKernel(const KernelRequest& request)
    : geometry_(request.op_as<Convolution>().geometry()),
      activation_(Activation::of(request.op_as<Convolution>().activation())),
      op_(request.op),
      groups_(geometry_.groups),
      two_dimensional_(request.call.out().rank() == 4),
      has_residual_(request.call.has_input(kResidualInput)) {
  bias_ = packed_bias(request);
}

bool ConvBandKernel::applies(const KernelRequest& request) {
  return is_fast_float(request, request.op_as<Convolution>().activation()) &&
         request.is_constant(1) && request.is_constant_or_absent(kBiasInput) &&
         residual_fits(request.call);
}

// A node may ask for as many groups as its input has channels.
bool ConvBandKernel::takes(const Call& call) const {
  return geometry_.groups == groups_ && residual_fits(call);
}

void ConvBandKernel::reshape(const Call& call) {
  same_rows_ = {geometry_.height.output, geometry_.height.output};
  work_ = op_.multiply_adds(call);
}

const WindowAxis* ConvBandKernel::rows_of(size_t input) const {
  if (input == 0) return &geometry_.height;
  return input == kResidualInput && has_residual_ ? &same_rows_ : nullptr;
}

Band ConvBandKernel::band_of(const RowCall& call) const {
  return {call.inputs[0],
          call.first,
          call.last,
          call.output.at<float>(call.first),
          weights_,
          bias_,
          has_residual_ ? call.inputs[kResidualInput].at<float>(call.first) : nullptr,
          activation_,
          call.scratch};
}

Band ConvBandKernel::whole_image(const Call& call, int64_t image) const {
  const Rows inputs[] = {
      image_rows(call, 0, image), {}, {}, image_rows(call, kResidualInput, image)};
  return band_of({inputs, rows_of_image(call.out(), image), 0,
                  geometry_.depth.output * geometry_.height.output, call.scratch});
}

}  // namespace skiff
