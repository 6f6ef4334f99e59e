// Which layers get more bits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace skiff {

struct Upgrade {
  uint64_t bytes;
  double gain;
};

// Those with the most gain in all within the budget. Going by the gain for each byte would not do,
// since one embedding can take most of it.
std::vector<bool> choose_upgrades(std::span<const Upgrade> upgrades, uint64_t budget);

}  // namespace skiff
