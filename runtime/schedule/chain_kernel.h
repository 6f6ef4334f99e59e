// What a profile can ask of the kernel of a Stream step.
#pragma once

#include "runtime/schedule/chain_member.h"

namespace skiff {

class ChainKernel : public Kernel {
 public:
  virtual size_t member_count() const = 0;
  virtual const ChainMember& member(size_t index) const = 0;

  // Until this is called with null, each run adds to seconds[slot * member_count() + member] the
  // time that a slot of the thread pool has spent in a member.
  void time_members(double* seconds) { member_seconds_ = seconds; }

 protected:
  double* member_seconds_ = nullptr;
};

// Null unless the step is a chain.
inline ChainKernel* chain_of(const Step& step) {
  return step.node->op == "Stream" ? static_cast<ChainKernel*>(step.fast.get()) : nullptr;
}

}  // namespace skiff
