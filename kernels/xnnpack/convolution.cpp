#include "kernels/xnnpack/convolution.h"

#include <xnnpack.h>

#include <algorithm>

#include "platform/interruption.h"

namespace skiff::xnnpack {
namespace {

uint32_t cropped(int64_t pad) { return static_cast<uint32_t>(std::max<int64_t>(pad, 0)); }

int create(const ConvGeometry& g, bool transposed, const FloatWeights& weights,
           xnn_weights_cache_t cache, xnn_operator_t* op) {
  const auto function =
      transposed ? xnn_create_deconvolution2d_nhwc_f32 : xnn_create_convolution2d_nhwc_f32;
  return function(g.height.pad_begin, cropped(g.width.pad_end), cropped(g.height.pad_end),
                  g.width.pad_begin, g.height.kernel, g.width.kernel, g.height.stride,
                  g.width.stride, g.height.dilation, g.width.dilation, g.groups, g.group_inputs(),
                  g.group_outputs(), g.input_channels, g.output_channels, weights.weights,
                  weights.bias, weights.low, weights.high, 0, nullptr, cache, op);
}

}  // namespace

bool is_modest(const ConvGeometry& geometry) {
  // It adds up a window's numbers in 32 bits.
  constexpr int64_t kLongestReach = 1 << 20;
  for (const WindowAxis* axis : {&geometry.height, &geometry.width}) {
    if (std::max({axis->pad_begin, axis->pad_end, axis->stride, axis->dilation, axis->span()}) >
        kLongestReach)
      return false;
  }
  constexpr double kMostPointers = 0x1p25;
  constexpr double kWidestTile = 16;  // a transposed convolution pads each phase of a row to one
  const ConvGeometry& g = geometry;
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double row = real(g.width.output) + kWidestTile * real(g.width.stride);
  const double pointers = real(g.taps()) * real(g.height.output) * row;
  // It pads each group's outputs to whole tiles, and sizes one output's weights in 32 bits.
  const double work = real(g.taps()) * real(g.output_pixels()) * real(g.input_channels) *
                      std::max(real(g.group_outputs()), kWidestTile);
  const double output_bytes = (real(g.taps()) * real(g.group_inputs() + 16) + 2) * sizeof(float);
  const double packed_bytes = real(g.groups) * real(g.group_outputs() + 64) * output_bytes;
  return pointers <= kMostPointers && work <= kMostUnbrokenWork &&
         output_bytes <= real(INT32_MAX) && packed_bytes <= real(PTRDIFF_MAX);
}

Shape packing_facts(const ConvGeometry& geometry) {
  Shape facts{geometry.groups};
  for (const WindowAxis* axis : {&geometry.height, &geometry.width})
    facts.append({axis->stride, axis->dilation, axis->pad_begin, axis->pad_end});
  return facts;
}

bool can_reshape(const ConvGeometry& created, const ConvGeometry& geometry) {
  const auto same_pads = [](const WindowAxis& a, const WindowAxis& b) {
    return a.pad_begin == b.pad_begin && a.pad_end == b.pad_end;
  };
  return created.groups == geometry.groups && same_pads(created.height, geometry.height) &&
         same_pads(created.width, geometry.width) && geometry.is_planar() && is_modest(geometry);
}

Convolution::Convolution(const ConvGeometry& geometry, bool transposed, const FloatWeights& weights,
                         ShareWeights share)
    : transposed_(transposed), op_(share, [&](xnn_weights_cache_t cache, xnn_operator_t* op) {
        return create(geometry, transposed, weights, cache, op);
      }) {}

void Convolution::reshape(const ConvGeometry& geometry, const ThreadPool& pool) {
  const ConvGeometry& g = geometry;
  if (transposed_) {
    check(xnn_reshape_deconvolution2d_nhwc_f32(
        op_.get(), g.batch, g.height.input, g.width.input, cropped(-g.height.pad_end),
        cropped(-g.width.pad_end), nullptr, nullptr, pool.handle()));
    return;
  }
  size_t alignment = 0;
  check(xnn_reshape_convolution2d_nhwc_f32(op_.get(), g.batch, g.height.input, g.width.input,
                                           &scratch_bytes_, &alignment, nullptr, nullptr,
                                           pool.handle()));
}

void Convolution::run(const float* x, float* y, void* scratch, const ThreadPool& pool) const {
  check(transposed_ ? xnn_setup_deconvolution2d_nhwc_f32(op_.get(), x, y)
                    : xnn_setup_convolution2d_nhwc_f32(op_.get(), scratch, x, y));
  op_.run(pool);
}

}  // namespace skiff::xnnpack
