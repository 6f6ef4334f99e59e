// Makes the calling thread as slow as a little core, on Linux: a timer interrupts it often, and the
// handler spins.
#pragma once

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "platform/clock.h"
#include "platform/error.h"

namespace skiff::testing {

class SlowThread {
 public:
  // `share` is the part of its time that the thread keeps.
  explicit SlowThread(double share) {
    const double full_speed = speed();
    spin_seconds = 0;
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
    // The signals themselves take a good part of the time, above all in a virtual machine.
    for (int round = 0; round < 3; ++round)
      spin_seconds =
          std::min(spin_seconds + (speed() / full_speed - share) * kPeriod, (1 - share) * kPeriod);
  }
  SlowThread(const SlowThread&) = delete;
  SlowThread& operator=(const SlowThread&) = delete;
  ~SlowThread() { timer_delete(timer_); }

 private:
  static double speed() {
    double turns = 0;
    for (const double end = monotonic_seconds() + 0.01; monotonic_seconds() < end;) ++turns;
    return turns;
  }

  static constexpr long kPeriodNanoseconds = 200'000;
  static constexpr double kPeriod = kPeriodNanoseconds * 1e-9;
  static inline volatile double spin_seconds = 0;
  timer_t timer_{};
};

}  // namespace skiff::testing
