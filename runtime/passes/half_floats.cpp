// The passes take float32, so a float16 or bfloat16 model is widened to that. Values stay wide from
// one node to the next, and are rounded only where something needs the narrow type, or where
// precision.cpp later decides so.
#include <algorithm>
#include <unordered_map>

#include "kernels/stored_types.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/optimize.h"

namespace skiff {
namespace {

class Widening {
 public:
  explicit Widening(Rewriter& graph) : graph_(graph) {}

  bool rewrite(const Node& node) {
    if (node.op == "Cast" && wide_.contains(node.input(0)) && !is_narrow(node.output()) &&
        is_float(graph_[node.output()].type)) {
      graph_.op_into(node.outputs, "Cast", {wide_[node.input(0)]}, node.attributes);
      return true;
    }
    if (!gains(node)) return false;
    Node wide = node;
    for (TensorId& id : wide.inputs) {
      if (is_narrow(id)) id = widened(id);
    }
    for (TensorId& id : wide.outputs) {
      if (is_narrow(id)) id = graph_.tensor();
    }
    graph_.add(wide);
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const TensorId narrow = node.outputs[index], result = wide.outputs[index];
      if (narrow == result) continue;
      graph_.op_into({narrow}, "Cast", {result}, {{"to", graph_[narrow].type}});
      if (!is_narrow(result)) wide_[narrow] = result;
    }
    return true;
  }

 private:
  bool is_narrow(TensorId id) { return id != kAbsent && is_narrow_float(graph_[id].type); }

  bool gains(const Node& node) {
    bool any = false, any_wide = false, all_wide = true;
    for (const TensorId id : node.inputs) {
      if (!is_narrow(id)) continue;
      any = true;
      if (graph_[id].is_constant()) continue;
      any_wide = any_wide || wide_.contains(id);
      all_wide = all_wide && wide_.contains(id);
    }
    if (!any || has_trait(node, kTypeBound)) return false;
    const OpDef& def = op_def(node.op);
    if (def.never_fold || def.has_effect ||
        std::any_of(node.attributes.begin(), node.attributes.end(),
                    [](const Attribute& attribute) { return attribute.graph != nullptr; })) {
      return false;
    }
    return (any_wide && all_wide) || (!def.view && !has_trait(node, kStaysNarrow));
  }

  TensorId widened(TensorId narrow) {
    const auto [place, added] = wide_.try_emplace(narrow);
    if (!added) return place->second;
    return place->second = graph_.cast(narrow, DType::f32);
  }

  Rewriter& graph_;
  std::unordered_map<TensorId, TensorId> wide_;
};

}  // namespace

void widen_half_floats(Rewriter& graph) {
  Widening widening(graph);
  graph.sweep([&](const Node& node) { return widening.rewrite(node); });
}

}  // namespace skiff
