#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "platform/clock.h"
#include "platform/limit.h"

namespace skiff {

// What a session gives its steps: the means to end a run early, and random numbers. check() is
// called between steps, and within long ones through platform/interruption.h.
class RunControl {
 public:
  void begin(int64_t deadline_ms) {
    deadline_ = deadline_ms == 0 ? 0 : monotonic_seconds() + static_cast<double>(deadline_ms) / 1e3;
    cancelled_.store(false, std::memory_order_relaxed);
  }
  void cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  void check_cancel() const {
    if (cancelled_.load(std::memory_order_relaxed))
      fail(Status::cancelled, "the run was cancelled");
  }
  void check() const {
    check_cancel();
    if (deadline_ != 0 && monotonic_seconds() > deadline_) {
      fail(Status::cancelled, "the run passed its deadline", SetBy{"deadline_ms"});
    }
  }

  // Seeds one draw of one step. The session's seed stands in for a missing `own_seed`.
  uint64_t next_key(std::optional<uint64_t> own_seed) const;

  // So that a run that starts over draws the same numbers again.
  uint64_t draws() const { return draws_; }
  void rewind(uint64_t draws) const { draws_ = draws; }

  // Forbids unplanned work while it lives.
  class InRun {
   public:
    InRun(RunControl& control, bool forbids) : control_(control) {
      control.forbids_unplanned_ = forbids;
    }
    InRun(const InRun&) = delete;
    InRun& operator=(const InRun&) = delete;
    ~InRun() { control_.forbids_unplanned_ = false; }

   private:
    RunControl& control_;
  };

  // Fails in a run of a session with the option prepared_only.
  void check_unplanned(const char* work) const {
    if (forbids_unplanned_) fail_at_limit("prepared_only", "the run would have to ", work);
  }

  int64_t loop_iterations = 0;
  mutable int64_t compiles = 0;          // those of loop bodies too
  mutable std::optional<uint64_t> seed;  // without one, the first draw takes it from the system

 private:
  std::atomic<bool> cancelled_{false};
  double deadline_ = 0;
  bool forbids_unplanned_ = false;
  mutable uint64_t draws_ = 0;
};

}  // namespace skiff
