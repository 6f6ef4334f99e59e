#include "platform/thread_pool.h"

#include <pthreadpool.h>

#include <algorithm>

#include "platform/error.h"

namespace skiff {
namespace {

// About four microseconds: less than that is lost again in handing it over.
constexpr double kWorkPerThread = 150'000;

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
  if (count <= 1 || threads_for(work) == 1) {
    for (size_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  pthreadpool_parallelize_1d_with_thread(
      handle_,
      [](void* context, size_t thread, size_t index) {
        (*static_cast<decltype(task)*>(context))(index, thread);
      },
      &task, count, PTHREADPOOL_FLAG_DISABLE_DENORMALS);
}

void ThreadPool::for_ranges(size_t count, double work,
                            FunctionRef<void(size_t, size_t, size_t)> task) const {
  const size_t parts = std::min(count, static_cast<size_t>(threads_for(work)));
  const auto start = [&](size_t part) {
    return static_cast<size_t>(uint64_t{count} * part / parts);
  };
  for_each(parts, work, [&](size_t part, size_t) { task(start(part), start(part + 1), part); });
}

}  // namespace skiff
