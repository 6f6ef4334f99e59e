// The threads under pthreadpool's loops, in place of its own, which spin until every worker has
// checked in. Here workers join a job only while it is open. The caller takes the items of those
// that are absent, closes the job, and waits only for those inside it. So a worker that gets no
// core holds no one up, and a task must never wait for another task.
//
// This is C because pthreadpool's internal headers are.
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <threadpool-object.h>
#include <threadpool-utils.h>
#include <time.h>

// On Apple's systems pthreadpool uses Grand Central Dispatch, which a forked child cannot. So these
// workers sleep on a futex on Linux, and on condition variables elsewhere.
// The sanitized builds take condition variables, so that Linux tests what other systems run.
#if defined(__linux__) && !defined(SKIFF_SANITIZED)
#define SKIFF_FUTEX
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

// The pool's `command` holds, from its lowest bit: the number of workers inside the job, whether
// more may join, whether they should exit, and the job's number, which may wrap.
enum { kMembers = 0xffff, kOpen = 0x10000, kShutdown = 0x20000, kNextJob = 0x40000 };

// A waiting thread spins, then offers its core to others between spins, then sleeps. Waking a
// worker takes the caller a system call, so a worker stays awake over the gaps between jobs. The
// caller is slower to give way, since all wait for it. All times are in microseconds.
typedef struct {
  uint32_t yield_after, sleep_after;
} Patience;
static const Patience kWorkerPatience = {10, 500};
static const Patience kCallerPatience = {50, 2000};

// An event count: threads sleep on it, and waking them costs a system call only if there are any.
// A sleeper writes the epoch and then reads the command, and a waker does the reverse. Both are
// sequentially consistent, so one of them sees the other.
typedef struct {
  _Atomic uint32_t epoch;  // odd while a thread sleeps or is about to
#ifndef SKIFF_FUTEX
  pthread_mutex_t mutex;
  pthread_cond_t condition;
#endif
} Sleepers;

// What a pool needs beside pthreadpool's fields. It lies right before them, in one allocation.
typedef struct {
  _Alignas(PTHREADPOOL_CACHELINE_SIZE) pthread_mutex_t one_job_at_a_time;
  Sleepers idle_workers, waiting_caller;
  _Atomic uint32_t fork_depth;  // of the process in which the workers run
  size_t started;
  pthread_t* threads;
  void* allocation;
} Workers;

static Workers* workers_of(struct pthreadpool* pool) { return (Workers*)pool - 1; }

// How many forks lie between the first process and this one. Written while there is one thread.
static uint32_t fork_depth;
static pthread_mutex_t restart_mutex = PTHREAD_MUTEX_INITIALIZER;

#ifndef _WIN32
static void count_fork(void) {
  ++fork_depth;
  restart_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
}
#endif

#ifdef SKIFF_FUTEX
static void init_sleepers(Sleepers* sleepers) { sleepers->epoch = 0; }
static void destroy_sleepers(Sleepers* sleepers) { (void)sleepers; }

static void sleep_during(Sleepers* sleepers, uint32_t epoch) {
  syscall(SYS_futex, &sleepers->epoch, FUTEX_WAIT_PRIVATE, epoch, NULL);
}

static void wake_all(Sleepers* sleepers) {
  syscall(SYS_futex, &sleepers->epoch, FUTEX_WAKE_PRIVATE, INT_MAX);
}
#else
static void init_sleepers(Sleepers* sleepers) {
  sleepers->epoch = 0;
  pthread_mutex_init(&sleepers->mutex, NULL);
  pthread_cond_init(&sleepers->condition, NULL);
}

static void destroy_sleepers(Sleepers* sleepers) {
  pthread_mutex_destroy(&sleepers->mutex);
  pthread_cond_destroy(&sleepers->condition);
}

static void sleep_during(Sleepers* sleepers, uint32_t epoch) {
  pthread_mutex_lock(&sleepers->mutex);
  if (sleepers->epoch == epoch) pthread_cond_wait(&sleepers->condition, &sleepers->mutex);
  pthread_mutex_unlock(&sleepers->mutex);
}

static void wake_all(Sleepers* sleepers) {
  // After this, whoever has read the old epoch under the mutex is waiting.
  pthread_mutex_lock(&sleepers->mutex);
  pthread_mutex_unlock(&sleepers->mutex);
  pthread_cond_broadcast(&sleepers->condition);
}
#endif

static void wake(Sleepers* sleepers) {
  uint32_t epoch = sleepers->epoch;
  if (epoch % 2 == 1 && atomic_compare_exchange_strong(&sleepers->epoch, &epoch, epoch + 1))
    wake_all(sleepers);
}

static uint64_t microseconds(clockid_t clock) {
  struct timespec now = {0};
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

// Waits until the pool's command is another, and returns the time spent asleep.
static uint64_t wait_for_change(struct pthreadpool* pool, uint32_t command, Sleepers* sleepers,
                                Patience patience) {
  enum { kSpinsPerLook = 64 };
  uint64_t start = 0;
  for (uint32_t spin = 1; pool->command == command; ++spin) {
    if (spin % kSpinsPerLook != 0) {
      pthreadpool_yield();
      continue;
    }
    const uint64_t now = microseconds(CLOCK_MONOTONIC);
    if (start == 0) {
      start = now;
    } else if (now - start >= patience.sleep_after) {
      do {
        const uint32_t epoch = atomic_fetch_or(&sleepers->epoch, 1) | 1;
        if (pool->command == command) sleep_during(sleepers, epoch);
      } while (pool->command == command);
      return microseconds(CLOCK_MONOTONIC) - now;
    } else if (now - start >= patience.yield_after) {
      sched_yield();
    }
  }
  return 0;
}

// A worker that shares its core is now and then preempted with an item in hand, and the caller then
// waits for a whole time slice. That costs more than its help with short jobs gains. So it measures
// its share of the core while it is awake, and below two thirds it stays away for a while: four
// times as long each time, which keeps a passing disturbance cheap.
enum { kShareWindow = 10000, kLongJob = 2000, kNap = 2000, kMostNaps = 64 };

typedef struct {
  uint64_t start;  // moved forward by the time spent asleep
  uint64_t cpu_start, jobs;
  uint32_t naps;
} CoreShare;

static CoreShare start_window(uint32_t naps) {
  return (CoreShare){microseconds(CLOCK_MONOTONIC), microseconds(CLOCK_THREAD_CPUTIME_ID), 0, naps};
}

static void leave_contended_core(struct pthreadpool* pool, CoreShare* share) {
  const uint64_t awake = microseconds(CLOCK_MONOTONIC) - share->start;
  if (awake < kShareWindow) return;
  // A CPU clock that has not moved is too coarse to judge by.
  const uint64_t cpu = microseconds(CLOCK_THREAD_CPUTIME_ID) - share->cpu_start;
  if (cpu == 0 || 3 * cpu >= 2 * awake || cpu > kLongJob * (share->jobs + 1)) {
    *share = start_window(share->naps / 4);
    return;
  }
  const uint32_t naps = share->naps == 0 ? 1 : (uint32_t)min((size_t)share->naps * 4, kMostNaps);
  for (uint32_t nap = 0; nap < naps && (pool->command & kShutdown) == 0; ++nap)
    nanosleep(&(struct timespec){.tv_nsec = kNap * 1000L}, NULL);
  *share = start_window(naps);
}

// Takes items until none is left: first those of the thread's own range, then any other's.
static void work(struct pthreadpool* pool, struct thread_info* thread) {
  const thread_function_t take_items =
      (thread_function_t)pthreadpool_load_relaxed_void_p(&pool->thread_function);
  if ((pthreadpool_load_relaxed_uint32_t(&pool->flags) & PTHREADPOOL_FLAG_DISABLE_DENORMALS) == 0) {
    take_items(pool, thread);
    return;
  }
  const struct fpu_state mode = get_fpu_state();
  disable_fpu_denormals();
  take_items(pool, thread);
  set_fpu_state(mode);
}

static void* serve(void* argument) {
  struct thread_info* thread = argument;
  struct pthreadpool* pool = thread->threadpool;
  Workers* workers = workers_of(pool);
  // No job is joined twice: the fast path lets each thread count only once past the end of a range.
  uint32_t last_job = 0;
  CoreShare share = start_window(0);
  for (uint32_t command = pool->command; (command & kShutdown) == 0;) {
    if ((command & kOpen) == 0 || command / kNextJob == last_job) {
      leave_contended_core(pool, &share);
      share.start += wait_for_change(pool, command, &workers->idle_workers, kWorkerPatience);
      command = pool->command;
    } else if (atomic_compare_exchange_weak(&pool->command, &command, command + 1)) {
      last_job = command / kNextJob;
      ++share.jobs;
      work(pool, thread);
      command = atomic_fetch_sub(&pool->command, 1) - 1;
      if ((command & (kOpen | kMembers)) == 0) wake(&workers->waiting_caller);
    }
  }
  return NULL;
}

// Also takes over a pool that a forked child has inherited, in whatever state. The caller is thread
// 0.
static bool start_workers(struct pthreadpool* pool) {
  Workers* workers = workers_of(pool);
  pool->command = 0;
  pthread_mutex_init(&workers->one_job_at_a_time, NULL);
  init_sleepers(&workers->idle_workers);
  init_sleepers(&workers->waiting_caller);
  const size_t wanted = pool->threads_count.value - 1;
  size_t count = 0;
  while (count < wanted &&
         pthread_create(&workers->threads[count], NULL, serve, &pool->threads[count + 1]) == 0)
    ++count;
  workers->started = count;
  workers->fork_depth = fork_depth;
  return count == wanted;
}

struct pthreadpool* pthreadpool_create(size_t threads_count) {
  if (threads_count == 0 || threads_count > kMembers) return NULL;
  const size_t line = PTHREADPOOL_CACHELINE_SIZE;
  char* allocation =
      calloc(1, line + sizeof(Workers) + sizeof(struct pthreadpool) +
                    threads_count * (sizeof(struct thread_info) + sizeof(pthread_t)));
  if (allocation == NULL) return NULL;
  Workers* workers = (Workers*)(allocation + line - (uintptr_t)allocation % line);
  struct pthreadpool* pool = (struct pthreadpool*)(workers + 1);
  workers->allocation = allocation;
  workers->threads = (pthread_t*)(pool->threads + threads_count);
  pool->threads_count = fxdiv_init_size_t(threads_count);
  for (size_t index = 0; index < threads_count; ++index) {
    pool->threads[index].thread_number = index;
    pool->threads[index].threadpool = pool;
  }
  if (start_workers(pool)) return pool;
  pthreadpool_destroy(pool);
  return NULL;
}

static void share_out(struct pthreadpool* pool, size_t items) {
  const struct fxdiv_result_size_t each = fxdiv_divide_size_t(items, pool->threads_count);
  for (size_t index = 0, next = 0; index < pool->threads_count.value; ++index) {
    struct thread_info* thread = &pool->threads[index];
    const size_t count = each.quotient + (index < each.remainder ? 1 : 0);
    pthreadpool_store_relaxed_size_t(&thread->range_length, count);
    pthreadpool_store_relaxed_size_t(&thread->range_start, next);
    next += count;
    pthreadpool_store_relaxed_size_t(&thread->range_end, next);
  }
}

void pthreadpool_parallelize(struct pthreadpool* threadpool, thread_function_t thread_function,
                             const void* params, size_t params_size, void* task, void* context,
                             size_t linear_range, uint32_t flags) {
  struct pthreadpool* pool = threadpool;
  Workers* workers = workers_of(pool);
  if (workers->fork_depth != fork_depth) {
    // Two threads of a forked child may share the pool, and only one must start it. A worker that
    // cannot start is only absent from every job.
    pthread_mutex_lock(&restart_mutex);
    if (workers->fork_depth != fork_depth) start_workers(pool);
    pthread_mutex_unlock(&restart_mutex);
  }

  pthread_mutex_lock(&workers->one_job_at_a_time);
  pthreadpool_store_relaxed_void_p(&pool->thread_function, (void*)thread_function);
  pthreadpool_store_relaxed_void_p(&pool->task, task);
  pthreadpool_store_relaxed_void_p(&pool->argument, context);
  pthreadpool_store_relaxed_uint32_t(&pool->flags, flags);
  if (params_size != 0) memcpy(&pool->params, params, params_size);
  share_out(pool, linear_range);
  atomic_fetch_add(&pool->command, kNextJob + kOpen);  // whoever joins sees all of the above
  wake(&workers->idle_workers);

  work(pool, &pool->threads[0]);
  atomic_fetch_sub(&pool->command, kOpen);
  for (uint32_t command = pool->command; (command & kMembers) != 0; command = pool->command)
    wait_for_change(pool, command, &workers->waiting_caller, kCallerPatience);
  pthread_mutex_unlock(&workers->one_job_at_a_time);
}

void pthreadpool_destroy(struct pthreadpool* threadpool) {
  if (threadpool == NULL) return;
  Workers* workers = workers_of(threadpool);
  // What a forked child has inherited is only memory: it has no workers, and locks may be held.
  if (workers->fork_depth == fork_depth) {
    atomic_fetch_or(&threadpool->command, kShutdown);
    wake(&workers->idle_workers);
    for (size_t index = 0; index < workers->started; ++index)
      pthread_join(workers->threads[index], NULL);
    pthread_mutex_destroy(&workers->one_job_at_a_time);
    destroy_sleepers(&workers->idle_workers);
    destroy_sleepers(&workers->waiting_caller);
  }
  free(workers->allocation);
}
