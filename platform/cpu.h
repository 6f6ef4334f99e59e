// What the CPU can do, as cpuinfo reports it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "platform/isa.h"

namespace skiff {

const char* isa_name(Isa isa);
Isa parse_isa(std::string_view name);

// The instruction sets that this CPU runs, narrowest first.
std::vector<Isa> supported_isas();

// The widest of them, or the cap. The first call fixes it for the process.
Isa active_isa();

// Caps Skiff's kernels and XNNPACK's. Fails once active_isa() has answered otherwise.
void cap_isa(Isa isa);

// Whether vector additions have units of their own, beside those that multiply and add.
bool has_separate_adders();

size_t l2_cache_bytes();
std::string cpu_name();

}  // namespace skiff
