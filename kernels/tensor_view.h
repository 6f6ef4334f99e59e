// What a kernel sees of a tensor: a pointer, an element type and extents. Elements are row-major.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "kernels/element_type.h"

namespace skiff {

inline constexpr int kMaxRank = 12;
// With extents below 2^31, the product of any two fits in int64_t.
inline constexpr int64_t kMaxExtent = INT32_MAX;

// While a model compiles, an extent may be the handle of an expression (runtime/graph/symbols.h).
// Kernels never see one.
inline constexpr int64_t kFirstHandle = INT64_MIN / 4 * 3;
constexpr bool is_symbolic(int64_t extent) { return extent >> 32 == kFirstHandle >> 32; }

// Up to kMaxRank integers without an allocation: extents, and also strides, axes and positions.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(std::span(values.begin(), values.size())) {}
  explicit Shape(std::span<const int64_t> values);
  static Shape filled(int rank, int64_t value);

  int rank() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& back() { return values_[rank_ - 1]; }
  int64_t back() const { return values_[rank_ - 1]; }
  int64_t* begin() { return values_; }
  int64_t* end() { return values_ + rank_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + rank_; }

  // Fails beyond kMaxRank.
  void push_back(int64_t value);
  void append(const Shape& more);
  // Axes [first, last).
  Shape slice(int first, int last) const;

  // Unchecked products: every tensor's shape has passed checked_bytes(). They are -1 where an
  // extent is not a known number.
  int64_t elements() const { return product(0, rank_); }
  int64_t product(int first, int last) const;
  Shape strides() const;

  bool operator==(const Shape& other) const;

 private:
  int rank_ = 0;
  int64_t values_[kMaxRank] = {};
};

void append_text(std::string& out, const Shape& shape);

// The size of a tensor. Fails on a negative or huge extent and on overflow.
size_t checked_bytes(DType type, const Shape& shape);

// Steps `position` through `extents` in row-major order; false once it has wrapped around.
bool advance(Shape& position, const Shape& extents);
int64_t dot(const Shape& position, const Shape& strides);

// NumPy's rule. Fails where the shapes do not fit.
Shape broadcast(const Shape& a, const Shape& b);
// Strides with which a tensor of shape `from` is read at the positions of `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);

// result[i] = values[order[i]]
Shape permuted(const Shape& values, const Shape& order);
Shape inverse_order(const Shape& order);
Shape identity_order(int rank);

struct TensorView {
  void* data = nullptr;
  DType type = DType::unknown;
  Shape shape;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  int rank() const { return shape.rank(); }
  int64_t elements() const { return shape.elements(); }
  size_t bytes() const { return static_cast<size_t>(elements()) * element_size(type); }
  std::byte* address(int64_t index) const {
    return as<std::byte>() + index * static_cast<int64_t>(element_size(type));
  }

  // One element of any type, for reference kernels and for operands that hold parameters.
  double real(int64_t index) const;
  int64_t integer(int64_t index) const;
  void set_real(int64_t index, double value) const;
  void set_integer(int64_t index, int64_t value) const;
  // All elements, where they are extents or axes.
  Shape integers() const;
};

}  // namespace skiff
