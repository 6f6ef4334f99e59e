#include "kernels/tensor_view.h"

#include <algorithm>

#include "platform/error.h"

namespace skiff {

Shape::Shape(std::span<const int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

Shape Shape::filled(int rank, int64_t value) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(value);
  return shape;
}

void Shape::push_back(int64_t value) {
  if (rank_ == kMaxRank) fail(Status::limit_exceeded, "more than ", kMaxRank, " dimensions");
  values_[rank_++] = value;
}

void Shape::append(const Shape& more) {
  for (const int64_t value : more) push_back(value);
}

Shape Shape::slice(int first, int last) const {
  Shape part;
  for (int axis = first; axis < last; ++axis) part.push_back(values_[axis]);
  return part;
}

int64_t Shape::product(int first, int last) const {
  int64_t result = 1;
  for (int axis = first; axis < last; ++axis) {
    if (values_[axis] < 0) return -1;
    result *= values_[axis];
  }
  return result;
}

Shape Shape::strides() const {
  Shape result = *this;
  int64_t stride = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    result[axis] = stride;
    stride *= values_[axis];
  }
  return result;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(begin(), end(), other.begin(), other.end());
}

void append_text(std::string& out, const Shape& shape) {
  out += '[';
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis > 0) out += ',';
    is_symbolic(shape[axis]) ? out.push_back('?') : append_number(out, shape[axis]);
  }
  out += ']';
}

size_t checked_bytes(DType type, const Shape& shape) {
  // Empty tensors are checked too, so that no product over some of the axes can overflow.
  auto bytes = static_cast<int64_t>(element_size(type));
  bool empty = false;
  for (const int64_t extent : shape) {
    require(extent >= 0, "shape ", shape, " has a negative extent");
    if (extent > kMaxExtent ||
        __builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes)) {
      fail(Status::limit_exceeded, "shape ", shape, " is too large");
    }
    empty = empty || extent == 0;
  }
  if (!empty) return checked_size(bytes);
  // They take no bytes, so no limit would bound a loop or a buffer that follows their other
  // extents.
  constexpr int64_t kMostAroundEmpty = 1 << 26;
  if (bytes > kMostAroundEmpty * static_cast<int64_t>(element_size(type))) {
    fail(Status::limit_exceeded, "shape ", shape, " is too large, though it is empty");
  }
  return 0;
}

bool advance(Shape& position, const Shape& extents) {
  for (int axis = extents.rank() - 1; axis >= 0; --axis) {
    if (++position[axis] < extents[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

int64_t dot(const Shape& position, const Shape& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < position.rank(); ++axis) offset += position[axis] * strides[axis];
  return offset;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& extent = result[axis + result.rank() - shorter.rank()];
    require(extent == shorter[axis] || extent == 1 || shorter[axis] == 1, "shapes ", a, " and ", b,
            " do not broadcast");
    if (extent == 1) extent = shorter[axis];
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  Shape result = Shape::filled(to.rank(), 0);
  const Shape strides = from.strides();
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from[axis] != 1) result[axis + to.rank() - from.rank()] = strides[axis];
  }
  return result;
}

Shape permuted(const Shape& values, const Shape& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(values[static_cast<int>(axis)]);
  return result;
}

Shape inverse_order(const Shape& order) {
  Shape result = order;
  for (int axis = 0; axis < order.rank(); ++axis) result[static_cast<int>(order[axis])] = axis;
  return result;
}

Shape identity_order(int rank) {
  Shape order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

double TensorView::real(int64_t index) const {
  if (type == DType::f32) return as<float>()[index];
  if (type == DType::f64) return as<double>()[index];
  double value = 0;
  load_elements(type, address(index), 1, &value);
  return value;
}

int64_t TensorView::integer(int64_t index) const {
  if (type == DType::i64) return as<int64_t>()[index];
  if (type == DType::i8) return as<int8_t>()[index];
  if (type == DType::u8) return as<uint8_t>()[index];
  int64_t value = 0;
  load_elements(type, address(index), 1, &value);
  return value;
}

void TensorView::set_real(int64_t index, double value) const {
  store_elements(type, &value, 1, address(index));
}

void TensorView::set_integer(int64_t index, int64_t value) const {
  store_elements(type, &value, 1, address(index));
}

Shape TensorView::integers() const {
  require(is_integer(type), "extents and axes must be integers, not ", type);
  Shape values;
  for (int64_t i = 0, count = elements(); i < count; ++i) values.push_back(integer(i));
  return values;
}

}  // namespace skiff
