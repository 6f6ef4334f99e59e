#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/graph/graph.h"

namespace skiff {

// A real value as `input` holds it: quantized if the input is, and as an integer rounded and
// saturated.
inline double stored_value(double value, const Tensor& input) {
  if (is_float(input.type)) return value;
  if (const Quantization& quantization = input.quantization) {
    require_supported(quantization.scales.size() == 1, "the input is quantized per channel");
    value = std::nearbyint(value / quantization.scales[0]) + quantization.zero_points[0];
  }
  const double span = std::exp2(8.0 * static_cast<double>(element_size(input.type)));
  const double lowest = is_unsigned(input.type) ? 0 : -span / 2;
  return std::clamp(std::nearbyint(value), lowest, lowest + span - 1);
}

}  // namespace skiff
