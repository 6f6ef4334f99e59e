// Bytes outside the arena that operators keep from one run to the next, by share key.
#pragma once

#include <map>

#include "platform/memory.h"

namespace skiff {

class Storage {
 public:
  // A run writes to `pending`, so that one that fails changes nothing.
  struct Slot {
    Buffer value, pending;
    size_t filled = 0;   // bytes of `value` that some run has written
    size_t written = 0;  // bytes of `pending` that this run has
  };

  // The slot stays where it is, and is as large as its largest user.
  Slot& reserve(int64_t key, size_t bytes);
  void begin_run();
  void commit();
  void reset();

  const std::map<int64_t, Slot>& slots() const { return slots_; }

 private:
  std::map<int64_t, Slot> slots_;
};

}  // namespace skiff
