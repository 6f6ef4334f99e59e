#pragma once

#include <map>
#include <mutex>

#include "platform/function_ref.h"
#include "runtime/graph/constant.h"

namespace skiff {

// A model's packed weights, made once and shared by all its sessions and input shapes.
class WeightStore {
 public:
  // What is transient stays only as long as some plan holds it.
  Blob get(const Key& key, bool transient, FunctionRef<Blob()> make);

 private:
  struct Entry {
    Blob bytes;  // without an owner where transient
    std::weak_ptr<const void> owner;
  };
  std::recursive_mutex mutex_;
  std::map<Key, Entry> entries_;
  size_t next_cleaning_ = 64;
};

}  // namespace skiff
