#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "platform/function_ref.h"

struct pthreadpool;

namespace skiff {

// A session's workers. The calling thread is number 0. A task's exception reaches the caller.
class ThreadPool {
 public:
  // Shared pools of one size have the same workers, and their jobs take turns.
  explicit ThreadPool(int threads = 1, bool is_shared = false);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }
  pthreadpool* handle() const { return handle_.get(); }

  // How many threads a job is worth. `work` counts multiply-adds, or their equal in time.
  int threads_for(double work) const;

  // Calls task(index, thread) for every index below `count`. Small `work` stays on this thread.
  void for_each(size_t count, double work, FunctionRef<void(size_t, size_t)> task) const;

  // Calls task(begin, end, slot) on ranges that cover [0, count). Slots are below `slots` and
  // threads_for(work), and no two tasks have the same one at once. Each thread starts on a part of
  // its own and then helps the others, so a slow one holds nobody up. Ranges below `least` waste
  // time, and are taken only for that. A job that is long enough to need interrupting goes in
  // slices.
  void for_ranges(size_t count, double work, FunctionRef<void(size_t, size_t, size_t)> task,
                  size_t least = 1, size_t slots = SIZE_MAX) const;

 private:
  struct Part;

  int threads_;
  std::unique_ptr<Part[]> parts_;  // one for each thread
  std::shared_ptr<pthreadpool> handle_;
};

}  // namespace skiff
