// Which nodes of a statically quantized graph read and write integers.
#pragma once

#include <vector>

#include "converter/quantize/layers.h"

namespace skiff {

struct Regions {
  std::vector<bool> in_integers;  // by node
  // By tensor: the one whose range it takes, which is itself unless a node only selects its
  // elements from another; kAbsent where it has no integer form.
  std::vector<TensorId> range_source;
  std::vector<bool> feeds_a_layer;  // by tensor
};

// Starts from the `chosen` layers, and takes in the sums, pools and moves between them. Whatever
// comes before the first or after the last stays in float. Functions of one tensor stay in float
// too: with both ends quantized, they become one look-up table however they are spelled.
Regions find_regions(const FloatGraph& model, const std::vector<bool>& chosen,
                     const std::vector<bool>& kept_in_float);

}  // namespace skiff
