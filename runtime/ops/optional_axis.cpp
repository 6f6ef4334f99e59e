// Shape and Reshape with an "axis" that may be absent.
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

bool lower_shape(GraphBuilder& graph, const Node& node) {
  Attributes range;
  if (node.attributes.has("axis")) {
    const int axis =
        resolve_axis(node.attributes.integer("axis"), graph[node.input(0)].shape.rank());
    range = {{"start", axis}, {"end", axis + 1}};
  }
  graph.op_into(node.outputs, "Shape", node.inputs, std::move(range));
  return true;
}

// The extent at the axis is inferred, whatever the shape holds there.
bool lower_reshape(GraphBuilder& graph, const Node& node) {
  TensorId shape = node.input(1);
  if (node.attributes.has("axis")) {
    const Shape& list = graph[shape].shape;
    require(list.rank() == 1 && list[0] >= 0 && list[0] <= kMaxRank,
            "its new shape is itself of shape ", list);
    const int axis = resolve_axis(node.attributes.integer("axis"), static_cast<int>(list[0]));
    shape = graph.cast(shape, DType::i64);
    shape = graph.concat({graph.slice(shape, 0, 0, axis), graph.integers(Shape{-1}),
                          graph.slice(shape, 0, axis + 1, kMaxRank)},
                         0);
  }
  graph.op_into(node.outputs, "Reshape", {node.input(0), shape});
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "GetVarShape",
     .attributes = "axis",
     .metadata_only = input_set(0),
     .lower = lower_shape,
     .lowers_dynamic = true},
    {.name = "ReshapeTo",
     .inputs = {2, 2},
     .attributes = "axis",
     .shape_values = input_set(1),
     .lower = lower_reshape,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> optional_axis_ops() { return kOps; }

}  // namespace skiff
