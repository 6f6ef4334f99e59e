// What a Custom node knows beyond its operands' types and extents. Passes forget quantization and
// declared shapes, and shape rules see no constants, but the app's callbacks need all three.
#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

class Registration;

struct CustomBinding {
  // By operand, and null where it has none. Many operands may be one tensor with many scales.
  std::vector<std::shared_ptr<const Quantization>> quantizations;
  // Inputs, the constants that hold the attributes, then outputs. Empty until the node is lowered.
  std::vector<Tensor> operands;
  std::shared_ptr<const Registration> op;  // null until the node is lowered
};

}  // namespace skiff
