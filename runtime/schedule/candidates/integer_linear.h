#pragma once

#include "runtime/ops/integer.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// The inputs of IntegerLinear that a fast kernel reads only while it is made.
inline constexpr InputSet kPackedIntegerInputs =
    input_set(IntegerLinear::kWeights, IntegerLinear::kBias, IntegerLinear::kUnits,
              IntegerLinear::kWeightZeros);

// What those inputs say about each output channel.
struct ChannelTables {
  explicit ChannelTables(const KernelRequest& request);
  // Whether they are all constant.
  static bool exist(const KernelRequest& request);

  IntegerWeights with(const TensorView& weights) const;
  Key key() const;

  std::vector<int32_t> zeros;
  std::vector<ChannelRule> rules;
  // Of the input. Its zero point is negative where only the run knows it.
  ByteCoding x_coding;
};

}  // namespace skiff
