// A forked child has only the thread that forked, so a lock that another thread held stays held
// there for ever. With these, the library's locks are free in every child.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

namespace skiff {

// fork() waits while another thread has one of these. They may nest. A pool's task must not make
// one: it would wait for a fork that waits for the task's caller.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::recursive_mutex& mutex) : lock_(mutex) {}

 private:
  NoFork no_fork_;
  std::lock_guard<std::recursive_mutex> lock_;
};

// The result of make(), in place of a static variable, whose initialization holds a lock. Threads
// that race may each call make(), and all get one result. It is never destroyed, since the process
// may exit while another thread is using it.
template <auto make>
const auto& made_once() {
  using Value = const decltype(make());
  static constinit std::atomic<Value*> kept{nullptr};
  Value* value = kept.load();
  if (value != nullptr) return *value;
  auto made = std::make_unique<Value>(make());
  return kept.compare_exchange_strong(value, made.get()) ? *made.release() : *value;
}

}  // namespace skiff
