// What a Custom node knows beyond its operands' types and extents. Passes forget quantization and
// declared shapes, and shape rules see no constants, but the app's callbacks need all three.
#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

class Registration;

struct CustomBinding {
  CustomBinding(const Graph& graph, const Node& node) {
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const TensorId id : *ids) operands.push_back(id != kAbsent ? graph[id] : Tensor());
    }
  }

  // Inputs, the constants that hold the attributes, then outputs.
  std::vector<Tensor> operands;
  std::shared_ptr<const Registration> op;  // null until the node is lowered
};

}  // namespace skiff
