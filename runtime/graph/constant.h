// The value of a constant tensor: stored bytes, or a recipe that computes them on demand.
//
// Passes run again for every new input shape. What they derive from a weight (its transpose, its
// product with a batch norm) is only a recipe with a key, so a kernel whose packed weights are
// already known under that key never pays for it, and no intermediate copy stays in memory.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/element_type.h"
#include "platform/memory.h"
#include "runtime/graph/key.h"

namespace skiff {

class Constant {
 public:
  using Compute = std::function<Blob(std::span<const Blob> sources)>;

  Constant() = default;  // no value
  // A file may state the bytes' `digest`, which is their Key::of_bytes(). key() then reads nothing.
  explicit Constant(Blob bytes, Key digest = {});

  // `method` must differ wherever `compute` would give other bytes from the same sources.
  static Constant derive(Key method, std::vector<Constant> sources, Compute compute);

  explicit operator bool() const { return state_ != nullptr; }

  // Computes the bytes unless they are stored. Stored bytes may be unaligned.
  Blob load() const;
  bool is_stored() const;

  // A stored constant is keyed by its content, unless named() gave it something cheaper.
  Key key() const;
  Constant named(Key key) const;

  bool has_digest() const;
  // Fails if the bytes are not those of the digest. All copies together read them only once.
  void check_digest() const;

  // Remembers for all copies that the bytes, read as this type, hold only finite numbers.
  void mark_finite(DType type) const;
  bool is_marked_finite(DType type) const;

  // A transient constant depends on one session's shapes or inputs, so the model does not keep
  // what is made from it. Derived constants inherit this.
  bool is_transient() const { return transient_; }
  Constant transient(bool value = true) const;

  // Drops the mapped pages of everything that this is made from.
  void drop_source_pages() const;

 private:
  struct State;
  const State& state() const;

  std::shared_ptr<const State> state_;
  Key key_;
  bool transient_ = false;
};

// The same bytes, copied if they are not aligned for elements of that size.
Blob aligned_for(Blob bytes, size_t element_size);

}  // namespace skiff
