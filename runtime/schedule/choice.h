#pragma once

#include "runtime/schedule/candidate.h"

namespace skiff {

// Both are null where the node runs on its reference kernel.
struct Choice {
  const Candidate* candidate = nullptr;
  std::unique_ptr<Kernel> kernel;  // reshaped
};

// Applies the execution policy.
Choice choose_kernel(const KernelRequest& request);

}  // namespace skiff
