#pragma once

#include <span>

#include "kernels/integer_linear.h"

namespace skiff {

// As ConvGeometry lays them out. Bytes xor `flip` and the zero points count in uint8.
struct IntegerWeights {
  const uint8_t* bytes = nullptr;
  int32_t flip = 0;
  std::span<const int32_t> zeros;      // for each output channel
  std::span<const ChannelRule> rules;  // likewise
};

namespace reference {

// All channels of the job's pixels. Neither its packed weights nor its scratch is used.
void integer_convolution(const IntegerJob& job, const IntegerWeights& weights);

}  // namespace reference
}  // namespace skiff
