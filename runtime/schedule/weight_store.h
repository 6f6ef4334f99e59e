#pragma once

#include <map>
#include <mutex>

#include "platform/function_ref.h"
#include "runtime/graph/constant.h"
#include "runtime/graph/limits.h"
#include "runtime/schedule/cache_file.h"

namespace skiff {

// A model's packed weights and tuning results, made once and shared by all its sessions and input
// shapes. With a cache file they also outlast the process.
class WeightStore {
 public:
  explicit WeightStore(const Limits& limits) : limits_(limits) {}

  // Keys must then follow from the constants' content. `model` tells models apart.
  void use_cache(const std::string& directory, Key model);
  // Takes the constants that lie in the model's files, and the size of all its constants. Fails if
  // one does not match its digest. Where the cache records that the same file has passed, that
  // check waits until something is to be added to it, so that loading reads no weight.
  void set_sources(std::vector<Constant> sources, uint64_t model_bytes);

  // An entry stays as long as some plan holds it, and only one that is not transient goes to the
  // cache file. Fails at the limit on weights.
  Blob get(const Key& key, bool transient, FunctionRef<Blob()> make);
  // Without data where there is none.
  Blob find(const Key& key);

  // Faulting in small pages takes longer than packing 8-bit weights. So where the first plan is
  // about to pack this many bytes, they share blocks of huge pages, until keep().
  void expect(size_t bytes);
  // Zeroed bytes for packed weights, which the caller may write.
  Blob allocate(size_t bytes);

  // Counts work spent on timing kernels, unless the model's total would pass that on folding.
  bool afford_timing(double work);

  // Holds on to the weights of the latest plan, for a session that comes after its own. Rewrites
  // the cache file if there is something new; a failure to write costs only time, and is ignored.
  void keep(std::vector<Blob> weights);

 private:
  struct Entry {
    Blob bytes;  // without an owner, unless it is too small to matter
    std::weak_ptr<const void> owner;
    int64_t counted = 0;  // towards the limit; a mapping of the cache file is not
    bool is_lasting = true;
  };
  void forget_expired();
  void save();

  Limits limits_;
  std::recursive_mutex mutex_;
  std::map<Key, Entry> entries_;
  std::vector<Blob> kept_;
  size_t next_cleaning_ = 64;
  int64_t bytes_ = 0;  // of the entries, expired ones included
  double timing_work_ = 0;
  size_t expected_bytes_ = 0;  // for which there is no block yet
  Blob unused_;                // what is left of the latest block

  std::vector<Constant> sources_;
  uint64_t model_bytes_ = 0;

  std::string cache_path_;
  Key identity_;
  CacheFile cache_;
  bool has_unsaved_ = false;
};

}  // namespace skiff
