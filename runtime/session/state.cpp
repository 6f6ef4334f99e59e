#include "runtime/session/state.h"

#include <algorithm>
#include <cstring>

#include "kernels/cache_rows.h"
#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/session/declarations.h"

namespace skiff {
namespace {

using Positions = std::map<std::string_view, size_t>;

Positions positions_by_name(const Graph& graph, const std::vector<TensorId>& ids) {
  Positions positions;
  for (size_t index = 0; index < ids.size(); ++index)
    positions.emplace(graph[ids[index]].name, index);
  return positions;
}

}  // namespace

bool is_fixed(const Tensor& declared) {
  return declared.has_shape &&
         std::count(declared.shape.begin(), declared.shape.end(), kUnknownExtent) == 0;
}

bool accepts(const Tensor& declared, const Shape& shape) {
  return !declared.has_shape || std::equal(shape.begin(), shape.end(), declared.shape.begin(),
                                           declared.shape.end(), [](int64_t given, int64_t wanted) {
                                             return given == wanted || wanted == kUnknownExtent;
                                           });
}

int growing_axis(const Shape& before, const Shape& after) {
  int found = -1;
  for (int axis = 0; before.rank() == after.rank() && axis < before.rank(); ++axis) {
    if (after[axis] == before[axis]) continue;
    if (after[axis] < before[axis] || found >= 0) return -1;
    found = axis;
  }
  return found;
}

bool Tie::has_room(const Shape& extents) const {
  bool fits = pitch == 0 || (extents.rank() == shape.rank() && extents[axis] <= pitch);
  for (int other = 0; fits && pitch != 0 && other < extents.rank(); ++other) {
    fits = other == axis || extents[other] == shape[other];
  }
  return current.data() != nullptr && fits && (pitch != 0 || bytes_of(extents) <= current.size());
}

void Tie::become_dense(const Buffer& buffer) {
  current = buffer;
  pitch = 0;
  stored_type = declared.type;
  laid_out = false;
}

void Tie::reserve(const Shape& extents) {
  use(Component::state);
  if (has_room(extents)) return;
  const Buffer dense(std::max(bytes_of(extents), has_shape ? bytes_of(shape) : 0));
  if (has_shape) copy_to(dense.data());
  become_dense(dense);
}

// Keeps the layout wherever the shape fits it, since the plan may rely on it.
void Tie::make_room(const Shape& extents) {
  use(Component::state);
  if (!has_room(extents)) become_dense(Buffer(bytes_of(extents)));
  shape = extents;
  has_shape = true;
}

Shape Tie::shape_after_reset() const {
  Shape extents = initial;
  if (growing_axis >= 0 && growing_axis < extents.rank()) extents[growing_axis] = 0;
  return extents;
}

void Tie::start_as(const Shape& extents) {
  make_room(extents);
  initial = extents;
  guessed.reset();
  clear_rows();
  // The zero of a quantized tensor is its zero point.
  if (declared.quantization.zero_points.size() != 1) return;
  const TensorView all{current.data(), declared.type, {}};
  for (size_t index = 0; index < current.size() / element_size(declared.type); ++index) {
    all.set_integer(static_cast<int64_t>(index), declared.quantization.zero_points[0]);
  }
}

// The room beyond them stays untouched, and so takes no memory.
void Tie::clear_rows() {
  if (shape.elements() == 0) return;
  Shape stored = shape;
  if (stored_type != declared.type) stored.back() = stored_row_length(stored_type, shape.back());
  const auto outer = static_cast<size_t>(pitch == 0 ? 1 : shape.product(0, axis));
  const size_t row = checked_bytes(stored_type, stored) / outer;
  for (size_t index = 0; index < outer; ++index)
    std::memset(current.data() + index * stride_for(row), 0, row);
}

size_t Tie::stride_for(size_t row) const {
  return pitch == 0 ? row : row / static_cast<size_t>(shape[axis]) * static_cast<size_t>(pitch);
}

void Tie::copy_rows(void* dense, bool to_dense) const {
  use(Component::state);
  if (shape.elements() == 0) return;
  const auto outer = static_cast<size_t>(pitch == 0 ? 1 : shape.product(0, axis));
  if (stored_type != declared.type) {
    const auto depth = static_cast<size_t>(shape.back());
    const size_t row = checked_bytes(stored_type, {stored_row_length(stored_type, shape.back())});
    auto* floats = static_cast<std::byte*>(dense);
    for (size_t index = 0; index < outer; ++index) {
      std::byte* own = current.data() + index * static_cast<size_t>(pitch) * row;
      for (int64_t left = shape[axis]; left > 0; --left, own += row) {
        if (to_dense) {
          reference::decode_row(stored_type, depth, own, floats);
        } else {
          reference::encode_row(stored_type, depth, floats, own);
        }
        floats += depth * sizeof(float);
      }
    }
    return;
  }
  const size_t row = bytes_of(shape) / outer;
  const size_t stride = stride_for(row);
  for (size_t index = 0; index < outer; ++index) {
    std::byte* own = current.data() + index * stride;
    std::byte* other = static_cast<std::byte*>(dense) + index * row;
    std::memmove(to_dense ? other : own, to_dense ? own : other, row);
  }
}

void Tie::assign(const TensorView& value) {
  make_room(value.shape);
  copy_rows(value.data, false);
}

void Tie::truncate(int along, int64_t count) {
  use(Component::state);
  Shape kept = shape;
  kept[along] = count;
  if (pitch == 0 && kept.elements() != 0) {
    const auto outer = static_cast<size_t>(shape.product(0, along));
    const size_t before = bytes_of(shape) / outer, after = bytes_of(kept) / outer;
    for (size_t index = 1; index < outer; ++index)
      std::memmove(current.data() + index * after, current.data() + index * before, after);
  }
  shape = kept;
}

void Tie::copy_to(void* dense) const { copy_rows(dense, true); }

void* Tie::in_one_piece() {
  use(Component::state);
  if (pitch == 0) return current.data();
  if (stored_type == declared.type && (shape.product(0, axis) == 1 || shape[axis] == pitch))
    return current.data();
  Shape full = shape;
  full[axis] = pitch;
  if (dense_copy.size() < bytes_of(full)) dense_copy = Buffer::of_small_pages(bytes_of(full));
  copy_to(dense_copy.data());
  return dense_copy.data();
}

void Tie::lay_out(int new_axis, int64_t new_pitch, DType type, size_t bytes) {
  if (new_pitch == pitch && (pitch == 0 || new_axis == axis) && type == stored_type &&
      bytes <= current.size()) {
    laid_out = true;
    return;
  }
  const bool is_empty = shape.elements() == 0;
  const Buffer dense = is_empty ? Buffer() : Buffer(bytes_of(shape));
  copy_to(dense.data());
  if (bytes > current.size() || current.data() == nullptr)
    current = new_pitch != 0 && !is_filled_once ? Buffer::of_small_pages(bytes) : Buffer(bytes);
  stored_type = type;
  axis = new_axis;
  pitch = new_pitch;
  // A caller who only sets a shape, to compile for it, should not wait for zeros to be encoded.
  const std::byte* const first = dense.data();
  if (!is_empty && *first == std::byte{} && std::memcmp(first, first + 1, dense.size() - 1) == 0) {
    clear_rows();
  } else {
    copy_rows(dense.data(), false);
  }
  laid_out = true;
}

void Tie::check_fits(const Shape& extents) const {
  use(Component::state);
  if (!accepts(declared, extents)) {
    fail(Status::invalid_argument, "the state ", Quoted{declared.name}, " would become ", extents,
         ", but the model takes ", declared.shape);
  }
  if (largest && !std::equal(extents.begin(), extents.end(), largest->begin(), largest->end(),
                             std::less_equal<>())) {
    fail_at_limit("max_shape", "the cache ", Quoted{declared.name}, " is full: it would become ",
                  extents, " and has room for ", *largest,
                  "; reset the state, or declare a larger shape");
  }
}

State::State(const Module& module, const Graph& entry, const Options& options) {
  const Positions inputs = positions_by_name(entry, entry.inputs);
  const Positions outputs = positions_by_name(entry, entry.outputs);
  std::map<std::string, std::string> names = options.state;
  for (const Declarations* stored : declared_in(module, options)) {
    // A stored tie holds for each entry that has both its ends.
    for (const auto& [output, input] : stored->ties) {
      if (outputs.contains(output) && inputs.contains(input)) names.emplace(output, input);
    }
  }
  std::vector<bool> fed(entry.inputs.size());
  for (const auto& [output, input] : names) {
    use(Component::state);
    require_argument(outputs.contains(output), "the state names an output ", Quoted{output},
                     " that the model does not have");
    require_argument(inputs.contains(input), "the state names an input ", Quoted{input},
                     " that the model does not have");
    const size_t index = inputs.at(input);
    require_argument(!fed[index], "two outputs feed the input ", Quoted{input});
    fed[index] = true;
    const Tensor& declared = entry[entry.inputs[index]];
    const std::optional<Shape> largest = largest_shape(module, options, input);
    if (largest) {
      checked_bytes(declared.type, *largest);
      require_argument(accepts(declared, *largest), "the largest shape of ", Quoted{input}, " is ",
                       *largest, ", but the model takes ", declared.shape);
    }
    ties.push_back({declared, index, outputs.at(output), largest});
  }
}

void State::reset() {
  for (Tie& tie : ties) {
    if (tie.has_shape) tie.reserve(tie.shape_after_reset());
  }
  storage->reset();
  for (Tie& tie : ties) {
    if (!tie.has_shape) continue;
    const std::optional<Shape> guessed = tie.guessed;
    tie.start_as(tie.shape_after_reset());
    tie.guessed = guessed;
  }
}

size_t State::held_bytes() const {
  size_t total = 0;
  for (const Tie& tie : ties) total += tie.current.size() + tie.next.size() + tie.dense_copy.size();
  for (const auto& [key, slot] : storage->slots()) total += slot.value.size() + slot.pending.size();
  return total;
}

}  // namespace skiff
