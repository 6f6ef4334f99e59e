#include "platform/thread_pool.h"

#include <pthreadpool.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>

#include "platform/error.h"
#include "platform/float_mode.h"
#include "platform/fork.h"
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
// A thread's part is cut into at most this many tiles, of at least this much work.
constexpr size_t kMostTilesPerThread = 24;
constexpr double kWorkPerTile = 400'000;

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

std::shared_ptr<pthreadpool> start_workers(int threads) {
  pthreadpool* handle = pthreadpool_create(static_cast<size_t>(threads));
  if (handle == nullptr) fail(Status::out_of_memory, "cannot start ", threads, " threads");
  return {handle, pthreadpool_destroy};
}

struct SharedWorkers {
  std::recursive_mutex mutex;
  std::map<int, std::weak_ptr<pthreadpool>> by_size;
};
std::unique_ptr<SharedWorkers> no_shared_workers() { return std::make_unique<SharedWorkers>(); }

std::shared_ptr<pthreadpool> shared_workers(int threads) {
  SharedWorkers& all = *made_once<no_shared_workers>();
  const ForkSafeLock lock(all.mutex);
  std::shared_ptr<pthreadpool> workers = all.by_size[threads].lock();
  if (!workers) all.by_size[threads] = workers = start_workers(threads);
  return workers;
}

}  // namespace

// The tiles of a part that nobody has taken. Its owner takes them from the front, and so stays on
// the memory that it touched in the step before. Helpers take them from the back.
struct alignas(64) ThreadPool::Part {
  struct alignas(4) Tiles {
    uint16_t first, last;
    unsigned size() const { return last - first; }
  };

  Tiles take(unsigned wanted, bool is_owner) {
    Tiles seen = left.load(std::memory_order_relaxed), taken{}, rest{};
    do {
      const unsigned count = std::min(wanted, seen.size());
      if (count == 0) return {};
      const auto cut = static_cast<uint16_t>(is_owner ? seen.first + count : seen.last - count);
      taken = {seen.first, cut};
      rest = {cut, seen.last};
      if (!is_owner) std::swap(taken, rest);
    } while (!left.compare_exchange_weak(seen, rest, std::memory_order_relaxed));
    return taken;
  }
  unsigned size() const { return left.load(std::memory_order_relaxed).size(); }

  std::atomic<Tiles> left;
};

ThreadPool::ThreadPool(int threads, bool is_shared) : threads_(threads) {
  if (threads == 1) return;
  parts_ = std::make_unique<Part[]>(static_cast<size_t>(threads));
  handle_ = is_shared ? shared_workers(threads) : start_workers(threads);
}

ThreadPool::~ThreadPool() = default;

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
  pthreadpool_parallelize_1d_with_thread(handle(), run_task, &job, count, 0);
  take_over(job.end());
  if (job.failure) std::rethrow_exception(job.failure);
}

void ThreadPool::for_ranges(size_t count, double work,
                            FunctionRef<void(size_t, size_t, size_t)> task, size_t least,
                            size_t slots) const {
  const size_t parts = std::min({count, slots, static_cast<size_t>(threads_for(work))});
  if (parts == 0) return;
  size_t each = 1;
  if (parts > 1) {
    const auto worth = static_cast<size_t>(std::min(work / kWorkPerTile, double{UINT16_MAX}));
    each = std::clamp<size_t>(std::min(count, worth) / parts, 1, kMostTilesPerThread);
  }
  const size_t tiles = parts * each;
  const auto run = [&](size_t first, size_t last, size_t slot) {
    const auto start = [&](size_t tile) {
      return static_cast<size_t>(uint64_t{count} * tile / tiles);
    };
    for_slices(start(first), start(last),
               work * static_cast<double>(last - first) / static_cast<double>(tiles),
               [&](size_t begin, size_t end) { task(begin, end, slot); });
  };
  if (each == 1)
    return for_each(parts, work, [&](size_t part, size_t) { run(part, part + 1, part); });

  for (size_t part = 0; part < parts; ++part) {
    parts_[part].left.store(
        {static_cast<uint16_t>(part * each), static_cast<uint16_t>((part + 1) * each)},
        std::memory_order_relaxed);
  }
  const auto worthwhile = static_cast<unsigned>(
      std::min<uint64_t>((uint64_t{least} * tiles + count - 1) / count, each));
  for_each(parts, work, [&](size_t slot, size_t) {
    unsigned last_size = static_cast<unsigned>(each), done = 0;
    for (size_t turn = 0; turn < parts;) {
      Part& part = parts_[(slot + turn) % parts];
      const unsigned left = part.size();
      unsigned wanted = std::max(left / 3, 1U);
      if (turn == 0) {
        unsigned all_left = 0;
        for (size_t other = 0; other < parts; ++other) all_left += parts_[other].size();
        const size_t by_others = tiles - all_left - done;
        // A thread at under half the others' speed leaves the last tiles to them. The thread that
        // has done most never does so, and takes all that is left.
        if (done != 0 && all_left <= 2 && by_others > 2 * (parts - 1) * done) return;
        // Few large ranges are fastest, but a thread that has fallen behind must take small ones.
        wanted = by_others > (parts - 1) * (done + last_size) ? 1 : std::max(wanted, worthwhile);
        if (wanted > 1 && left < wanted + worthwhile / 2) wanted = left;
      }
      const Part::Tiles taken = part.take(wanted, turn == 0);
      if (taken.size() == 0) {
        ++turn;
        continue;
      }
      last_size = taken.size();
      done += last_size;
      if (work > kWorkPerSlice) check_interruption();
      run(taken.first, taken.last, slot);
    }
  });
}

}  // namespace skiff
