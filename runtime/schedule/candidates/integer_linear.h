#pragma once

#include "runtime/ops/integer.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// The inputs of IntegerLinear that a fast kernel reads only while it is made.
inline constexpr InputSet kPackedIntegerInputs =
    input_set(IntegerLinear::kWeights, IntegerLinear::kBias, IntegerLinear::kUnits,
              IntegerLinear::kWeightZeros);

// What those inputs say about each output channel. The rules take long to work out, so only packing
// does it.
struct ChannelTables {
  explicit ChannelTables(const KernelRequest& request);
  // Whether they are all constant, and there are weights.
  static bool exist(const KernelRequest& request);

  static std::vector<ChannelRule> rules(const KernelRequest& request);

  // As KernelRequest::pack, for what is made of these tables and the weights.
  Blob pack(const KernelRequest& request, Key method,
            FunctionRef<Blob(const IntegerWeights&)> make) const;

  std::vector<int32_t> zeros;
  // Of the input. Its zero point is negative where only the run knows it.
  ByteCoding x_coding;
};

}  // namespace skiff
