// Float kernels for tensors that are stored in float16 or bfloat16.
//
// Some files of simd/ are written over the type Stored, and compiled once more for each of those
// two. They convert as they load and store, and compute in float32. A third build, for aarch64,
// computes in float16. All fill the same tables, whose pointers to elements are therefore void.
#pragma once

#include "kernels/dispatch.h"
#include "kernels/element_type.h"

namespace skiff {

constexpr bool is_narrow_float(DType type) { return type == DType::f16 || type == DType::bf16; }

// False in a selective build that has left them out.
bool has_narrow_kernels();

// Defined by SKIFF_STORED_TABLE in simd/stored.h.
template <class Table, Isa, DType>
const Table& narrow_table();

// These two are instantiated in stored_types.cpp.
template <class Table>
const Table& narrow_kernels(Isa isa, DType type);
template <class Table>
const Table& fastest_narrow_kernels(Isa isa, DType type);

// The kernels that compute in float32.
template <class Table>
const Table& stored_kernels(Isa isa, DType type) {
  return type == DType::f32 ? vector_kernels<Table>(isa) : narrow_kernels<Table>(isa, type);
}

// For kernels without long sums, which compute in float16 where `isa` can.
template <class Table>
const Table& fastest_kernels(Isa isa, DType type) {
  return type == DType::f32 ? vector_kernels<Table>(isa) : fastest_narrow_kernels<Table>(isa, type);
}

// Between matrices of 16 bits and of float32. Strides count elements.
struct ConversionKernels {
  void (*widen)(size_t rows, size_t columns, const void* from, ptrdiff_t from_row, float* to,
                ptrdiff_t to_row);
  void (*narrow)(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, void* to,
                 ptrdiff_t to_row);
};

// The address of an element, where its size is known only in a run. Null stays null.
class ElementSize {
 public:
  explicit ElementSize(DType type) : bytes_(type == DType::f32 ? 4 : 2) {}

  [[gnu::always_inline]] size_t bytes() const { return bytes_; }
  template <class Index>
  [[gnu::always_inline]] const void* at(const void* first, Index index) const {
    return first != nullptr ? static_cast<const std::byte*>(first) + distance(index) : nullptr;
  }
  template <class Index>
  [[gnu::always_inline]] void* at(void* first, Index index) const {
    return first != nullptr ? static_cast<std::byte*>(first) + distance(index) : nullptr;
  }

 private:
  template <class Index>
  [[gnu::always_inline]] ptrdiff_t distance(Index index) const {
    return static_cast<ptrdiff_t>(index) * static_cast<ptrdiff_t>(bytes_);
  }

  size_t bytes_;
};

}  // namespace skiff
