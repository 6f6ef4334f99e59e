#include "runtime/ops/extents.h"

#include <algorithm>

#include "platform/error.h"
#include "runtime/ops/registry.h"

namespace skiff {

Shape ExtentCall::values(size_t index) const { return integers_of(graph, node.input(index)); }

std::vector<Extent> elements_of(const Graph& graph, TensorId id) {
  std::vector<Extent> elements = graph[id].elements;
  for (Extent& element : elements) element = graph.symbols->simplest(element);
  if (!elements.empty()) return elements;
  const LoadedConstant value(graph[id]);
  for (int64_t index = 0; index < value.elements(); ++index)
    elements.push_back(graph.symbols->number(element_bits(value, index)));
  return elements;
}

Shape integers_of(const Graph& graph, TensorId id) {
  if (id == kAbsent) return {};
  const DType type = graph[id].type;
  require(is_integer(type), "extents and axes must be integers, not ", type);
  // A longer list fails before it is read.
  Shape::filled(static_cast<int>(std::min(graph[id].shape.elements(), kMaxExtent)), 0);
  return Shape(elements_of(graph, id));
}

Shape broadcast(Symbols& symbols, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    Extent& extent = result[axis + result.rank() - shorter.rank()];
    const Extent other = shorter[axis];
    if (other == 1 || (extent != 1 && symbols.assume_equal(extent, other))) continue;
    if (symbols.assume_equal(extent, 1)) {
      extent = other;
    } else {
      symbols.fix(other);
    }
  }
  return result;
}

Shape measured_extents(const Attributes& attributes, const Shape& shape) {
  const auto place = [&](const char* name, int64_t fallback) {
    const int64_t axis = attributes.integer(name, fallback);
    return static_cast<int>(
        std::clamp<int64_t>(axis < 0 ? axis + shape.rank() : axis, 0, shape.rank()));
  };
  return shape.slice(place("start", 0), place("end", kMaxRank));
}

void same_extents(const ExtentCall& call) { call.out() = call.in(); }

void broadcast_extents(const ExtentCall& call) {
  call.out() = {};
  for (size_t index = 0; index < call.node.inputs.size(); ++index)
    call.out() = broadcast(call.symbols, call.out(), call.in(index));
}

int stage_of(const Graph& graph, const Node& node) {
  int latest = -1;
  if (!graph.symbols || graph.symbols->empty()) return latest;
  const auto look_at = [&](std::span<const Extent> extents) {
    for (const Extent extent : extents) {
      const int stage = graph.symbols->stage_of(extent);
      if (stage == 0 || stage != node.begins_stage) latest = std::max(latest, stage);
    }
  };
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *ids) {
      if (id == kAbsent || (ids == &node.outputs && !graph[id].is_inferred)) continue;
      look_at({graph[id].shape.begin(), graph[id].shape.end()});
      look_at(graph[id].elements);
    }
  }
  if (op_def(node.op).internal) {
    for (const Attribute& attribute : node.attributes) look_at(attribute.integers);
  }
  return latest;
}

}  // namespace skiff
