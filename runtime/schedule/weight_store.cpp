#include "runtime/schedule/weight_store.h"

namespace skiff {

Blob WeightStore::get(const Key& key, bool transient, FunctionRef<Blob()> make) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    Blob bytes = found->second.bytes;
    bytes.owner = found->second.owner.lock();
    if (bytes.owner) return bytes;
  }
  if (entries_.size() >= next_cleaning_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.owner.expired(); });
    next_cleaning_ = 2 * entries_.size() + 64;
  }
  Blob bytes = make();
  Entry& entry = entries_[key] = {bytes, bytes.owner};
  if (transient) entry.bytes.owner.reset();
  return bytes;
}

}  // namespace skiff
