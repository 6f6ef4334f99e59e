#include "runtime/ops/cache.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cache_rows.h"
#include "kernels/dispatch.h"
#include "platform/cpu.h"
#include "platform/interruption.h"
#include "runtime/ops/head_rows.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/undoable.h"

namespace skiff {
namespace {

// CacheAppend(store, length, new, starts?, new_length?) -> the store, and an empty tensor that
// stands for the new state. It writes to the store, behind what counts. With a new length it
// scatters instead: each of the batch is written from its own start on, by default 0, and any other
// new position is zeros. A store of float16 or int8 takes float32 rows; see kernels/cache_rows.h.
class CacheAppend final : public Undoable {
 public:
  explicit CacheAppend(const Node& node)
      : axis_(static_cast<int>(node.attributes.integer("axis"))),
        new_(node),
        kernels_(vector_kernels<CacheRowKernels>(active_isa())) {}

  void infer(const Call& call) override {
    const TensorView& store = call.in();
    new_.infer(call, kNew);
    Shape shape = new_.shape;
    require(shape.rank() == store.rank(), "it cannot append ", shape, " to ", store.shape);
    const int64_t count = shape[axis_];
    before_ = call.in(1).integer(0);
    after_ = call.has_input(kNewLength) ? call.in(kNewLength).integer(0) : before_ + count;
    shape[axis_] = store.shape[axis_];
    if (store.type != call.in(kNew).type)
      shape.back() = stored_row_length(store.type, shape.back());
    require(shape == store.shape && count <= after_ && after_ <= shape[axis_], "the cache ",
            store.shape, " has no room for ", new_.shape);
    if (call.has_input(kStarts)) require_shape(call.in(kStarts), "positions", {shape[0]});
    outer_ = shape.elements() != 0 ? shape.product(0, axis_) : 0;
    row_bytes_ =
        static_cast<size_t>(shape.product(axis_ + 1, shape.rank())) * element_size(store.type);
    call.set_output(0, store.type, shape);
    call.set_output(1, call.in(kNew).type, {0});
  }

  void reshape(const Call& call) override {
    if (!call.has_input(kNewLength)) return;
    const size_t bytes = bytes_of(outer_ * new_.shape[axis_]);
    if (bytes > old_rows_.size()) old_rows_ = Buffer(bytes);
    overwritten_.reserve(static_cast<size_t>(outer_));
  }

  void run(const Call& call) override {
    const TensorView &store = call.in(), &rows = call.in(kNew);
    const int64_t count = new_.shape[axis_];
    for (int64_t outer = 0; outer < outer_; ++outer) {
      std::byte* to = store.as<std::byte>() + bytes_of(outer * store.shape[axis_]);
      to += bytes_of(call.has_input(kNewLength) ? prepare_scatter(call, outer, to) : before_);
      if (store.type == rows.type && !new_.is_strided()) {
        if (count != 0)
          std::memcpy(to, rows.as<std::byte>() + bytes_of(outer * count), bytes_of(count));
        continue;
      }
      for (int64_t row = 0; row < count; ++row, to += row_bytes_) {
        const std::byte* from =
            rows.address(new_.offset(outer / new_.shape[1], outer % new_.shape[1], row));
        if (store.type == rows.type) {
          std::memcpy(to, from, row_bytes_);
        } else {
          kernels_.encode(store.type, static_cast<size_t>(new_.shape.back()),
                          reinterpret_cast<const float*>(from), to);
        }
      }
    }
  }

  void end_run(bool keeps_writes) override {
    for (size_t index = 0; !keeps_writes && index < overwritten_.size(); ++index)
      std::memcpy(overwritten_[index].data(), old_rows_of(index), overwritten_[index].size());
    overwritten_.clear();
  }

 private:
  static constexpr size_t kNew = 2, kStarts = 3, kNewLength = 4;

  size_t bytes_of(int64_t rows) const { return static_cast<size_t>(rows) * row_bytes_; }
  std::byte* old_rows_of(size_t index) const {
    return old_rows_.data() + index * bytes_of(new_.shape[axis_]);
  }

  // Returns the first position to write.
  int64_t prepare_scatter(const Call& call, int64_t outer, std::byte* rows) {
    const int64_t count = new_.shape[axis_];
    const int64_t start =
        call.has_input(kStarts) ? call.in(kStarts).integer(outer / (outer_ / new_.shape[0])) : 0;
    if (start < 0 || start > after_ - count)
      fail(Status::run_failed, count, " positions from ", start, " on do not fit in ", after_);
    if (const size_t bytes = bytes_of(std::clamp<int64_t>(before_ - start, 0, count))) {
      std::memcpy(old_rows_of(overwritten_.size()), rows + bytes_of(start), bytes);
      overwritten_.emplace_back(rows + bytes_of(start), bytes);
    }
    if (start > before_ || start + count < after_)
      std::memset(rows + bytes_of(before_), 0, bytes_of(after_ - before_));
    return start;
  }

  int axis_;
  HeadRows new_;
  const CacheRowKernels& kernels_;
  int64_t before_ = 0, after_ = 0, outer_ = 0;
  size_t row_bytes_ = 0;
  std::vector<std::span<std::byte>> overwritten_;  // in this run
  Buffer old_rows_;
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
    const TensorView &from = call.in(), &to = call.out();
    const int64_t inner = to.shape.product(axis_ + 1, to.rank()), row = to.shape[axis_] * inner;
    for (int64_t outer = 0, end = to.shape.product(0, axis_); outer < end; ++outer) {
      std::memcpy(to.address(outer * row), from.address(outer * from.shape[axis_] * inner),
                  static_cast<size_t>(row) * element_size(to.type));
    }
  }

 private:
  int axis_;
};

constexpr OpDef kOps[] = {
    {.name = "CacheAppend",
     .inputs = {3, 5},
     .outputs = {2, 2},
     .attributes = "axis shape source",
     .shape_values = input_set(1, 4),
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
