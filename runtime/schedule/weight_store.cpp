#include "runtime/schedule/weight_store.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "kernels/selection.h"
#include "platform/cpu.h"
#include "platform/directory.h"
#include "platform/error.h"
#include "platform/file.h"
#include "platform/fork.h"
#include "platform/limit.h"

namespace skiff {
namespace {

std::string file_name(Key key, const char* extension) {
  char name[48];
  std::snprintf(name, sizeof name, "/%016" PRIx64 "%016" PRIx64 ".%s", key.high, key.low,
                extension);
  return name;
}

// Digests name the cached weights, so false ones would find another model's. An empty file in the
// cache's folder records that those of one state of one file were right.
void check_digests_once(std::span<const Constant> sources, const std::string& folder) {
  bool can_record = has(Component::cache) && !folder.empty();
  Key checked;
  for (const Constant& source : sources) {
    if (!can_record || !source.has_digest()) continue;
    const std::string stamp = stamp_of(source.load());
    can_record = !stamp.empty();
    checked = checked.with(source.key(), stamp);
  }
  can_record = has(Component::cache) && can_record && checked != Key{};
  const std::string record = can_record ? folder + file_name(checked, "checked") : "";
  if (can_record && exists(record)) return;
  for (const Constant& source : sources) source.check_digest();
  try {
    if (can_record) write_file(record, Blob());
  } catch (const Error&) {
    return;  // the next load checks again
  }
}

}  // namespace

void WeightStore::use_cache(const std::string& directory, Key model) {
  use(Component::cache);
  // A phone runs 32-bit and 64-bit builds, which pack differently.
  identity_ = model.with(cpu_name(), active_isa(), kernel_version(), sizeof(void*));
  cache_path_ = directory + file_name(identity_, "skiffcache");
  try {
    make_directories(directory);
    cache_ = CacheFile(map_file(cache_path_), identity_);
  } catch (const Error&) {
    cache_ = {};  // not written yet, or the folder is of no use
  }
}

void WeightStore::set_sources(std::vector<Constant> sources, uint64_t model_bytes) {
  sources_ = std::move(sources);
  model_bytes_ = model_bytes;
  check_digests_once(sources_, cache_path_.substr(0, cache_path_.rfind('/')));
  for (const Constant& source : sources_) {
    if (source.has_digest()) cache_.trust_if_sealed();
  }
}

Blob WeightStore::find(const Key& key) {
  const ForkSafeLock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    Blob bytes = found->second.bytes;
    bytes.owner = found->second.owner.lock();
    if (bytes.owner) return bytes;
  }
  Blob cached = cache_.find(key);
  if (cached.data != nullptr) entries_[key] = {cached, cached.owner};
  return cached;
}

void WeightStore::forget_expired() {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.owner.expired(); });
  next_cleaning_ = 2 * entries_.size() + 64;
  bytes_ = 0;
  for (const auto& [key, entry] : entries_) bytes_ += entry.counted;
}

Blob WeightStore::get(const Key& key, bool transient, FunctionRef<Blob()> make) {
  const ForkSafeLock lock(mutex_);
  if (Blob known = find(key); known.data != nullptr) return known;
  Blob bytes = make();
  const auto size = static_cast<int64_t>(bytes.size);
  const auto fits = [&] { return size <= limits_.weight_bytes - bytes_; };
  if (entries_.size() >= next_cleaning_ || !fits()) forget_expired();
  if (!fits()) {
    kept_.clear();
    forget_expired();
  }
  if (!fits()) {
    fail_at_limit("max_weight_bytes", "the packed weights are above the limit of ",
                  limits_.weight_bytes, " bytes");
  }
  bytes_ += size;
  Entry& entry = entries_[key] = {bytes, bytes.owner, size, !transient};
  // No plan holds what a timing or a check of the weights has found.
  constexpr int64_t kLargestFinding = 8;
  if (transient || size > kLargestFinding) entry.bytes.owner.reset();
  has_unsaved_ = has_unsaved_ || !transient;
  return bytes;
}

void WeightStore::expect(size_t bytes) {
  const ForkSafeLock lock(mutex_);
  if (entries_.empty()) expected_bytes_ = bytes;
}

Blob WeightStore::allocate(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  // One weight that outlives its plan keeps its whole block.
  constexpr size_t kLargestBlock = 16 * kHugePage;
  const ForkSafeLock lock(mutex_);
  const size_t block =
      (std::min(expected_bytes_, kLargestBlock) + kHugePage / 4) / kHugePage * kHugePage;
  // A large weight gets huge pages by itself.
  if (bytes + kAlignment + kSlack > unused_.size && bytes < block / 2 && bytes < 2 * kHugePage) {
    unused_ = Buffer::zeroed(block - kSlack);
    expected_bytes_ -= std::min(expected_bytes_, block);
  }
  if (bytes >= unused_.size || align_up(bytes + kSlack) > unused_.size)
    return Buffer::zeroed(bytes);
  Blob part = unused_.slice(unused_.data, bytes);
  unused_.data += align_up(bytes + kSlack);
  unused_.size -= align_up(bytes + kSlack);
  return part;
}

bool WeightStore::afford_timing(double work) {
  const ForkSafeLock lock(mutex_);
  if (timing_work_ + work > static_cast<double>(limits_.most_fold_work())) return false;
  timing_work_ += work;
  return true;
}

void WeightStore::keep(std::vector<Blob> weights) {
  const ForkSafeLock lock(mutex_);
  kept_ = std::move(weights);
  expected_bytes_ = 0;
  unused_ = {};
  // Passes read some weights in every compile, also after they have been packed. The few that a run
  // reads in place come back with it, which would show only in a small model's first run.
  constexpr uint64_t kSmallModel = 16 << 20;
  if (model_bytes_ > kSmallModel) {
    for (const Constant& source : sources_) source.drop_source_pages();
  }
  if (cache_path_.empty() || !has_unsaved_) return;
  use(Component::cache);
  for (const Constant& source : sources_) source.check_digest();
  has_unsaved_ = false;
  save();
}

// The latest plan's weights come first. What other shapes and entries need stays within a bound, or
// each shape could add another form of every weight.
void WeightStore::save() {
  std::vector<const std::byte*> latest;
  for (const Blob& blob : kept_) latest.push_back(blob.data);
  std::sort(latest.begin(), latest.end());
  std::map<Key, Blob> chosen;
  std::vector<Key> others;
  uint64_t spare = 2 * model_bytes_;
  for (const auto& [key, entry] : entries_) {
    if (!entry.is_lasting || entry.owner.expired()) continue;
    if (!std::binary_search(latest.begin(), latest.end(), entry.bytes.data)) {
      others.push_back(key);
    } else if (Blob bytes = find(key); bytes.data != nullptr) {
      spare += bytes.size / 4;
      chosen.emplace(key, std::move(bytes));
    }
  }
  for (size_t index = 0; index < cache_.size(); ++index) others.push_back(cache_.key_at(index));
  for (const Key& key : others) {
    const Blob bytes = find(key);
    if (bytes.data != nullptr && bytes.size <= spare && chosen.emplace(key, bytes).second)
      spare -= bytes.size;
  }
  const std::vector<CacheFile::Entry> lasting(chosen.begin(), chosen.end());
  try {
    CacheFile::write(cache_path_, identity_, lasting);
  } catch (const Error&) {
    return;
  }
}

}  // namespace skiff
