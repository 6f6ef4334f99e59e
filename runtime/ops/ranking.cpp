#include "runtime/ops/ranking.h"

#include "kernels/reference/ranking.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

// Detectors ask for min(count, limit). Where that equals the count in the example, trials would
// guard that it always does, and each such node could need a plan of its own.
void top_k_extents(const ExtentCall& call) {
  Shape shape = call.in();
  const int axis = resolve_axis(call.node.attributes.integer("axis", -1), shape.rank());
  if (is_float(call.graph[call.node.input(1)].type)) return call.by_trial();
  const Extent k = call.values(1)[0];
  call.symbols.assume_at_most(0, k);
  shape[axis] = k;
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    if (call.node.output(index) != kAbsent) call.outputs[index] = shape;
  }
}

constexpr OpDef kOps[] = {
    {.name = "ArgReduce",
     .attributes = "kind axis keep_dims select_last_index",
     .create = make<ArgReduce>},
    {.name = "TopK",
     .inputs = {2, 2},
     .outputs = {1, 2},
     .attributes = "axis largest",
     .shape_values = input_set(1),
     .extents = top_k_extents,
     .create = make<TopK>},
};

}  // namespace

std::span<const OpDef> ranking_ops() { return kOps; }

ArgReduce::ArgReduce(const Node& node)
    : axis_(node.attributes.integer("axis", 0)),
      smallest_(node.attributes.choice<int>("kind", "max min") == 1),
      keep_dims_(node.attributes.flag("keep_dims")),
      last_(node.attributes.flag("select_last_index")) {}

void ArgReduce::infer(const Call& call) {
  const Shape& from = call.in().shape;
  const int axis = resolve_axis(axis_, from.rank());
  split_ = AxisSplit::of(from, axis, axis + 1);
  require(split_.length > 0 || split_.outer * split_.inner == 0, "axis ", axis, " is empty");
  Shape shape = from.slice(0, axis);
  if (keep_dims_) shape.push_back(1);
  shape.append(from.slice(axis + 1, from.rank()));
  call.set_output(0, DType::i64, shape);
}

void ArgReduce::run(const Call& call) {
  reference::arg_reduce(split_, smallest_, last_, call.in(), call.out().as<int64_t>());
}

TopK::TopK(const Node& node)
    : axis_(node.attributes.integer("axis", -1)), largest_(node.attributes.flag("largest", true)) {}

void TopK::infer(const Call& call) {
  Shape shape = call.in().shape;
  const int axis = resolve_axis(axis_, shape.rank());
  split_ = AxisSplit::of(shape, axis, axis + 1);
  k_ = single_integer(call.in(1), "k");
  require(k_ >= 0 && k_ <= split_.length, "it cannot take ", k_, " of ", split_.length);
  shape[axis] = k_;
  call.set_output(0, call.in().type, shape);
  call.set_output(1, DType::i64, shape);
}

size_t TopK::scratch_bytes(const Call& /*call*/) const {
  return checked_size(split_.length * int64_t{sizeof(reference::Ranked)});
}

void TopK::run(const Call& call) {
  reference::top_k(split_, k_, largest_, call.in(), call.out(0).data,
                   call.has_output(1) ? call.out(1).as<int64_t>() : nullptr,
                   reinterpret_cast<reference::Ranked*>(call.scratch));
}

}  // namespace skiff
