#include "runtime/ops/run_control.h"

#include <random>

#include "kernels/reference/random.h"

namespace skiff {

uint64_t RunControl::next_key(std::optional<uint64_t> own_seed) const {
  // Most models draw nothing, so the system is asked only now.
  if (!own_seed && !seed) {
    std::random_device device;
    seed = uint64_t{device()} << 32 | device();
  }
  // Mixed twice, so that neither near seeds nor near draws give sequences that overlap.
  const uint64_t first = SplitMix64(own_seed ? *own_seed : *seed).next();
  return SplitMix64(first + draws_++).next();
}

}  // namespace skiff
