// Makes the calling thread as slow as a little core, on Linux: a timer interrupts it often, and the
// handler spins.
#pragma once

#include <signal.h>
#include <unistd.h>

#include <ctime>

#include "platform/clock.h"
#include "platform/error.h"

namespace skiff::testing {

class SlowThread {
 public:
  // `share` is the part of its time that the thread keeps, less what the signals cost.
  explicit SlowThread(double share) {
    spin_seconds = (1 - share) * kPeriodNanoseconds * 1e-9;
    signal(SIGUSR1, [](int) {
      for (const double end = monotonic_seconds() + spin_seconds; monotonic_seconds() < end;) {
      }
    });
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGUSR1;
    event._sigev_un._tid = gettid();
    const itimerspec period{{0, kPeriodNanoseconds}, {0, kPeriodNanoseconds}};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0 ||
        timer_settime(timer_, 0, &period, nullptr) != 0)
      fail(Status::io_error, "cannot start a timer");
  }
  SlowThread(const SlowThread&) = delete;
  SlowThread& operator=(const SlowThread&) = delete;
  ~SlowThread() { timer_delete(timer_); }

 private:
  static constexpr long kPeriodNanoseconds = 200'000;
  static inline double spin_seconds = 0;
  timer_t timer_{};
};

}  // namespace skiff::testing
