// What the CPU can do, as cpuinfo reports it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "platform/isa.h"

namespace skiff {

// The name of the widest set that `--isa` knows within `isa`.
const char* isa_name(Isa isa);
Isa parse_isa(std::string_view name);

// The sets that `--isa` knows and this CPU runs, narrowest first.
std::vector<Isa> supported_isas();

// All features of this CPU, or those that the cap leaves. The first call fixes it for the process.
Isa active_isa();

// Caps Skiff's kernels and XNNPACK's. Fails once active_isa() has answered otherwise.
void cap_isa(Isa isa);

// That of the calling thread, a moment ago. Call active_isa() first.
Core current_core();

size_t l2_cache_bytes();
std::string cpu_name();

}  // namespace skiff
