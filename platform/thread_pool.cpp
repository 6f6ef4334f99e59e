#include "platform/thread_pool.h"

#include <pthreadpool.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "platform/error.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"

#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define SKIFF_THREAD_SANITIZER
#endif
#endif
#if defined(SKIFF_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

namespace skiff {
namespace {

// About four microseconds: less than that is lost again in handing it over.
constexpr double kWorkPerThread = 150'000;

// pthreadpool is not instrumented, so ThreadSanitizer has to be told of its hand-overs.
#if defined(SKIFF_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
void hand_over(void* token) { __tsan_release(token); }
void take_over(void* token) { __tsan_acquire(token); }
#else
void hand_over(void* /*token*/) {}
void take_over(void* /*token*/) {}
#endif

struct Job {
  FunctionRef<void(size_t, size_t)> task;
  const Interruptible::Check* check;  // null for a short job
  bool flushes = denormals_are_flushed();
  std::atomic<bool> failed{false};
  std::exception_ptr failure;

  // The start and the end have a token each, so that no task seems to follow another.
  void* start() { return &task; }
  void* end() { return &failure; }

  void run(size_t index, size_t thread) {
    const FloatMode mode(flushes);
    if (check == nullptr) return task(index, thread);
    if (failed.load(std::memory_order_relaxed)) return;
    const Interruptible interruptible(check);
    check_interruption();
    task(index, thread);
  }
};

void run_task(void* context, size_t thread, size_t index) {
  Job& job = *static_cast<Job*>(context);
  take_over(job.start());
  try {
    job.run(index, thread);
  } catch (...) {
    if (!job.failed.exchange(true, std::memory_order_relaxed))
      job.failure = std::current_exception();
  }
  hand_over(job.end());
}

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  if (threads == 1) return;
  handle_ = pthreadpool_create(static_cast<size_t>(threads));
  if (handle_ == nullptr) fail(Status::out_of_memory, "cannot start ", threads, " threads");
}

ThreadPool::~ThreadPool() { pthreadpool_destroy(handle_); }

int ThreadPool::threads_for(double work) const {
  return static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, threads_));
}

void ThreadPool::for_each(size_t count, double work, FunctionRef<void(size_t, size_t)> task) const {
  const bool is_long = work > kWorkPerSlice;
  if (count <= 1 || threads_for(work) == 1) {
    for (size_t index = 0; index < count; ++index) {
      if (is_long) check_interruption();
      task(index, 0);
    }
    return;
  }
  Job job{task, is_long ? Interruptible::current() : nullptr};
  hand_over(job.start());
  pthreadpool_parallelize_1d_with_thread(handle_, run_task, &job, count, 0);
  take_over(job.end());
  if (job.failure) std::rethrow_exception(job.failure);
}

void ThreadPool::for_ranges(size_t count, double work,
                            FunctionRef<void(size_t, size_t, size_t)> task) const {
  const size_t parts = std::min(count, static_cast<size_t>(threads_for(work)));
  const auto start = [&](size_t part) {
    return static_cast<size_t>(uint64_t{count} * part / parts);
  };
  for_each(parts, work, [&](size_t part, size_t) {
    for_slices(start(part), start(part + 1), work / static_cast<double>(parts),
               [&](size_t begin, size_t end) { task(begin, end, part); });
  });
}

}  // namespace skiff
