#include "kernels/peak.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "platform/clock.h"
#include "platform/cpu.h"

namespace skiff {

double measure_core_peak() {
  const PeakKernels& kernels = vector_kernels<PeakKernels>(active_isa());
  double peak = 0;
  for (int attempt = 0; attempt < 20; ++attempt) {
    float sink = 0;
    const double start = monotonic_seconds();
    const double multiply_adds = kernels.multiply_add(200'000, &sink);
    peak = std::max(peak, multiply_adds / (monotonic_seconds() - start));
  }
  return peak;
}

}  // namespace skiff
