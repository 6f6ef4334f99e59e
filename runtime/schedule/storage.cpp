#include "runtime/schedule/storage.h"

#include <algorithm>
#include <cstring>

namespace skiff {

Storage::Slot& Storage::reserve(int64_t key, size_t bytes) {
  Slot& slot = slots_[key];
  if (bytes > slot.value.size()) {
    const Buffer value = Buffer::zeroed(bytes);
    if (slot.filled != 0) std::memcpy(value.data(), slot.value.data(), slot.filled);
    slot.pending = Buffer(bytes);
    slot.value = value;
  }
  return slot;
}

void Storage::begin_run() {
  for (auto& [key, slot] : slots_) slot.written = 0;
}

void Storage::commit() {
  for (auto& [key, slot] : slots_) {
    if (slot.written != 0) std::memcpy(slot.value.data(), slot.pending.data(), slot.written);
    slot.filled = std::max(slot.filled, slot.written);
  }
}

void Storage::reset() {
  for (auto& [key, slot] : slots_) slot.filled = 0;
}

}  // namespace skiff
