// At its end, Python before 3.14 unwinds a daemon thread that asks for the GIL, which through a
// destructor aborts the process. Such a thread sleeps here instead, as later versions have it.
#pragma once

#include <Python.h>

#include <chrono>
#include <thread>

namespace skiff {

template <class Take>
void take_gil_or_sleep(const Take& take) {
  try {
    take();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

class GilReleased {
 public:
  GilReleased() : thread_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    take_gil_or_sleep([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_;
};

// On any thread, whether it has the GIL or not.
class GilHeld {
 public:
  GilHeld() {
    take_gil_or_sleep([&] { state_ = PyGILState_Ensure(); });
  }
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

}  // namespace skiff
