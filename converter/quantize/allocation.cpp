#include "converter/quantize/allocation.h"

namespace skiff {

// The knapsack problem, in units that are rounded against us.
std::vector<bool> choose_upgrades(std::span<const Upgrade> upgrades, uint64_t budget) {
  constexpr uint64_t kMostUnits = 1 << 16;
  const uint64_t unit = budget / kMostUnits + 1;
  const auto units_of = [&](size_t index) { return (upgrades[index].bytes + unit - 1) / unit; };
  std::vector<double> best(static_cast<size_t>(budget / unit) + 1);  // by the units allowed
  std::vector takes(upgrades.size(), std::vector<bool>(best.size()));
  for (size_t index = 0; index < upgrades.size(); ++index) {
    const uint64_t units = units_of(index);
    for (size_t room = best.size(); room-- > 0 && room >= units;) {
      const double gain = best[room - static_cast<size_t>(units)] + upgrades[index].gain;
      if (!(gain > best[room])) continue;
      best[room] = gain;
      takes[index][room] = true;
    }
  }
  std::vector<bool> chosen(upgrades.size());
  for (size_t index = upgrades.size(), room = best.size() - 1; index-- > 0;) {
    chosen[index] = takes[index][room];
    if (chosen[index]) room -= static_cast<size_t>(units_of(index));
  }
  return chosen;
}

}  // namespace skiff
