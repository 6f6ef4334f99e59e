// The ranges of activations, found by running the float model.
#pragma once

#include <map>

#include "converter/quantize/regions.h"
#include "converter/quantize/samples.h"
#include "converter/quantize/saturation.h"

namespace skiff {

enum class RangeRule {
  least_error,  // cuts off rare extremes where the finer step gains more than that loses
  extremes,
};

struct Calibrated {
  Quantization parameters;  // for int8
  Range useful;             // the values that were seen and that matter
};

// Covers each tensor that is its own range source. Those are the first outputs of
// `session`, in the order of their ids.
std::map<TensorId, Calibrated> calibrate(Session& session, const FloatGraph& model,
                                         const Regions& regions, const std::vector<Sample>& samples,
                                         RangeRule rule, const Progress& progress);

std::vector<TensorId> range_sources(const Regions& regions);

}  // namespace skiff
