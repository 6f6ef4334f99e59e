// Estimates by which the kernels of direct_convolution.h and tap_convolution.h tell whether they
// beat the usual ones.
#pragma once

#include "kernels/cycles.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// An estimate has to be below this share of another to count as lower.
inline constexpr double kClearGain = 0.9;

double conv_gemm_cycles(const KernelRequest& request);
double depthwise_cycles(const KernelRequest& request);

}  // namespace skiff
