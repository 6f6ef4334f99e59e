// Operators that pick or place elements by positions that arrive as data.
#include <algorithm>

#include "kernels/reference/access.h"
#include "kernels/reference/elementwise.h"
#include "kernels/reference/reduction.h"
#include "kernels/scatter_reduction.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/window.h"

namespace skiff {
namespace {

using reference::copy_elements;
using reference::load_position;

void copy_unless_in_place(const Call& call) {
  if (call.out().data == call.in().data) return;
  copy_elements(call.in(), 0, call.out(), 0, call.in().elements());
}

// Input 1 has the data's rank. Each of its elements replaces its own position along "axis".
class ElementIndexing : public Operator {
 protected:
  explicit ElementIndexing(const Node& node) : given_axis_(node.attributes.integer("axis", 0)) {}

  void check_indices(const Call& call) {
    const Shape& data = call.in().shape;
    const TensorView& indices = call.in(1);
    require_integers(indices, "indices");
    require_rank(indices, "indices", data.rank());
    axis_ = resolve_axis(given_axis_, data.rank());
    for (int axis = 0; axis < data.rank(); ++axis) {
      require(axis == axis_ || indices.shape[axis] <= data[axis], "its indices ", indices.shape,
              " are larger than its data ", data);
    }
  }

  // Calls visit(element of the indices, element of the data).
  template <class Visit>
  void for_each(const Call& call, const Visit& visit) const {
    const TensorView& indices = call.in(1);
    const int64_t length = call.in().shape[axis_];
    Shape strides = call.in().shape.strides();
    const int64_t step = strides[axis_];
    strides[axis_] = 0;
    const Shape rows = indices.shape.slice(0, indices.rank() - 1);
    Shape row = Shape::filled(rows.rank(), 0);
    for (int64_t index = 0, total = indices.elements(); index < total; advance(row, rows)) {
      int64_t place = dot(row, strides);
      for (const int64_t end = index + indices.shape.back(); index < end; ++index) {
        visit(index, place + load_position(indices, index, length) * step);
        place += strides.back();
      }
    }
  }

 private:
  int64_t given_axis_;
  int axis_ = 0;
};

class GatherElements final : public ElementIndexing {
 public:
  explicit GatherElements(const Node& node) : ElementIndexing(node) {}

  void infer(const Call& call) override {
    check_indices(call);
    call.set_output(0, call.in().type, call.in(1).shape);
  }
  void run(const Call& call) override {
    for_each(call, [&](int64_t index, int64_t place) {
      copy_elements(call.in(), place, call.out(), index);
    });
  }
};

class ScatterElements final : public ElementIndexing {
 public:
  explicit ScatterElements(const Node& node)
      : ElementIndexing(node),
        reduction_(node.attributes.choice<ScatterReduction>("reduction", kScatterReductionWords)) {}

  void infer(const Call& call) override {
    check_indices(call);
    require_same_type(call.in(), call.in(2));
    require_shape(call.in(2), "updates", call.in(1).shape);
    call.set_output(0, call.in().type, call.in().shape);
  }

  void run(const Call& call) override {
    copy_unless_in_place(call);
    TensorView target{nullptr, call.in().type, {}};
    TensorView update = target;
    for_each(call, [&](int64_t index, int64_t place) {
      if (reduction_ == ScatterReduction::none)
        return copy_elements(call.in(2), index, call.out(), place);
      target.data = call.out().address(place);
      update.data = call.in(2).address(index);
      reference::binary(binary_kind_of(reduction_), target, update, target);
    });
  }

 private:
  ScatterReduction reduction_;
};

// Writes input 1 into a copy of input 0 along "axis", from a position for each sample (input 2).
class TensorScatter final : public Operator {
 public:
  explicit TensorScatter(const Node& node)
      : axis_(node.attributes.integer("axis", -2)),
        circular_(node.attributes.choice<int>("mode", "linear circular") == 1) {}

  void infer(const Call& call) override {
    Shape shape = call.in().shape;
    const int axis = resolve_axis(axis_, shape.rank());
    require(axis > 0, "its axis is the batch");
    call.set_output(0, call.in().type, shape);
    cache_ = AxisSplit::of(shape, axis, axis + 1);
    require_same_type(call.in(), call.in(1));
    require_rank(call.in(1), "update", shape.rank());
    shape[axis] = written_ = std::min(call.in(1).shape[axis], cache_.length);
    require_shape(call.in(1), "update", shape);
    if (!call.has_input(2)) return;
    require_integers(call.in(2), "positions");
    require_shape(call.in(2), "positions", {shape[0]});
  }

  void run(const Call& call) override {
    copy_unless_in_place(call);
    const auto [rows, length, inner] = cache_;
    for (int64_t row = 0; row < rows; ++row) {
      int64_t first = call.has_input(2) ? call.in(2).integer(row / (rows / call.in().shape[0])) : 0;
      if (circular_) {
        first = (first % length + length) % length;
      } else if (first < 0 || first > length - written_) {
        fail(Status::run_failed, written_, " positions from ", first, " on do not fit in ", length);
      }
      for (int64_t i = 0; i < written_; ++i) {
        copy_elements(call.in(1), (row * written_ + i) * inner, call.out(),
                      (row * length + (first + i) % length) * inner, inner);
      }
    }
  }

 private:
  int64_t axis_;
  bool circular_;
  AxisSplit cache_;
  int64_t written_ = 0;
};

// Reverses the first lengths[b] steps of each sample b.
class ReverseSequence final : public Operator {
 public:
  explicit ReverseSequence(const Node& node)
      : given_batch_(node.attributes.integer("batch_axis", 1)),
        given_time_(node.attributes.integer("time_axis", 0)) {}

  void infer(const Call& call) override {
    const Shape& shape = call.in().shape;
    batch_ = resolve_axis(given_batch_, shape.rank());
    time_ = resolve_axis(given_time_, shape.rank());
    require(batch_ != time_, "its batch and time axes are the same");
    require_integers(call.in(1), "lengths");
    require_shape(call.in(1), "lengths", {shape[batch_]});
    call.set_output(0, call.in().type, shape);
  }

  void run(const Call& call) override {
    const Shape& shape = call.in().shape;
    const Shape strides = shape.strides();
    const int64_t block = strides[std::max(batch_, time_)];
    for (int64_t place = 0, total = shape.elements(); place < total; place += block) {
      const int64_t length = call.in(1).integer(place / strides[batch_] % shape[batch_]);
      if (length < 0 || length > shape[time_]) {
        fail(Status::run_failed, "length ", length, " is out of range for ", shape[time_],
             " steps");
      }
      const int64_t step = place / strides[time_] % shape[time_];
      const int64_t shift = step < length ? length - 1 - 2 * step : 0;
      copy_elements(call.in(), place + shift * strides[time_], call.out(), place, block);
    }
  }

 private:
  int64_t given_batch_, given_time_;
  int batch_ = 0, time_ = 0;
};

// Inputs are values [N, C, spatial...], their positions as Pool gave them, and optionally a larger
// shape. Positions count within that shape, as the pooling made them.
bool lower_max_unpool(GraphBuilder& graph, const Node& node) {
  const Tensor& x = graph[node.input(0)];
  const int rank = x.shape.rank();
  Symbols& symbols = graph.symbols();
  const Shape channels_last =
      permuted(symbols.example(x.shape), order_to_canonical("NC*", rank, 'N', 'C'));
  Window window = WindowAttributes(node.attributes)
                      .transposed(channels_last, node.attributes.shape("kernel"), {}, {});
  Shape shape = x.shape.slice(0, 2);
  for (int index = 0; index < rank - 2; ++index) {
    const WindowAxis& axis = window_axis(window, rank - 2, index);
    const Extent more = symbols.subtract(x.shape[2 + index], axis.input);
    shape.push_back(symbols.add(symbols.multiply(more, axis.stride), axis.output));
  }
  const TensorId extents = node.input(2) != kAbsent ? node.input(2) : graph.integers(shape);
  const TensorId zeros = graph.op("Expand", {graph.scalar(0, x.type), extents});
  const Shape& given = graph[zeros].shape;
  require(given.rank() == rank && symbols.assume_equal(given.slice(0, 2), shape.slice(0, 2)),
          "its output shape ", symbols.example(given), " does not fit its input ",
          symbols.example(x.shape));
  const auto flat = [&](TensorId id) {
    return graph.reshape(id, {symbols.elements(graph[id].shape)});
  };
  const TensorId result =
      graph.op("ScatterElements", {flat(zeros), flat(node.input(1)), flat(node.input(0))});
  graph.assign(node.output(), graph.reshape(result, given));
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "GatherElements",
     .traits = kMovesInput | kShrinks | kStaysNarrow,
     .inputs = {2, 2},
     .attributes = "axis",
     .create = make<GatherElements>},
    {.name = "ScatterElements",
     .inputs = {3, 3},
     .attributes = "axis reduction",
     .in_place = input_set(0),
     .create = make<ScatterElements>},
    {.name = "TensorScatter",
     .traits = kStaysNarrow,
     .inputs = {2, 3},
     .attributes = "axis mode",
     .in_place = input_set(0),
     .create = make<TensorScatter>},
    {.name = "ReverseSequence",
     .inputs = {2, 2},
     .attributes = "batch_axis time_axis",
     .create = make<ReverseSequence>},
    {.name = "MaxUnpool",
     .inputs = {2, 3},
     .attributes = "kernel strides pads",
     .shape_values = input_set(2),
     .lower = lower_max_unpool,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> elements_ops() { return kOps; }

}  // namespace skiff
