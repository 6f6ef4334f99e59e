// A saved state is int64 numbers and raw elements, in the machine's byte order:
//
//   the magic number, the number of ties, the number of stored values
//   for each tie: its input's position, its type, its rank (-1 before it has a shape), its extents,
//     the extents that a reset gives (with their rank first), and its elements
//   for each stored value: its key, its size and its bytes
#include <cstring>
#include <set>
#include <utility>

#include "platform/limit.h"
#include "runtime/session/state.h"

namespace skiff {
namespace {

constexpr int64_t kMagic = 0x3154'5346'4649'4b53;  // "SKIFFST1"

// Without a destination it only counts.
class Writer {
 public:
  explicit Writer(std::byte* to) : to_(to) {}
  size_t size() const { return size_; }

  void write(const State& state) {
    int64_t stored = 0;
    for (const auto& [key, slot] : state.storage->slots()) stored += slot.filled != 0 ? 1 : 0;
    for (const int64_t value : {kMagic, static_cast<int64_t>(state.ties.size()), stored})
      number(value);
    for (const Tie& tie : state.ties) {
      number(static_cast<int64_t>(tie.input));
      number(static_cast<int64_t>(tie.declared.type));
      if (!tie.has_shape) {
        number(-1);
        continue;
      }
      shape(tie.shape);
      shape(tie.shape_after_reset());
      if (to_ != nullptr) tie.copy_to(to_ + size_);
      size_ += tie.bytes_of(tie.shape);
    }
    for (const auto& [key, slot] : state.storage->slots()) {
      if (slot.filled == 0) continue;
      number(key);
      number(static_cast<int64_t>(slot.filled));
      bytes(slot.value.data(), slot.filled);
    }
  }

 private:
  void bytes(const void* from, size_t count) {
    if (to_ != nullptr) std::memcpy(to_ + size_, from, count);
    size_ += count;
  }
  void number(int64_t value) { bytes(&value, sizeof(value)); }
  void shape(const Shape& extents) {
    number(extents.rank());
    for (const int64_t extent : extents) number(extent);
  }

  std::byte* to_;
  size_t size_ = 0;
};

void collect_share_keys(const Graph& graph, std::set<int64_t>& keys) {
  for (const Node& node : graph.nodes) {
    if (node.attributes.has("share_key")) keys.insert(node.attributes.integer("share_key"));
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) collect_share_keys(*attribute.graph, keys);
    }
  }
}

// All that can fail comes before the last.
enum class Pass { check, allocate, apply };

class Reader {
 public:
  Reader(std::span<const std::byte> saved, const std::set<int64_t>& keys, const Limits& limits)
      : rest_(saved), keys_(keys), limits_(limits) {}

  void read(State& state, Pass pass) {
    const bool apply = pass == Pass::apply;
    expect(number() == kMagic && number() == static_cast<int64_t>(state.ties.size()));
    const int64_t stored = number();
    for (Tie& tie : state.ties) {
      expect(number() == static_cast<int64_t>(tie.input) &&
             number() == static_cast<int64_t>(tie.declared.type));
      const int64_t rank = number();
      if (rank == -1) {
        expect(!is_fixed(tie.declared));
        if (apply) tie.has_shape = false;
        continue;
      }
      const Shape extents = shape(tie, rank);
      const Shape initial = shape(tie, number());
      void* data = const_cast<std::byte*>(bytes(tie.bytes_of(extents)));
      if (pass == Pass::allocate) tie.reserve(extents);
      if (!apply) continue;
      tie.assign({data, tie.declared.type, extents});
      if (tie.shape_after_reset() != initial) tie.guessed.reset();
      tie.initial = initial;
    }
    if (apply) state.storage->reset();
    for (int64_t index = 0; index < stored; ++index) {
      const int64_t key = number();
      const int64_t size = number();
      expect(keys_.contains(key) && size > 0 && static_cast<uint64_t>(size) <= rest_.size());
      check_size(size);
      const std::byte* data = bytes(static_cast<size_t>(size));
      if (pass == Pass::check) continue;
      Storage::Slot& slot = state.storage->reserve(key, static_cast<size_t>(size));
      if (!apply) continue;
      slot.filled = static_cast<size_t>(size);
      std::memcpy(slot.value.data(), data, slot.filled);
    }
    expect(rest_.empty());
  }

 private:
  static void expect(bool condition) {
    require_argument(condition, "this is not a saved state of this model, or it is damaged");
  }
  void check_size(int64_t size) const {
    require_argument(size <= limits_.tensor_bytes, "the saved state has a tensor of ", size,
                     " bytes, above the limit of ", limits_.tensor_bytes,
                     SetBy{"max_tensor_bytes"});
  }
  const std::byte* bytes(size_t count) {
    expect(count <= rest_.size());
    return std::exchange(rest_, rest_.subspan(count)).data();
  }
  int64_t number() {
    int64_t value = 0;
    std::memcpy(&value, bytes(sizeof(value)), sizeof(value));
    return value;
  }
  Shape shape(const Tie& tie, int64_t rank) {
    expect(rank >= 0 && rank <= kMaxRank);
    Shape extents;
    for (int64_t axis = 0; axis < rank; ++axis) {
      extents.push_back(number());
      expect(extents.back() >= 0 && extents.back() <= kMaxExtent);
    }
    check_size(static_cast<int64_t>(tie.bytes_of(extents)));
    tie.check_fits(extents);
    return extents;
  }

  std::span<const std::byte> rest_;
  const std::set<int64_t>& keys_;
  const Limits& limits_;
};

}  // namespace

size_t State::saved_bytes() const {
  Writer counter(nullptr);
  counter.write(*this);
  return counter.size();
}

void State::save(std::byte* to) const { Writer(to).write(*this); }

void State::restore(std::span<const std::byte> saved, const Module& module, const Limits& limits) {
  std::set<int64_t> keys;
  for (const Graph& entry : module.entries) collect_share_keys(entry, keys);
  for (const Pass pass : {Pass::check, Pass::allocate, Pass::apply}) {
    Reader(saved, keys, limits).read(*this, pass);
  }
}

}  // namespace skiff
