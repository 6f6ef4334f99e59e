#include "kernels/indexing.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "platform/error.h"

namespace skiff {
namespace {

[[noreturn, gnu::noinline, gnu::cold]] void fail_at_index(int64_t index, int64_t extent) {
  fail(Status::run_failed, "index ", index, " is out of range for an axis of ", extent);
}

// The usual index passes with one comparison.
int64_t position_of(int64_t index, int64_t extent) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(extent)) [[likely]]
    return index;
  if (index >= 0 || index < -extent) fail_at_index(index, extent);
  return index + extent;
}

// A size of 0 is known only in the run.
template <size_t kBytes, bool kGathers>
struct Copy {
  static constexpr size_t kItemBytes = kBytes;
  static void apply(std::byte* place, std::byte* item, size_t bytes) {
    std::memcpy(kGathers ? item : place, kGathers ? place : item, bytes);
  }
};

template <class T, ScatterReduction kReduction, bool kIsSingle = false>
struct Join {
  static constexpr size_t kItemBytes = kIsSingle ? sizeof(T) : 0;
  static T joined(T a, T b) {
    if constexpr (kReduction == ScatterReduction::add) return a + b;
    if constexpr (kReduction == ScatterReduction::mul) return a * b;
    return (kReduction == ScatterReduction::max ? a > b : a < b) || std::isnan(a) ? a : b;
  }
  static void apply(std::byte* place, std::byte* item, size_t bytes) {
    constexpr size_t kGroup = 4;  // read before it is written, so that it can be one vector
    T* to = reinterpret_cast<T*>(place);
    const T* from = reinterpret_cast<const T*>(item);
    size_t count = bytes / sizeof(T);
    for (; count >= kGroup; count -= kGroup, to += kGroup, from += kGroup) {
      T group[kGroup];
      for (size_t i = 0; i < kGroup; ++i) group[i] = joined(to[i], from[i]);
      std::memcpy(to, group, sizeof group);
    }
    for (size_t i = 0; i < count; ++i) to[i] = joined(to[i], from[i]);
  }
};

template <class Action>
void move(const IndexedItems& given, size_t rows, size_t count, const int64_t* index,
          std::byte* tensor, std::byte* item) {
  const IndexedItems layout = given;  // which the stores cannot change
  const size_t bytes = Action::kItemBytes != 0 ? Action::kItemBytes : layout.item_bytes;
  for (size_t row = 0; row < rows; ++row, index += layout.shares_indices ? 0 : count) {
    std::byte* place = tensor + row * layout.row_stride;
    if (Action::kItemBytes == sizeof(float) && layout.index_stride == bytes &&
        layout.item_stride == 0) {
      // Along the last axis, which is the usual one, an address needs no arithmetic of its own.
#pragma GCC unroll 4
      for (size_t i = 0; i < count; ++i)
        Action::apply(place + static_cast<size_t>(position_of(index[i], layout.extent)) * bytes,
                      item + i * bytes, bytes);
      item += count * bytes;
      continue;
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < count; ++i, item += bytes, place += layout.item_stride) {
      const auto position = static_cast<size_t>(position_of(index[i], layout.extent));
      Action::apply(place + position * layout.index_stride, item, bytes);
    }
  }
}

template <bool kGathers>
IndexedMove copy_for(size_t item_bytes) {
  switch (item_bytes) {
    case 1: return move<Copy<1, kGathers>>;
    case 2: return move<Copy<2, kGathers>>;
    case 4: return move<Copy<4, kGathers>>;
    case 8: return move<Copy<8, kGathers>>;
    default: return move<Copy<0, kGathers>>;
  }
}

template <class Index>
void flatten(const Index* index, size_t count, const Shape& extents, int64_t* positions) {
  if (extents.rank() == 1) {
    std::copy_n(index, count, positions);  // the move checks them
    return;
  }
  for (size_t tuple = 0; tuple < count; ++tuple) {
    int64_t position = 0;
    for (const int64_t extent : extents)
      position = position * extent + position_of(*index++, extent);
    positions[tuple] = position;
  }
}

// `mask` has the bits that tell an element from zero.
template <class T>
int64_t find_nonzero(const T* x, T mask, const Shape& shape, int64_t* positions) {
  constexpr int64_t kGroup = 32;  // a fixed count, which the compiler vectorizes
  const auto set_in_group = [mask](const T* group) {
    T count = 0;
    for (int64_t i = 0; i < kGroup; ++i) count += (group[i] & mask) != 0 ? 1 : 0;
    return static_cast<int64_t>(count);
  };
  const int64_t total = shape.elements(), length = shape.back();
  int64_t count = 0, at = 0;
  for (; at + kGroup <= total; at += kGroup) count += set_in_group(x + at);
  for (; at < total; ++at) count += (x[at] & mask) != 0 ? 1 : 0;

  const Shape rows = shape.slice(0, shape.rank() - 1);
  Shape row = Shape::filled(rows.rank(), 0);
  int64_t* const columns = positions + rows.rank() * count;
  for (int64_t found = 0; found < count; x += length, advance(row, rows)) {
    const int64_t before = found;
    for (int64_t first = 0; first < length; first += kGroup) {
      const int64_t end = std::min(first + kGroup, length);
      if (end - first == kGroup && set_in_group(x + first) == 0) continue;
      // Every position is written, and only one that counts is kept, so no branch is mispredicted.
      for (int64_t i = first; i < end && found < count; ++i) {
        columns[found] = i;
        found += (x[i] & mask) != 0 ? 1 : 0;
      }
    }
    for (int axis = 0; axis < rows.rank(); ++axis)
      std::fill(positions + axis * count + before, positions + axis * count + found, row[axis]);
  }
  return count;
}

template <class T>
int64_t find_nonzero_as(const TensorView& x, int64_t* positions) {
  const auto mask = static_cast<T>(static_cast<T>(-1) >> (is_float(x.type) ? 1 : 0));
  return find_nonzero(x.as<T>(), mask, x.shape, positions);
}

}  // namespace

IndexedMove gather_move(size_t item_bytes) { return copy_for<true>(item_bytes); }

IndexedMove scatter_move(size_t item_bytes, ScatterReduction reduction, DType type) {
  using enum ScatterReduction;
  if (reduction == none) return copy_for<false>(item_bytes);
  if (reduction == add && type == DType::i32) return move<Join<uint32_t, add>>;
  if (reduction == add && type == DType::i64) return move<Join<uint64_t, add>>;
  if (type != DType::f32) return nullptr;
  if (reduction == add) {
    return item_bytes == sizeof(float) ? move<Join<float, add, true>> : move<Join<float, add>>;
  }
  if (reduction == mul) return move<Join<float, mul>>;
  return reduction == max ? move<Join<float, max>> : move<Join<float, min>>;
}

void flatten_tuples(const TensorView& indices, size_t first, size_t count, const Shape& extents,
                    int64_t* positions) {
  const size_t next = first * static_cast<size_t>(extents.rank());
  if (indices.type == DType::i32)
    return flatten(indices.as<int32_t>() + next, count, extents, positions);
  flatten(indices.as<int64_t>() + next, count, extents, positions);
}

int64_t find_nonzero(const TensorView& x, int64_t* positions) {
  switch (element_size(x.type)) {
    case 1: return find_nonzero_as<uint8_t>(x, positions);
    case 2: return find_nonzero_as<uint16_t>(x, positions);
    case 4: return find_nonzero_as<uint32_t>(x, positions);
    default: return find_nonzero_as<uint64_t>(x, positions);
  }
}

}  // namespace skiff
