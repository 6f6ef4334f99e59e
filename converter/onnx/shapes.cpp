#include "converter/onnx/shapes.h"

namespace skiff::onnx {

TensorId extent_of(GraphBuilder& graph, TensorId x, int64_t axis) {
  return graph.op("Shape", {x}, {{"start", axis}, {"end", axis == -1 ? kMaxRank : axis + 1}});
}

TensorId has_rank(GraphBuilder& graph, TensorId x, int64_t rank) {
  return graph.binary("equal", graph.op("Shape", {graph.op("Shape", {x})}), graph.integer(rank));
}

TensorId range_below(GraphBuilder& graph, TensorId count) {
  return graph.op("Range", {graph.integer(0), graph.reshape(count, {}), graph.integer(1)});
}

TensorId reshape_keeping(GraphBuilder& graph, TensorId x, TensorId shape) {
  return graph.op("Reshape", {x, shape}, {{"zero_copies", true}});
}

TensorId reshape_keeping(GraphBuilder& graph, TensorId x, const Shape& shape) {
  return reshape_keeping(graph, x, graph.integers(shape));
}

TensorId pad_end(GraphBuilder& graph, TensorId x, int64_t axis, TensorId count) {
  const TensorId pads = graph.concat({graph.integers(Shape{0}), count}, 0);
  return graph.op("Pad", {x, pads, kAbsent, graph.integers(Shape{axis})});
}

std::vector<TensorId> branch_on(GraphBuilder& graph, TensorId condition,
                                const std::vector<TensorId>& arguments, BranchSide side) {
  Attributes bodies;
  size_t outputs = 0;
  for (const bool taken : {false, true}) {
    auto body = std::make_shared<Graph>();
    GraphBuilder builder(*body);
    std::vector<TensorId> inner = arguments;
    for (TensorId& id : inner) {
      if (id != kAbsent) body->inputs.push_back(id = builder.tensor());
    }
    for (const TensorId result : side(builder, inner, taken)) {
      body->outputs.push_back(builder.op("Identity", {result}));
    }
    outputs = body->outputs.size();
    bodies.set({taken ? "then_branch" : "else_branch", body});
  }
  std::vector<TensorId> inputs = arguments;
  std::erase(inputs, kAbsent);
  inputs.insert(inputs.begin(), condition);
  return graph.op_n("If", std::move(inputs), outputs, std::move(bodies));
}

}  // namespace skiff::onnx
