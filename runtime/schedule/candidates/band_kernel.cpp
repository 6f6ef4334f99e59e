#include "runtime/schedule/candidates/band_kernel.h"

#include <algorithm>

namespace skiff {
namespace {

bool residual_fits(const Call& call) {
  return !call.has_input(kResidualInput) || call.in(kResidualInput).shape == call.out().shape;
}

}  // namespace

ConvBandKernel::ConvBandKernel(const KernelRequest& request)
    : geometry_(request.op_as<Convolution>().geometry()),
      transposed_(request.node.op == "ConvTranspose"),
      activation_(Activation::of(request.op_as<Convolution>().activation())),
      op_(request.op),
      groups_(geometry_.groups),
      two_dimensional_(request.call.out().rank() == 4),
      has_residual_(request.call.has_input(kResidualInput)),
      computes_weights_(!request.is_constant(1)),
      computes_bias_(!request.is_constant_or_absent(kBiasInput)) {
  if (!computes_bias_) bias_ = packed_bias(request);
}

bool ConvBandKernel::applies(const KernelRequest& request) {
  return is_fast_float(request, request.op_as<Convolution>().activation()) &&
         residual_fits(request.call);
}

bool ConvBandKernel::applies_in_float32(const KernelRequest& request) {
  return request.call.out().type == DType::f32 && applies(request);
}

bool ConvBandKernel::has_constant_weights(const KernelRequest& request) {
  return request.is_constant(1) && request.is_constant_or_absent(kBiasInput);
}

void ConvBandKernel::pack_if_constant(const KernelRequest& request, Key method) {
  if (computes_weights_) return;
  const auto make = [&] {
    const ThreadPool& pool = *request.call.pool;
    const Buffer scratch(packing_scratch_bytes(pool));
    Buffer packed(packed_bytes());
    pack(LoadedConstant(request.input(1)).as<float>(), packed.data(), scratch.as<float>(), pool);
    return packed;
  };
  weights_ = request.pack(method, {request.node.input(1)}, make).data;
}

size_t ConvBandKernel::scratch_bytes(const Call& call) const {
  const size_t own = RowKernel::scratch_bytes(call);
  if (!computes_weights_) return own;
  return checked_size(static_cast<int64_t>(align_up(packed_bytes())) +
                      static_cast<int64_t>(std::max(own, packing_scratch_bytes(*call.pool))));
}

void ConvBandKernel::run(const Call& call) {
  if (computes_bias_) bias_ = call.in(kBiasInput).data;
  if (!computes_weights_) return convolve(call);
  void* const packed = call.scratch;
  Call rest = call;
  rest.scratch += align_up(packed_bytes());
  pack(call.in(1).as<float>(), packed, reinterpret_cast<float*>(rest.scratch), *call.pool);
  weights_ = packed;
  convolve(rest);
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

RowRange ConvBandKernel::rows_read(size_t input, RowRange band) const {
  if (!transposed_ || input != 0) return RowKernel::rows_read(input, band);
  const WindowAxis& h = geometry_.height;
  const auto clip = [&](int64_t row) { return std::clamp<int64_t>(row, 0, h.input); };
  return {clip((band.first + h.pad_begin) / h.stride - (h.span() - 1) / h.stride),
          clip((band.last - 1 + h.pad_begin) / h.stride + 1)};
}

AnyBand ConvBandKernel::band_of(const RowCall& call) const {
  return {call.inputs[0],
          call.first,
          call.last,
          call.output.at<void>(call.first),
          weights_,
          bias_,
          has_residual_ ? call.inputs[kResidualInput].at<void>(call.first) : nullptr,
          activation_,
          call.scratch};
}

AnyBand ConvBandKernel::whole_image(const Call& call, int64_t image) const {
  const Rows inputs[] = {
      image_rows(call, 0, image), {}, {}, image_rows(call, kResidualInput, image)};
  return band_of({inputs, rows_of_image(call.out(), image), 0,
                  geometry_.depth.output * geometry_.height.output, call.scratch});
}

}  // namespace skiff
