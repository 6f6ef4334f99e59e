#pragma once

#include <cstddef>

namespace skiff {

// Decides whether this thread flushes denormals to zero, and restores the caller's mode at the end
// of scope.
class FloatMode {
 public:
  explicit FloatMode(bool flushes);
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

  void flush_denormals(bool flushes) {
    if (flushes != flushes_) change();
  }

 private:
  void change();

  size_t saved_;
  bool flushes_;
};

// On this thread.
bool denormals_are_flushed();

}  // namespace skiff
