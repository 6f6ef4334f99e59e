// Operators that move elements without looking at them.
#include "runtime/ops/movement.h"

#include <algorithm>
#include <cstring>
#include "kernels/reference/access.h"
#include "kernels/selection.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

class Transpose final : public StridedRead {
 public:
  explicit Transpose(const Node& node) : attributes_(node.attributes) {}

  void infer(const Call& call) override {
    const Shape& from = call.in().shape;
    const Shape order = transpose_order(attributes_, from.rank());
    const Shape shape = permuted(from, order);
    set_read(call, shape, shape, permuted(from.strides(), order));
  }

 private:
  Attributes attributes_;
};

class Slice final : public StridedRead {
  void infer(const Call& call) override {
    const auto list = [&](size_t index) {
      return call.has_input(index) ? call.in(index).integers() : Shape();
    };
    const SliceBox box = slice_box(call.in().shape, list(1), list(2), list(3), list(4));
    Shape strides = call.in().shape.strides();
    const int64_t first = box.extents.elements() == 0 ? 0 : dot(box.begin, strides);
    for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] *= box.steps[axis];
    set_read(call, box.extents, box.extents, strides, first);
  }
};

// Broadcasts the input against a shape.
class Expand final : public StridedRead {
  void infer(const Call& call) override {
    const Shape shape = broadcast(call.in().shape, call.in(1).integers());
    set_read(call, shape, shape, broadcast_strides(call.in().shape, shape));
  }
};

// Takes the positions `indices` along `axis`; negative ones count from the end. The first
// `batch_dims` axes are shared between data and indices.
class Gather final : public Operator {
 public:
  explicit Gather(const Node& node)
      : given_axis_(node.attributes.integer("axis", 0)),
        batch_dims_(node.attributes.integer("batch_dims", 0)) {}

  void infer(const Call& call) override {
    const Shape& data = call.in().shape;
    const TensorView& indices = call.in(1);
    require_integers(indices, "indices");
    axis_ = resolve_axis(given_axis_, data.rank());
    require(batch_dims_ >= 0 && batch_dims_ <= std::min(axis_, indices.rank()),
            "batch_dims is out of range");
    const auto shared = static_cast<int>(batch_dims_);
    require(data.slice(0, shared) == indices.shape.slice(0, shared), "data ", data, " and indices ",
            indices.shape, " differ in their batch");
    Shape shape = data.slice(0, axis_);
    shape.append(indices.shape.slice(shared, indices.rank()));
    shape.append(data.slice(axis_ + 1, data.rank()));
    call.set_output(0, call.in().type, shape);
  }

  void run(const Call& call) override {
    const Shape& data = call.in().shape;
    const TensorView& indices = call.in(1);
    const auto shared = static_cast<int>(batch_dims_);
    const int64_t length = data[axis_];
    const int64_t per_batch = data.product(shared, axis_);
    const int64_t count = indices.shape.product(shared, indices.rank());
    const auto block =
        static_cast<size_t>(data.product(axis_ + 1, data.rank())) * element_size(call.in().type);
    std::byte* target = call.out().as<std::byte>();
    for (int64_t outer = 0, end = data.product(0, axis_); outer < end; ++outer) {
      const int64_t first = outer / per_batch * count;
      for (int64_t i = 0; i < count; ++i, target += block) {
        const int64_t index = reference::load_position(indices, first + i, length);
        const auto row = static_cast<size_t>(outer * length + index);
        std::memcpy(target, call.in().as<std::byte>() + row * block, block);
      }
    }
  }

 private:
  int64_t given_axis_;
  int64_t batch_dims_;
  int axis_ = 0;
};

void transpose_extents(const ExtentCall& call) {
  call.out() = permuted(call.in(), transpose_order(call.node.attributes, call.in().rank()));
}

void slice_extents(const ExtentCall& call) {
  call.out() = slice_box_of(call.graph, call.node).extents;
}

void expand_extents(const ExtentCall& call) {
  const Shape wanted = call.values(1);
  for (const Extent extent : wanted) call.symbols.assume_at_most(0, extent);
  call.out() = broadcast(call.symbols, call.in(), wanted);
}

void concat_extents(const ExtentCall& call) {
  Shape shape = call.in();
  const int axis = resolve_axis(call.node.attributes.integer("axis", 0), shape.rank());
  for (size_t index = 1; index < call.node.inputs.size(); ++index) {
    Shape part = call.in(index);
    part[axis] = shape[axis] = call.symbols.add(shape[axis], part[axis]);
    call.symbols.assume_equal(shape, part);
  }
  call.out() = shape;
}

// Where a slice begins on one axis, and its extent.
std::pair<Extent, Extent> slice_axis(Symbols& symbols, Extent length, Extent begin, Extent end,
                                     int64_t step) {
  const bool is_computed = is_symbolic(begin);
  const int64_t shift = step < 0 ? 1 : 0;
  const Extent last = symbols.subtract(length, shift);
  for (Extent* position : {&begin, &end}) {
    if (!is_symbolic(*position)) *position = std::clamp(*position, -kMaxExtent - 1, kMaxExtent);
    if (symbols.assume_at_most(0, *position)) continue;
    symbols.assume_at_most(*position, -1);
    *position = symbols.add(*position, length);
  }
  if (end == kMaxExtent) end = last;
  // A window of a fixed size that moves, or takes the last position, keeps its size in practice.
  const Extent size = symbols.subtract(end, begin);
  const auto is_inside = [&](Extent x) {
    return symbols.example(x) >= -shift && symbols.example(x) <= symbols.example(last);
  };
  const bool keeps_size = (is_computed ? symbols.stage_of(size) <= 0 : size == 1) &&
                          symbols.stage_of(length) <= 0 && is_inside(begin) && is_inside(end);
  for (Extent* position : {&begin, &end}) {
    if (keeps_size) {
      symbols.assume_at_most(-shift, *position);
      symbols.assume_at_most(*position, last);
    } else {
      *position = symbols.minimum(symbols.maximum(*position, -shift), last);
    }
  }
  const Extent distance = step < 0 ? symbols.subtract(begin, end) : symbols.subtract(end, begin);
  const int64_t stride = std::abs(step);
  return {begin, symbols.divide(symbols.add(symbols.maximum(distance, 0), stride - 1), stride)};
}

constexpr OpDef kOps[] = {
    {.name = "Transpose",
     .traits = kMovesInput | kRestrides | kStaysNarrow,
     .attributes = "order",
     .extents = transpose_extents,
     .create = make<Transpose>},
    {.name = "Slice",
     .traits = kMovesInput | kShrinks | kRestrides | kMapsChannels | kStaysNarrow,
     .inputs = {3, 5},
     .shape_values = input_set(1, 2, 3, 4),
     .fixed_values = input_set(3, 4),
     .extents = slice_extents,
     .create = make<Slice>},
    {.name = "Expand",
     .traits = kMovesInput | kRestrides | kStaysNarrow,
     .inputs = {2, 2},
     .shape_values = input_set(1),
     .extents = expand_extents,
     .create = make<Expand>},
    {.name = "Concat",
     .traits = kMovesAllInputs | kMapsChannels | kStaysNarrow,
     .inputs = {1, kAnyNumber},
     .attributes = "axis",
     .extents = concat_extents,
     .create = make<Concat>},
    {.name = "Gather",
     .traits = kMovesInput | kShrinks | kRestrides | kMapsChannels | kStaysNarrow,
     .inputs = {2, 2},
     .attributes = "axis batch_dims",
     .create = make<Gather>},
};

}  // namespace

std::span<const OpDef> movement_ops() { return kept_rows<kOps>(); }

void StridedRead::set_read(const Call& call, const Shape& shape, const Shape& extents,
                           const Shape& strides, int64_t first) {
  checked_bytes(call.in().type, extents);
  call.set_output(0, call.in().type, shape);
  copy_ = {extents, strides, extents.strides(), call.in().type};
  first_ = first;
}

Concat::Concat(const Node& node)
    : axis_(node.attributes.integer("axis", 0)), parts_(node.inputs.size()) {}

void Concat::infer(const Call& call) {
  Shape shape = call.in().shape;
  const int axis = resolve_axis(axis_, shape.rank());
  int64_t total = 0;
  for (const TensorView* part : call.inputs) {
    require_same_type(*part, call.in());
    if (part->rank() == shape.rank()) shape[axis] = part->shape[axis];
    require(part->shape == shape, "shapes ", call.in().shape, " and ", part->shape,
            " cannot be joined along axis ", axis);
    total += shape[axis];
  }
  shape[axis] = total;
  checked_bytes(call.in().type, shape);
  call.set_output(0, call.in().type, shape);

  const Shape strides = shape.strides();
  int64_t offset = 0;
  for (size_t index = 0; index < parts_.size(); ++index) {
    const Shape& part = call.in(index).shape;
    parts_[index] = {{part, part.strides(), strides, call.in().type}, offset};
    offset += part[axis] * strides[axis];
  }
}

void Concat::run(const Call& call) {
  for_each_part(call,
                [](const StridedCopy& copy, const void* from, void* to) { copy.run(from, to); });
}

Shape transpose_order(const Attributes& attributes, int rank) {
  Shape order = attributes.shape("order");
  if (!attributes.has("order")) {
    for (int axis = rank - 1; axis >= 0; --axis) order.push_back(axis);
  }
  require(order.rank() == rank, "order ", order, " does not fit rank ", rank);
  resolve_axes(order, rank);
  for (int64_t& axis : order) axis = resolve_axis(axis, rank);
  return order;
}

SliceBox slice_box_of(const Graph& graph, const Node& slice) {
  const auto list = [&](size_t input) { return integers_of(graph, slice.input(input)); };
  const Shape& shape = graph[slice.input(0)].shape;
  const Shape begins = list(1), ends = list(2), axes = list(3), steps = list(4);
  SliceBox box{Shape::filled(shape.rank(), 0), shape, Shape::filled(shape.rank(), 1)};
  for (int i = 0; i < begins.rank(); ++i) {
    const int axis = resolve_axis(axes.empty() ? i : axes[i], shape.rank());
    const int64_t step =
        steps.empty() ? 1 : std::clamp(graph.symbols->example(steps[i]), -kMaxExtent, kMaxExtent);
    std::tie(box.begin[axis], box.extents[axis]) =
        slice_axis(*graph.symbols, shape[axis], begins[i], ends[i], step);
    box.steps[axis] = box.extents[axis] == 0 || box.extents[axis] == 1 ? 1 : step;
  }
  return box;
}

SliceBox slice_box(const Shape& shape, const Shape& begins, const Shape& ends, const Shape& axes,
                   const Shape& steps) {
  const int count = begins.rank();
  require(ends.rank() == count && (axes.empty() || axes.rank() == count) &&
              (steps.empty() || steps.rank() == count),
          "its begins, ends, axes and steps differ in length");
  resolve_axes(axes, shape.rank());
  SliceBox box{Shape::filled(shape.rank(), 0), shape, Shape::filled(shape.rank(), 1)};
  for (int i = 0; i < count; ++i) {
    const int axis = resolve_axis(axes.empty() ? i : axes[i], shape.rank());
    const int64_t length = shape[axis];
    const int64_t step = steps.empty() ? 1 : std::clamp(steps[i], -kMaxExtent, kMaxExtent);
    require(step != 0, "its step is zero");
    const auto place = [&](int64_t position) {
      const int64_t shift = step < 0 ? 1 : 0;
      return std::clamp(position < 0 ? position + length : position, -shift, length - shift);
    };
    const int64_t distance = (place(ends[i]) - place(begins[i])) * (step < 0 ? -1 : 1);
    box.begin[axis] = place(begins[i]);
    box.extents[axis] = distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0;
    box.steps[axis] = box.extents[axis] > 1 ? step : 1;
  }
  return box;
}

}  // namespace skiff
