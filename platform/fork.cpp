#include "platform/fork.h"

#include <pthread.h>
#include <unistd.h>

namespace skiff {
namespace {

// Each side raises its own count and then reads the other's, so at least one of them waits.
std::atomic<int> forking_threads{0};
std::atomic<int> guarded_threads{0};
thread_local int depth = 0;

void wait_for_zero(const std::atomic<int>& count) {
  while (count != 0) usleep(100);
}

#ifndef _WIN32  // which has no fork
void before_fork() {
  ++forking_threads;
  // A signal handler that forks would otherwise wait for the code that it has interrupted.
  if (depth == 0) wait_for_zero(guarded_threads);
}

void in_parent() { --forking_threads; }

void in_child() {
  forking_threads = 0;
  guarded_threads = depth > 0 ? 1 : 0;
}

[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, in_parent, in_child); }
#endif

}  // namespace

NoFork::NoFork() {
  if (depth++ > 0) return;
  for (++guarded_threads; forking_threads != 0; ++guarded_threads) {
    --guarded_threads;
    wait_for_zero(forking_threads);
  }
}

NoFork::~NoFork() {
  if (depth == 1) --guarded_threads;
  --depth;
}

}  // namespace skiff
