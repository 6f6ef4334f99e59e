#pragma once

#include "runtime/schedule/candidate.h"

namespace skiff {

// Begins the name of a step's kernel where no candidate has taken it.
inline constexpr std::string_view kReferencePrefix = "reference/";

// Policy flags that only the scheduler sets.
inline constexpr uint32_t kPreferOwnKernels = uint32_t{1} << 30;
// Where no fast kernel keeps to the workspace limit, the one with the least scratch is taken.
inline constexpr uint32_t kWorkspaceIsAdvice = uint32_t{1} << 31;

// Both are null where the node runs on its reference kernel.
struct Choice {
  const Candidate* candidate = nullptr;
  std::unique_ptr<Kernel> kernel;  // reshaped
};

// Applies the execution policy.
Choice choose_kernel(const KernelRequest& request);

}  // namespace skiff
