#pragma once

namespace skiff {

// Seconds on a clock that never goes back.
double monotonic_seconds();

}  // namespace skiff
