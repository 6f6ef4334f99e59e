#include "kernels/reference/normalization.h"

#include <cmath>

namespace skiff::reference {

void normalize(const Normalization& how, const TensorView& x, const TensorView* scale,
               const TensorView* bias, const TensorView* residual, const TensorView& y) {
  // The tensor is a grid of boxes, each with statistics of its own.
  Shape box = Shape::filled(x.rank(), 1);
  Shape grid = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == how.channel_axis) box[axis] = how.group;
    if ((how.axes >> axis & 1) != 0) box[axis] = x.shape[axis];
    grid[axis] /= box[axis];
  }
  const auto count = static_cast<double>(box.elements());
  const Shape strides = x.shape.strides();
  const Shape scale_strides = broadcast_strides(scale ? scale->shape : Shape(), x.shape);
  const Shape bias_strides = broadcast_strides(bias ? bias->shape : Shape(), x.shape);

  Shape cell = Shape::filled(x.rank(), 0);
  const auto for_each = [&](const auto& visit) {
    Shape within = Shape::filled(x.rank(), 0);
    Shape at = within;
    do {
      for (int axis = 0; axis < x.rank(); ++axis) at[axis] = cell[axis] * box[axis] + within[axis];
      const int64_t index = dot(at, strides);
      visit(x.real(index) + (residual ? residual->real(index) : 0), at);
    } while (advance(within, box));
  };
  do {
    double sum = 0;
    if (how.centers) for_each([&](double value, const Shape&) { sum += value; });
    const double mean = sum / count;
    double squares = 0;
    for_each([&](double value, const Shape&) { squares += (value - mean) * (value - mean); });
    const double deviation = std::sqrt(squares / count + how.epsilon);
    for_each([&](double value, const Shape& at) {
      value = (value - mean) / deviation;
      if (scale) value *= scale->real(dot(at, scale_strides));
      if (bias) value += bias->real(dot(at, bias_strides));
      y.set_real(dot(at, strides), value);
    });
  } while (advance(cell, grid));
}

}  // namespace skiff::reference
