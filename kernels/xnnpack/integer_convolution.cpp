#include "kernels/xnnpack/integer_convolution.h"

#include <xnnpack.h>

#include <algorithm>

namespace skiff::xnnpack {

IntegerConvolution::IntegerConvolution(const ConvGeometry& geometry,
                                       const IntegerParameters& parameters, ShareWeights share)
    : op_(share, [&](xnn_weights_cache_t cache, xnn_operator_t* op) -> int {
        const ConvGeometry& g = geometry;
        const IntegerParameters& p = parameters;
        return xnn_create_convolution2d_nhwc_qs8_qc8w(
            g.height.pad_begin, std::max<int64_t>(g.width.pad_end, 0),
            std::max<int64_t>(g.height.pad_end, 0), g.width.pad_begin, g.height.kernel,
            g.width.kernel, g.height.stride, g.width.stride, g.height.dilation, g.width.dilation,
            g.groups, g.group_inputs(), g.group_outputs(), g.input_channels, g.output_channels,
            p.x_zero, 1, p.factors, p.weights, p.biases, p.y_zero, 1, p.low, p.high, 0, nullptr,
            cache, op);
      }) {}

void IntegerConvolution::reshape(const ConvGeometry& geometry, const ThreadPool& pool) {
  size_t alignment = 0;
  check(xnn_reshape_convolution2d_nhwc_qs8_qc8w(op_.get(), geometry.batch, geometry.height.input,
                                                geometry.width.input, &scratch_bytes_, &alignment,
                                                nullptr, nullptr, pool.handle()));
}

void IntegerConvolution::run(const int8_t* x, int8_t* y, void* scratch,
                             const ThreadPool& pool) const {
  check(xnn_setup_convolution2d_nhwc_qs8_qc8w(op_.get(), scratch, x, y));
  op_.run(pool);
}

}  // namespace skiff::xnnpack
