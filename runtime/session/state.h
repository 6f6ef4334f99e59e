// What a session remembers from one run to the next. All of it lies outside the arena.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"
#include "runtime/schedule/storage.h"

namespace skiff {

bool is_fixed(const Tensor& declared);
bool accepts(const Tensor& declared, const Shape& shape);
// The one axis along which `after` is longer than `before`, or -1.
int growing_axis(const Shape& before, const Shape& after);

// An output that feeds an input. A run reads `current` and writes `next`, and the two then change
// places; a cache that grows in place has `current` alone.
struct Tie {
  const Tensor& declared;  // the input
  size_t input, output;
  std::optional<Shape> largest;

  bool has_shape = false;
  Shape shape;
  Shape initial;                 // what a reset goes back to
  int growing_axis = -1;         // as the last plan has found it; a reset empties it
  std::optional<Shape> guessed;  // where the caller gave no shape: what the other inputs suggested
  // Whether a guess leaves its open axis empty; not known until a plan has shown if it then grows.
  std::optional<bool> starts_empty;
  int open_axis = -1;           // of the guess
  bool takes_prompt = false;    // it is empty, and a plan is made for one prompt's very length
  bool is_filled_once = false;  // runs do not lengthen it further, as for cross-attention
  int64_t room = 0;             // along the growing axis, for which the buffers are made
  Buffer current, next;
  bool laid_out = false;  // the buffers are as the session's plan needs them
  Buffer dense_copy;      // made only when the caller asks for a cache's elements

  // For a cache that grows in place, `current` has `pitch` positions along `axis`, not shape[axis].
  TensorId store = kAbsent;
  Extent length = 0;  // after a run
  int axis = 0;
  int64_t pitch = 0;
  DType stored_type = declared.type;  // narrower only with a pitch; see kernels/cache_rows.h

  size_t bytes_of(const Shape& extents) const { return checked_bytes(declared.type, extents); }
  Shape shape_after_reset() const;
  // Zeros.
  void start_as(const Shape& extents);
  // Keeps the elements, and sees to it that assigning this shape will not allocate.
  void reserve(const Shape& extents);
  void assign(const TensorView& value);
  // Keeps the first `count` positions along an axis.
  void truncate(int along, int64_t count);
  void copy_to(void* dense) const;
  void* in_one_piece();
  // Moves the elements to a buffer of at least `bytes`. A pitch of 0 is dense.
  void lay_out(int new_axis, int64_t new_pitch, DType type, size_t bytes);

  // Fails where the input cannot take the shape, or it is beyond the largest.
  void check_fits(const Shape& extents) const;

 private:
  bool has_room(const Shape& extents) const;
  void make_room(const Shape& extents);
  void become_dense(const Buffer& buffer);
  void clear_rows();
  size_t stride_for(size_t row) const;  // from the bytes that count, for one index before the axis
  void copy_rows(void* dense, bool to_dense) const;
};

struct State {
  // Takes the ties that the module stores and those of the options.
  State(const Module& module, const Graph& entry, const Options& options);

  void reset();
  size_t held_bytes() const;
  size_t saved_bytes() const;
  void save(std::byte* to) const;
  // Changes nothing unless all of `saved` is valid, and there is memory for it.
  void restore(std::span<const std::byte> saved, const Module& module, const Limits& limits);

  std::vector<Tie> ties;
  std::shared_ptr<Storage> storage = std::make_shared<Storage>();
};

}  // namespace skiff
