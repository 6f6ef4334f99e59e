// Finds the inputs whose values must be known in prepare, looking into bodies too.
#include <algorithm>

#include "runtime/ops/random.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/specialize.h"

namespace skiff {
namespace {

using Flags = std::vector<bool>;

// A flag, a rate or a count, as opposed to the data that a model works on.
bool is_setting(const Tensor& input) {
  if (is_float(input.type) || input.quantization) return false;
  return std::all_of(input.shape.begin(), input.shape.end(), [](int64_t n) { return n == 1; });
}

Flags flags_at(const Flags& flags, std::span<const TensorId> ids) {
  Flags result;
  for (const TensorId id : ids) result.push_back(id != kAbsent && flags[id]);
  return result;
}

class Analysis {
 public:
  Analysis(const Graph& graph, const Flags& settings, Deciding extent)
      : graph_(graph),
        extent_(extent),
        cheap_(graph.tensors.size()),
        decides_(graph.tensors.size()) {
    for (size_t id = 0; id < cheap_.size(); ++id) cheap_[id] = graph.tensors[id].is_constant();
    for (size_t index = 0; index < std::min(settings.size(), graph.inputs.size()); ++index) {
      cheap_[graph.inputs[index]] = settings[index];
    }
    for (const Node& node : graph.nodes) {
      const OpDef& def = op_def(node.op);
      bool cheap = !def.never_fold;
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        const TensorId id = node.inputs[index];
        cheap = cheap && (id == kAbsent || contains(def.metadata_only, index) || cheap_[id]);
      }
      for (const TensorId id : node.outputs) {
        if (id != kAbsent) cheap_[id] = cheap;
      }
    }
  }

  Flags deciding_inputs(const Flags& outputs) {
    for (size_t index = 0; index < std::min(outputs.size(), graph_.outputs.size()); ++index) {
      if (outputs[index]) decides_[graph_.outputs[index]] = true;
    }
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      at_node(*node, [&] { visit(*node); });
    }
    return flags_at(decides_, graph_.inputs);
  }
  // After deciding_inputs().
  bool decides(TensorId id) const { return decides_[id]; }

 private:
  void decide(TensorId id) {
    if (id != kAbsent) decides_[id] = true;
  }
  void decide_if_cheap(TensorId id) {
    if (cheap_[id]) decide(id);
  }

  void visit(const Node& node) {
    const OpDef& def = op_def(node.op);
    const Flags results = flags_at(decides_, node.outputs);
    const bool result_decides = std::find(results.begin(), results.end(), true) != results.end();
    if (node.op == "If") return visit_if(node, results, result_decides);
    if (node.op == "Loop" || node.op == "Scan") visit_loop(node);
    if (node.op.starts_with("CondExec")) return visit_conditional(node, results);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (contains(def.metadata_only, index)) continue;
      if ((result_decides && !def.never_fold) || contains(def.shape_values, index)) {
        decide(node.inputs[index]);
      }
    }
  }

  void visit_if(const Node& node, const Flags& results, bool result_decides) {
    if (result_decides) decide(node.input(0));
    if (extent_ == Deciding::with_settings) decide_if_cheap(node.input(0));
    const auto arguments = std::span(node.inputs).subspan(1);
    for (const char* name : {"then_branch", "else_branch"}) {
      const Flags inner =
          Analysis(node.attributes.graph(name), flags_at(cheap_, arguments), extent_)
              .deciding_inputs(results);
      for (size_t index = 0; index < inner.size(); ++index) {
        if (inner[index]) decide(node.input(index + 1));
      }
    }
  }

  // In both operators, the body's inputs stand for the node's inputs at the same positions.
  void visit_loop(const Node& node) {
    const bool is_loop = node.op == "Loop";
    const int64_t carried = node.attributes.integer("carried", 0);
    const int64_t varying =
        checked_add(carried, is_loop ? 2 : node.attributes.integer("scanned", 0));
    Flags settings = flags_at(cheap_, node.inputs);
    for (size_t index = 0; index < settings.size(); ++index) {
      if (static_cast<int64_t>(index) < varying) settings[index] = false;
    }
    const Flags inner =
        Analysis(node.attributes.graph("body"), settings, extent_).deciding_inputs({});
    for (size_t index = 0; index < std::min(inner.size(), node.inputs.size()); ++index) {
      if (inner[index] && static_cast<int64_t>(index) >= varying) decide(node.inputs[index]);
      if (inner[index] || extent_ == Deciding::with_settings) decide_if_cheap(node.inputs[index]);
    }
    // The trip count is the length of the stacked outputs.
    if (is_loop && static_cast<int64_t>(node.outputs.size()) > carried)
      decide_if_cheap(node.input(0));
  }

  void visit_conditional(const Node& node, const Flags& results) {
    if (node.op == "CondExecMerge" && node.attributes.integer("nr_shape", 0) != 0) {
      for (const TensorId id : std::span(node.inputs).last(results.size())) decide(id);
    }
    if (!node.op.starts_with("CondExecMark")) return;
    for (size_t index = 0; index < results.size(); ++index) {
      if (results[index]) decide(node.input(node.op == "CondExecMark" ? index : 1));
    }
  }

  const Graph& graph_;
  Deciding extent_;
  Flags cheap_;  // follows from constants, shapes and settings alone
  Flags decides_;
};

}  // namespace

std::vector<bool> inputs_that_decide_shapes(const Graph& plain, Deciding extent) {
  Flags settings;
  for (const TensorId id : plain.inputs) settings.push_back(is_setting(plain[id]));
  return Analysis(plain, settings, extent).deciding_inputs({});
}

std::optional<Graph> with_deciding_draws(const Graph& plain, const RunControl& control) {
  const auto draws = [](const Node& node) { return node.op == "Random"; };
  if (std::none_of(plain.nodes.begin(), plain.nodes.end(), draws)) return {};
  Analysis analysis(plain, {}, Deciding::needed);
  analysis.deciding_inputs({});
  std::optional<Graph> drawn;
  for (size_t index = 0; index < plain.nodes.size(); ++index) {
    if (!draws(plain.nodes[index]) || !analysis.decides(plain.nodes[index].output())) continue;
    if (!drawn) drawn = plain;
    fix_draw(*drawn, drawn->nodes[index], control);
  }
  return drawn;
}

}  // namespace skiff
