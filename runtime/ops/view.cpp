// Operators that only give the same bytes another shape, and the one that reads a shape.
#include <algorithm>
#include <cstring>

#include "kernels/selection.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

// The planner makes a view share its input's bytes wherever it can.
class View : public Operator {
 public:
  void infer(const Call& call) final {
    const Shape shape = new_shape(call);
    require(checked_bytes(call.in().type, shape) == call.in().bytes(), "it cannot turn shape ",
            call.in().shape, " into ", shape);
    call.set_output(0, call.in().type, shape);
  }
  void run(const Call& call) final {
    if (call.out().data != call.in().data) {
      std::memmove(call.out().data, call.in().data, call.in().bytes());
    }
  }

 private:
  virtual Shape new_shape(const Call& call) const = 0;
};

// One extent may be -1. With `zero_copies`, a 0 keeps the input's extent.
class Reshape final : public View {
 public:
  explicit Reshape(const Node& node) : zero_copies_(node.attributes.flag("zero_copies")) {}

 private:
  Shape new_shape(const Call& call) const override {
    const Shape& from = call.in().shape;
    Shape shape = call.in(1).integers();
    int open_axis = -1;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0 && zero_copies_ && axis < from.rank()) shape[axis] = from[axis];
      if (shape[axis] == -1 && open_axis < 0) shape[open_axis = axis] = 1;
    }
    if (open_axis < 0) return shape;
    const auto known = static_cast<int64_t>(checked_bytes(DType::u8, shape));
    require(known != 0 && from.elements() % known == 0, "it cannot turn shape ", from, " into ",
            call.in(1).integers());
    shape[open_axis] = from.elements() / known;
    return shape;
  }

  bool zero_copies_;
};

// Without axes, every extent of 1 goes.
class Squeeze final : public View {
  Shape new_shape(const Call& call) const override {
    const Shape& from = call.in().shape;
    const bool all = !call.has_input(1) || call.in(1).elements() == 0;
    const uint32_t axes = all ? 0 : resolve_axes(call.in(1).integers(), from.rank());
    Shape shape;
    for (int axis = 0; axis < from.rank(); ++axis) {
      const bool named = (axes >> axis & 1) != 0;
      require(!named || from[axis] == 1, "axis ", axis, " of ", from, " is not of extent 1");
      if (!named && !(all && from[axis] == 1)) shape.push_back(from[axis]);
    }
    return shape;
  }
};

class Unsqueeze final : public View {
  Shape new_shape(const Call& call) const override {
    const Shape added = call.in(1).integers();
    const int rank = call.in().rank() + added.rank();
    const uint32_t axes = resolve_axes(added, rank);
    Shape shape;
    for (int axis = 0, next = 0; axis < rank; ++axis) {
      shape.push_back((axes >> axis & 1) != 0 ? 1 : call.in().shape[next++]);
    }
    return shape;
  }
};

// To a matrix, whose columns are the axes from `axis` on.
class Flatten final : public View {
 public:
  explicit Flatten(const Node& node) : axis_(node.attributes.integer("axis", 1)) {}

 private:
  Shape new_shape(const Call& call) const override {
    const Shape& from = call.in().shape;
    const int axis = axis_ == from.rank() ? from.rank() : resolve_axis(axis_, from.rank());
    return {from.product(0, axis), from.product(axis, from.rank())};
  }

  int64_t axis_;
};

// The extents of axes [start, end), as int64.
class ShapeOf final : public Operator {
 public:
  explicit ShapeOf(const Node& node) : attributes_(node.attributes) {
    measured_extents(attributes_, {});  // checks them
  }

  void infer(const Call& call) override {
    extents_ = measured_extents(attributes_, call.in().shape);
    call.set_output(0, DType::i64, {extents_.rank()});
  }
  void run(const Call& call) override {
    std::copy(extents_.begin(), extents_.end(), call.out().as<int64_t>());
  }

 private:
  Attributes attributes_;
  Shape extents_;
};

// Its input decides shapes. The plan reads it when the step is reached.
class Measure final : public Operator {
  void infer(const Call& /*call*/) override {}
  void run(const Call& /*call*/) override {}
};

void reshape_extents(const ExtentCall& call) {
  Symbols& symbols = call.symbols;
  const Shape& from = call.in();
  const bool zero_copies = call.node.attributes.flag("zero_copies");
  Shape shape = call.values(1);
  int open_axis = -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    Extent& extent = shape[axis];
    const bool may_copy = zero_copies && axis < from.rank() && extent != from[axis];
    if (!symbols.assume_at_most(may_copy ? 1 : 0, extent)) extent = symbols.fix(extent);
    if (extent == 0 && may_copy) extent = from[axis];
    if (extent == -1) shape[open_axis = axis] = 1;
  }
  const Extent total = symbols.elements(from);
  if (open_axis >= 0) {
    const Extent known = symbols.elements(shape);
    symbols.assume_at_most(1, known);
    shape[open_axis] = symbols.divide(total, known);
  }
  symbols.assume_equal(total, symbols.elements(shape));
  call.out() = shape;
}

void squeeze_extents(const ExtentCall& call) {
  const Shape& from = call.in();
  const uint32_t axes = resolve_axes(call.values(1), from.rank());
  call.out() = {};
  for (int axis = 0; axis < from.rank(); ++axis) {
    const bool may_go = axes == 0 || (axes >> axis & 1) != 0;
    if (may_go && call.symbols.assume_equal(from[axis], 1)) continue;
    if (may_go && !call.symbols.assume_at_most(2, from[axis])) call.symbols.fix(from[axis]);
    call.out().push_back(from[axis]);
  }
}

void unsqueeze_extents(const ExtentCall& call) {
  const uint32_t axes = resolve_axes(call.values(1), call.out().rank());
  for (int axis = 0, next = 0; axis < call.out().rank(); ++axis) {
    if ((axes >> axis & 1) == 0) call.out()[axis] = call.in()[next++];
  }
}

void flatten_extents(const ExtentCall& call) {
  const Shape& from = call.in();
  const int64_t given = call.node.attributes.integer("axis", 1);
  const int axis = given == from.rank() ? from.rank() : resolve_axis(given, from.rank());
  call.out() = {call.symbols.product(from, 0, axis), call.symbols.product(from, axis, from.rank())};
}

bool lower_identity(GraphBuilder& graph, const Node& node) {
  graph.assign(node.output(), node.input(0));
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Identity", .traits = kMovesInput, .lower = lower_identity, .lowers_dynamic = true},
    {.name = "Copy",
     .traits = kTypeBound | kStaysNarrow,
     .never_fold = true,
     .internal = true,
     .extents = same_extents,
     .create = make_copy},
    {.name = "Measure",
     .outputs = {0, 0},
     .never_fold = true,
     .internal = true,
     .create = make<Measure>},
    {.name = "Reshape",
     .traits = kMovesInput | kRestrides,
     .inputs = {2, 2},
     .attributes = "zero_copies",
     .shape_values = input_set(1),
     .view = true,
     .extents = reshape_extents,
     .create = make<Reshape>},
    {.name = "Squeeze",
     .traits = kMovesInput,
     .inputs = {1, 2},
     .shape_values = input_set(1),
     .fixed_values = input_set(1),
     .view = true,
     .extents = squeeze_extents,
     .create = make<Squeeze>},
    {.name = "Unsqueeze",
     .traits = kMovesInput,
     .inputs = {2, 2},
     .shape_values = input_set(1),
     .fixed_values = input_set(1),
     .view = true,
     .extents = unsqueeze_extents,
     .create = make<Unsqueeze>},
    {.name = "Flatten",
     .traits = kMovesInput,
     .attributes = "axis",
     .view = true,
     .extents = flatten_extents,
     .create = make<Flatten>},
    {.name = "Shape",
     .traits = kTypeBound,
     .attributes = "start end",
     .metadata_only = input_set(0),
     .extents = [](const ExtentCall&) {},
     .create = make<ShapeOf>},
};

}  // namespace

std::span<const OpDef> view_ops() { return kept_rows<kOps>(); }

}  // namespace skiff
