// What a reader needs to know of the machine on which a report was made. Nothing here tells whose
// it is.
#pragma once

#include <string>
#include <vector>

namespace skiff {

// The CPU's own name, or on ARM, where it has none, the board's or the chip's.
std::string processor_description();

// One for each cluster, such as "4 x Cortex-A55 (MIDR 0x412fd050) at 1800 MHz".
std::vector<std::string> cluster_descriptions();

}  // namespace skiff
