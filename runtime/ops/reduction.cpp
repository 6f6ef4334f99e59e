#include "runtime/ops/reduction.h"

#include "kernels/selection.h"

namespace skiff {
namespace {

constexpr OpDef kOps[] = {
    {.name = "Reduce",
     .traits = kShrinks,
     .inputs = {1, 2},
     .attributes = "kind keep_dims from_axis empty_axes_keep",
     .shape_values = input_set(1),
     .fixed_values = input_set(1),
     .create = make<Reduce>},
    {.name = "Softmax",
     .attributes = "axis flatten log",
     .in_place = input_set(0),
     .create = make<Softmax>},
};

}  // namespace

std::span<const OpDef> reduction_ops() { return kept_rows<kOps>(); }

Reduce::Reduce(const Node& node)
    : kind_(node.attributes.choice<ReduceKind>("kind", kReduceWords)),
      keep_dims_(node.attributes.flag("keep_dims")),
      empty_axes_keep_(node.attributes.flag("empty_axes_keep")) {
  if (node.attributes.has("from_axis")) from_axis_ = node.attributes.integer("from_axis");
}

uint32_t Reduce::reduced_axes(const Shape& given, int rank) const {
  const uint32_t all = (uint32_t{1} << rank) - 1;
  if (from_axis_) {
    const int first = *from_axis_ == rank ? rank : resolve_axis(*from_axis_, rank);
    return all >> first << first;
  }
  return given.empty() && !empty_axes_keep_ ? all : resolve_axes(given, rank);
}

void Reduce::infer(const Call& call) {
  const TensorView& x = call.in();
  axes_ = reduced_axes(call.has_input(1) ? call.in(1).integers() : Shape(), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = (axes_ >> axis & 1) != 0;
    if (!reduced || keep_dims_) shape.push_back(reduced ? 1 : x.shape[axis]);
  }
  call.set_output(0, x.type, shape);
}

void Reduce::run(const Call& call) {
  use_reference<has_steps_of("Reduce")>();
  reference::reduce(kind_, axes_, call.in(), call.out());
}

Softmax::Softmax(const Node& node)
    : axis_(node.attributes.integer("axis", -1)),
      flatten_(node.attributes.flag("flatten")),
      logarithm_(node.attributes.flag("log")) {}

void Softmax::infer(const Call& call) {
  const TensorView& x = call.in();
  require_float(x);
  const int axis = resolve_axis(axis_, x.rank());
  split_ = AxisSplit::of(x.shape, axis, flatten_ ? x.rank() : axis + 1);
  call.set_output(0, x.type, x.shape);
}

void Softmax::run(const Call& call) {
  use_reference<has_steps_of("Softmax")>();
  reference::softmax(split_, logarithm_, call.in(), call.out());
}

}  // namespace skiff
