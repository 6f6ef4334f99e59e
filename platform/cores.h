// How many threads are worth having. One on a slow core adds little to long steps and holds up
// short ones, and one beyond a container's quota gets the whole process paused.
#pragma once

#include <span>
#include <string>

namespace skiff {

// The fast cores that the calling thread may use, within the process's CPU quota. At least one.
int fast_core_count();

#ifdef __linux__
// The same, given the numbers of the allowed CPUs and the folder that has /sys and /proc.
int fast_core_count(std::span<const int> cpus, const std::string& root);
#endif

}  // namespace skiff
