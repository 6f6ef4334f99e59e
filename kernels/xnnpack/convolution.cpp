#include "kernels/xnnpack/convolution.h"

#include <xnnpack.h>

#include <algorithm>

namespace skiff::xnnpack {
namespace {

uint32_t cropped(int64_t pad) { return static_cast<uint32_t>(std::max<int64_t>(pad, 0)); }

}  // namespace

Convolution::Convolution(const ConvGeometry& geometry, bool transposed, const FloatWeights& weights,
                         ShareWeights share, const ThreadPool& pool)
    : transposed_(transposed),
      op_(share, [&](xnn_weights_cache_t cache, xnn_operator_t* op) -> int {
        const ConvGeometry& g = geometry;
        const auto create =
            transposed ? xnn_create_deconvolution2d_nhwc_f32 : xnn_create_convolution2d_nhwc_f32;
        return create(g.height.pad_begin, cropped(g.width.pad_end), cropped(g.height.pad_end),
                      g.width.pad_begin, g.height.kernel, g.width.kernel, g.height.stride,
                      g.width.stride, g.height.dilation, g.width.dilation, g.groups,
                      g.group_inputs(), g.group_outputs(), g.input_channels, g.output_channels,
                      weights.weights, weights.bias, weights.low, weights.high, 0, nullptr, cache,
                      op);
      }) {
  const ConvGeometry& g = geometry;
  size_t alignment = 0;
  check(transposed
            ? xnn_reshape_deconvolution2d_nhwc_f32(
                  op_.get(), g.batch, g.height.input, g.width.input, cropped(-g.height.pad_end),
                  cropped(-g.width.pad_end), nullptr, nullptr, pool.handle())
            : xnn_reshape_convolution2d_nhwc_f32(op_.get(), g.batch, g.height.input, g.width.input,
                                                 &scratch_bytes_, &alignment, nullptr, nullptr,
                                                 pool.handle()));
}

void Convolution::run(const float* x, float* y, void* scratch, const ThreadPool& pool) const {
  check(transposed_ ? xnn_setup_deconvolution2d_nhwc_f32(op_.get(), x, y)
                    : xnn_setup_convolution2d_nhwc_f32(op_.get(), scratch, x, y));
  op_.run(pool);
}

}  // namespace skiff::xnnpack
