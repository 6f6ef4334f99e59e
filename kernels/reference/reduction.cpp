#include "kernels/reference/reduction.h"

#include <cmath>
#include <limits>

#include "kernels/reference/elementwise.h"

namespace skiff::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The elements that reduce to one output.
struct Group {
  const TensorView& x;
  int64_t base;
  const Shape& extents;
  const Shape& strides;

  template <class Visitor>
  void for_each(const Visitor& visit) const {
    if (extents.elements() == 0) return;
    Shape at = Shape::filled(extents.rank(), 0);
    do {
      visit(base + dot(at, strides));
    } while (advance(at, extents));
  }

  template <class Term>
  double fold(BinaryKind kind, double result, const Term& term) const {
    for_each([&](int64_t index) { result = apply(kind, result, term(x.real(index))); });
    return result;
  }
};

double reduce_reals(ReduceKind kind, const Group& group) {
  const auto same = [](double x) { return x; };
  const auto square = [](double x) { return x * x; };
  const auto sum = [&](const auto& term) { return group.fold(BinaryKind::add, 0, term); };
  switch (kind) {
    case ReduceKind::sum: return sum(same);
    case ReduceKind::mean: return sum(same) / static_cast<double>(group.extents.elements());
    case ReduceKind::max: return group.fold(BinaryKind::max, -kInfinity, same);
    case ReduceKind::min: return group.fold(BinaryKind::min, kInfinity, same);
    case ReduceKind::prod: return group.fold(BinaryKind::mul, 1, same);
    case ReduceKind::sum_square: return sum(square);
    case ReduceKind::l1: return sum([](double x) { return std::abs(x); });
    case ReduceKind::l2: return std::sqrt(sum(square));
    case ReduceKind::log_sum: return std::log(sum(same));
    case ReduceKind::log_sum_exp: break;
  }
  const double peak = group.fold(BinaryKind::max, -kInfinity, same);
  if (std::isinf(peak)) return peak;
  return peak + std::log(sum([&](double x) { return std::exp(x - peak); }));
}

// Sums and products wrap, as NumPy's do. Flipping the sign bit orders signed values as unsigned.
int64_t reduce_integers(ReduceKind kind, const Group& group) {
  const DType type = group.x.type;
  const bool is_signed = is_integer(type) && !is_unsigned(type);
  const uint64_t flip = is_signed ? uint64_t{1} << 63 : 0;
  const uint64_t highest = ~uint64_t{0} >> (64 - 8 * element_size(type) + (is_signed ? 1 : 0));
  uint64_t result = kind == ReduceKind::prod ? 1 : 0;
  if (kind == ReduceKind::min) result = highest;
  if (kind == ReduceKind::max && is_signed) result = ~highest;
  group.for_each([&](int64_t index) {
    const auto value = static_cast<uint64_t>(group.x.integer(index));
    if (kind == ReduceKind::sum) {
      result += value;
    } else if (kind == ReduceKind::prod) {
      result *= value;
    } else if (kind == ReduceKind::sum_square) {
      result += value * value;
    } else if (kind == ReduceKind::l1) {
      result += (value & flip) != 0 ? 0 - value : value;
    } else if (((value ^ flip) > (result ^ flip)) == (kind == ReduceKind::max)) {
      result = value;
    }
  });
  return static_cast<int64_t>(result);
}

}  // namespace

void reduce(ReduceKind kind, uint32_t axes, const TensorView& x, const TensorView& y) {
  Shape extents[2];  // kept, reduced
  Shape strides[2];
  const Shape all_strides = x.shape.strides();
  for (int axis = 0; axis < x.rank(); ++axis) {
    extents[axes >> axis & 1].push_back(x.shape[axis]);
    strides[axes >> axis & 1].push_back(all_strides[axis]);
  }
  const bool exact = !is_float(x.type) && kind <= ReduceKind::l1 && kind != ReduceKind::mean;
  Shape at = Shape::filled(extents[0].rank(), 0);
  for (int64_t index = 0, total = y.elements(); index < total; ++index, advance(at, extents[0])) {
    const Group group{x, dot(at, strides[0]), extents[1], strides[1]};
    if (exact) {
      y.set_integer(index, reduce_integers(kind, group));
    } else {
      y.set_real(index, reduce_reals(kind, group));
    }
  }
}

void softmax(const AxisSplit& split, bool logarithm, const TensorView& x, const TensorView& y) {
  const Shape extents{split.length};
  const Shape strides{split.inner};
  for (int64_t line = 0; line < split.outer * split.inner; ++line) {
    const int64_t base = line / split.inner * split.length * split.inner + line % split.inner;
    const Group group{x, base, extents, strides};
    const double peak = reduce_reals(ReduceKind::max, group);
    const double sum = group.fold(BinaryKind::add, 0, [&](double v) { return std::exp(v - peak); });
    group.for_each([&](int64_t index) {
      const double shifted = x.real(index) - peak;
      y.set_real(index, logarithm ? shifted - std::log(sum) : std::exp(shifted) / sum);
    });
  }
}

}  // namespace skiff::reference
