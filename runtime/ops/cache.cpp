#include "runtime/ops/cache.h"

#include <cstring>

#include "platform/interruption.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

// Copies `length` positions along `axis` between tensors that differ only in that extent.
void copy_positions(const TensorView& from, const TensorView& to, int axis, int64_t first,
                    int64_t length) {
  const int64_t inner = to.shape.product(axis + 1, to.rank());
  const size_t bytes = static_cast<size_t>(length * inner) * element_size(to.type);
  for (int64_t outer = 0, end = to.shape.product(0, axis); bytes != 0 && outer < end; ++outer) {
    std::memcpy(to.address((outer * to.shape[axis] + first) * inner),
                from.address(outer * from.shape[axis] * inner), bytes);
  }
}

// CacheAppend(store, length, new) -> the store, and an empty tensor that stands for the new state.
// It writes to the store, behind what counts.
class CacheAppend final : public Operator {
 public:
  explicit CacheAppend(const Node& node)
      : axis_(static_cast<int>(node.attributes.integer("axis"))) {}

  void infer(const Call& call) override {
    Shape shape = call.in(2).shape;
    require(shape.rank() == call.in().rank(), "it cannot append ", shape, " to ", call.in().shape);
    const int64_t length = call.in(1).integer(0) + shape[axis_];
    shape[axis_] = call.in().shape[axis_];
    require(shape == call.in().shape && length <= shape[axis_], "the cache ", call.in().shape,
            " has no room for ", call.in(2).shape);
    call.set_output(0, call.in().type, shape);
    call.set_output(1, call.in().type, {0});
  }
  void run(const Call& call) override {
    copy_positions(call.in(2), call.in(), axis_, call.in(1).integer(0), call.in(2).shape[axis_]);
  }

 private:
  int axis_;
};

// CacheRead(store, length) -> what counts. As CacheView, that is already in one piece.
class CacheRead final : public Operator {
 public:
  explicit CacheRead(const Node& node) : axis_(static_cast<int>(node.attributes.integer("axis"))) {}

  void infer(const Call& call) override {
    Shape shape = call.in().shape;
    shape[axis_] = call.in(1).integer(0);
    call.set_output(0, call.in().type, shape);
  }
  void run(const Call& call) override {
    copy_positions(call.in(), call.out(), axis_, 0, call.in(1).integer(0));
  }

 private:
  int axis_;
};

constexpr OpDef kOps[] = {
    {.name = "CacheAppend",
     .inputs = {3, 3},
     .outputs = {2, 2},
     .attributes = "axis",
     .shape_values = input_set(1),
     .view = true,
     .never_fold = true,
     .has_effect = true,
     .internal = true,
     .create = make<CacheAppend>},
    {.name = "CacheRead",
     .traits = kRestrides,
     .inputs = {2, 2},
     .attributes = "axis",
     .shape_values = input_set(1),
     .never_fold = true,
     .internal = true,
     .create = make<CacheRead>},
    {.name = "CacheView",
     .inputs = {2, 2},
     .attributes = "axis",
     .shape_values = input_set(1),
     .view = true,
     .never_fold = true,
     .internal = true,
     .create = make<CacheRead>},
    {.name = "CacheMatMul",
     .inputs = {3, 3},
     .attributes = "transpose_b grows_in_rows group scale",
     .shape_values = input_set(2),
     .never_fold = true,
     .internal = true,
     .create = make<CacheMatMul>},
};

}  // namespace

std::span<const OpDef> cache_ops() { return kOps; }

CacheMatMul::CacheMatMul(const Node& node)
    : transpose_b_(node.attributes.flag("transpose_b")),
      grows_in_rows_(node.attributes.flag("grows_in_rows")),
      group_(node.attributes.integer("group")) {
  product_.scale = static_cast<float>(node.attributes.real("scale", 1));
}

void CacheMatMul::infer(const Call& call) {
  const Shape& store = call.in(1).shape;
  const int batch = store.rank() - 2;
  const int64_t rows = grows_in_rows_ ? call.in(2).integer(0) : store[batch];
  const int64_t columns = grows_in_rows_ ? store.back() : call.in(2).integer(0);
  Shape shape = call.in().shape;
  require(shape.rank() >= 2 && shape.back() == (transpose_b_ ? columns : rows) &&
              shape.product(0, shape.rank() - 2) == store.product(0, batch) * group_,
          "it cannot multiply ", shape, " by a cache of ", rows, " by ", columns);
  shape.back() = transpose_b_ ? rows : columns;
  call.set_output(0, DType::f32, shape);
  product_.rows = static_cast<size_t>(rows);
  product_.columns = static_cast<size_t>(columns);
  product_.row_stride = static_cast<size_t>(store.back());
  rows_per_matrix_ = shape[shape.rank() - 2] * group_;
  matrix_elements_ = store[batch] * store.back();
}

MatrixVector CacheMatMul::row(const Call& call, int64_t index) const {
  MatrixVector product = product_;
  product.matrix = call.in(1).as<float>() + index / rows_per_matrix_ * matrix_elements_;
  product.x = call.in().as<float>() + index * call.in().shape.back();
  product.y = call.out().as<float>() + index * call.out().shape.back();
  return product;
}

void CacheMatMul::run(const Call& call) {
  const auto length = static_cast<size_t>(call.out().shape.back());
  const auto depth = static_cast<size_t>(call.in().shape.back());
  WorkMeter meter;
  for (int64_t index = 0; index < call.out().shape.product(0, call.out().rank() - 1); ++index) {
    const MatrixVector p = row(call, index);
    for (size_t n = 0; n < length; ++n) {
      meter.add(static_cast<int64_t>(depth));
      double sum = 0;
      for (size_t k = 0; k < depth; ++k) {
        sum +=
            double{p.x[k]} * p.matrix[transpose_b_ ? n * p.row_stride + k : k * p.row_stride + n];
      }
      p.y[n] = static_cast<float>(sum * p.scale);
    }
  }
}

double CacheMatMul::multiply_adds(const Call& call) const {
  return static_cast<double>(call.out().elements()) * static_cast<double>(call.in().shape.back());
}

}  // namespace skiff
