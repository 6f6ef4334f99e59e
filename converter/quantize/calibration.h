// The ranges of activations, found by running the float model.
#pragma once

#include <map>

#include "converter/quantize/regions.h"
#include "converter/quantize/samples.h"

namespace skiff {

enum class RangeRule {
  least_error,  // cuts off rare extremes where the finer step gains more than that loses
  extremes,
};

// int8 parameters for each tensor that is its own range source. Those are the first outputs of
// `session`, in the order of their ids.
std::map<TensorId, Quantization> calibrate(Session& session, const FloatGraph& model,
                                           const Regions& regions,
                                           const std::vector<Sample>& samples, RangeRule rule,
                                           const Progress& progress);

std::vector<TensorId> range_sources(const Regions& regions);

}  // namespace skiff
