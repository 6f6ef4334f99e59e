// Lets a long computation be ended from outside. Whoever starts it installs a check that throws,
// and loops whose time can outgrow their operands call that check now and then.
#pragma once

#include <cstddef>
#include <cstdint>

#include "platform/function_ref.h"

namespace skiff {

// While it lives, check_interruption() on this thread calls `check`. The thread pool passes it on
// to the workers of a long job.
class Interruptible {
 public:
  using Check = FunctionRef<void()>;

  explicit Interruptible(const Check* check);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

  static const Check* current();

 private:
  const Check* outer_;
};

void check_interruption();

// For plain loops: checks once in about a million units of work.
class WorkMeter {
 public:
  void add(int64_t work) {
    done_ += work + 1;
    if (done_ < kWorkPerCheck) return;
    done_ = 0;
    check_interruption();
  }

 private:
  static constexpr int64_t kWorkPerCheck = 1 << 20;
  int64_t done_ = 0;
};

// The multiply-adds that a fast kernel does in one piece: about a tenth of a second. Smaller
// slices would have large products read their weights too often.
inline constexpr double kWorkPerSlice = 0x1p32;

// A kernel that could not stop within this many leaves the node to one that can.
inline constexpr double kMostUnbrokenWork = 0x1p35;

void for_many_slices(size_t begin, size_t end, double work, FunctionRef<void(size_t, size_t)> task);

// Calls task(first, last) for slices of [begin, end), which takes `work` in all, and checks between
// them. Nearly always there is one.
template <class Task>
void for_slices(size_t begin, size_t end, double work, const Task& task) {
  if (work <= kWorkPerSlice) return task(begin, end);
  for_many_slices(begin, end, work, task);
}

}  // namespace skiff
