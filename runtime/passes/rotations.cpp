// Finds a rotary embedding that is spelled out as x * cos + concat(-second half, first half) * sin.
#include "runtime/ops/elementwise.h"
#include "runtime/passes/decoders.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// Whether `id` is the first or the second half of each row of x.
bool is_half_of(Rewriter& graph, TensorId id, TensorId x, int64_t which) {
  const Node* slice = graph.producer(id, "Slice");
  if (slice == nullptr || slice->input(0) != x) return false;
  const SliceBox box = slice_box_of(graph.graph(), *slice);
  Shape half = graph[x].shape;
  half.back() /= 2;
  return graph[id].shape == half && box.steps == Shape::filled(4, 1) &&
         box.begin == Shape{0, 0, 0, which * half.back()};
}

bool is_turned(Rewriter& graph, TensorId id, TensorId x) {
  const Node* concat = graph.producer(id, "Concat");
  if (concat == nullptr || concat->inputs.size() != 2 || graph[id].shape != graph[x].shape)
    return false;
  const Node* negated = unary_producer(graph, concat->input(0), UnaryKind::neg);
  return negated != nullptr && is_half_of(graph, negated->input(0), x, 1) &&
         is_half_of(graph, concat->input(1), x, 0);
}

bool fuse(Rewriter& graph, const Node& node) {
  if (node.op != "Binary" || binary_kind(node) != BinaryKind::add ||
      node.attributes.has("activation")) {
    return false;
  }
  const Tensor& y = graph[node.output()];
  if (y.type != DType::f32 || y.shape.rank() != 4 || y.shape.back() < 2) return false;
  // Each bit of `order` swaps the operands of one of the three nodes.
  for (size_t order = 0; order < 8; ++order) {
    const Node* straight = binary_producer(graph, node.input(order & 1), BinaryKind::mul);
    const Node* crossed = binary_producer(graph, node.input(~order & 1), BinaryKind::mul);
    if (straight == nullptr || crossed == nullptr) return false;
    const TensorId x = straight->input(order >> 1 & 1), cos = straight->input(~order >> 1 & 1);
    const TensorId turned = crossed->input(order >> 2), sin = crossed->input(~order >> 2 & 1);
    const Shape& angles = graph[cos].shape;
    if (graph[x].shape != y.shape || angles != graph[sin].shape || angles.empty() ||
        angles.back() != y.shape.back() || !is_turned(graph, turned, x)) {
      continue;
    }
    graph.op_into(node.outputs, "Rotate", {x, cos, sin}, {{"pairs", y.shape.back() / 2}});
    return true;
  }
  return false;
}

}  // namespace

void fuse_rotations(Rewriter& graph) {
  graph.sweep([&](const Node& node) { return fuse(graph, node); });
}

}  // namespace skiff
