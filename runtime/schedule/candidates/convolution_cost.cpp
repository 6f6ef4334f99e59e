#include "runtime/schedule/candidates/convolution_cost.h"

#include <algorithm>
#include <cmath>

#include "runtime/ops/convolution.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {

double conv_gemm_cycles(const KernelRequest& request) {
  constexpr double kPerRun = 2.5, kPerRow = 4;
  const ConvGeometry& g = request.op_as<Convolution>().geometry();
  const auto lanes = static_cast<double>(GemmDriver(request.isa).lanes);
  const auto vectors = [&](double floats) { return std::ceil(floats / lanes); };
  const double k = real(g.taps()) * real(g.group_inputs());
  const double sums = k * std::max(vectors(real(g.group_outputs())) / 2, kLeastCyclesPerTerm);
  const bool joins_taps = g.groups == 1 && g.width.dilation == 1;
  const double run = real(g.group_inputs()) * real(joins_taps ? g.width.kernel : 1);
  double gathering = g.is_pointwise() ? 0 : k / run * (kPerRun + vectors(run));
  if (request.node.op == "ConvFromPlanes") gathering = 2 * k / lanes;
  return real(g.output_pixels()) * real(g.groups) * (sums + gathering + kPerRow);
}

double depthwise_cycles(const KernelRequest& request) {
  constexpr double kPerVector = 0.7, kPerPartialVector = 2.5;
  const ConvGeometry& g = request.op_as<Convolution>().geometry();
  const double vectors =
      real(g.input_channels) / static_cast<double>(GemmDriver(request.isa).lanes);
  return real(g.output_pixels()) * real(g.taps()) *
         (vectors < 1 ? kPerPartialVector : kPerVector * std::ceil(vectors));
}

}  // namespace skiff
