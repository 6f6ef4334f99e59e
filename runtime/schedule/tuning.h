#pragma once

#include "runtime/schedule/candidate.h"

namespace skiff {

// Moves the candidate that is known to be fastest to the front. Where none is known, PROFILE times
// them on buffers of its own and stores the result with the model's weights; together with
// HEURISTIC it leaves the order as it is.
void put_fastest_first(std::vector<const Candidate*>& ranked, const KernelRequest& request);

}  // namespace skiff
