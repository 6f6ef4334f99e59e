// A hard-swish gives 0 for everything below -3, so the range of its input need reach no further.
// This finds such bounds for any function of one tensor, however it is spelled, by computing it.
#pragma once

#include "converter/quantize/layers.h"

namespace skiff {

// It always holds zero, so that padding is exact.
struct Range {
  double low = 0, high = 0;
};

class Saturation {
 public:
  explicit Saturation(const FloatGraph& model);

  // The part of `range` outside of which no reader of the tensor sees a difference.
  Range useful_part(TensorId id, Range range) const;

 private:
  const FloatGraph& model_;
  // By the tensor that they are functions of: the nodes, and the values that other nodes read.
  std::map<TensorId, std::vector<const Node*>> nodes_;
  std::map<TensorId, std::vector<TensorId>> results_;
};

}  // namespace skiff
