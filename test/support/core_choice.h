// Moves the calling thread between the cores that it may use, on Linux, and then frees it again.
#pragma once

#include <sched.h>

#include <vector>

#include "platform/error.h"

namespace skiff::testing {

class CoreChoice {
 public:
  CoreChoice() {
    if (sched_getaffinity(0, sizeof allowed_, &allowed_) != 0)
      fail(Status::io_error, "cannot list the cores");
    for (size_t core = 0; core < CPU_SETSIZE; ++core)
      if (CPU_ISSET(core, &allowed_)) cores_.push_back(core);
  }
  CoreChoice(const CoreChoice&) = delete;
  CoreChoice& operator=(const CoreChoice&) = delete;
  ~CoreChoice() { sched_setaffinity(0, sizeof allowed_, &allowed_); }

  int count() const { return static_cast<int>(cores_.size()); }

  // `turn` counts around the cores.
  void move_to(size_t turn) const {
    cpu_set_t one{};
    CPU_SET(cores_[turn % cores_.size()], &one);
    if (sched_setaffinity(0, sizeof one, &one) != 0) fail(Status::io_error, "cannot change cores");
  }

 private:
  cpu_set_t allowed_{};
  std::vector<size_t> cores_;
};

}  // namespace skiff::testing
