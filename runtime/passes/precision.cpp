// Products with constant weights are computed in 16 bits, and so is what lies between two of them.
// What comes before the first stays float32, and so does the arithmetic after the last, such as the
// decoding of boxes. A product stays float32 where its input may be large or its result is
// sensitive; precision_rules.h explains both. Casts stand where the two meet.
#include "runtime/passes/precision.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "kernels/stored_types.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/kept_nodes.h"
#include "runtime/passes/precision_rules.h"

namespace skiff {
namespace {

// Where even the largest of a constant's values is below this, most have lost bits as denormals.
constexpr float kSmallestScale = 0x1p-12F;

struct Facts {
  bool is_kept = false;        // by the user
  bool is_large = false;       // it may overflow
  bool is_sensitive = false;   // a later node would magnify its rounding
  bool stays_wide = false;     // only a product may round it: an input, a state or an inverse
  bool is_returned = false;    // an output of the graph holds a copy of it
  bool feeds_product = false;  // by way of nodes that may have 16 bits
  NarrowForm form;             // of its producer, if that may have 16 bits
  float magnitude = -1;        // of a constant, once it has been read
};

class Assignment {
 public:
  explicit Assignment(Rewriter& graph)
      : graph_(graph),
        type_(storage_type(graph.options().precision)),
        facts_(graph.graph().tensors.size()) {}

  // A node that was fused into a later one has left no tensor, so that later one is kept.
  void find_kept(std::span<const Node> written) {
    const auto for_each_origin = [&](const Node& node, const auto& visit) {
      for (TensorId id : node.outputs) {
        for (size_t hops = 0; id != kAbsent && hops < facts_.size(); ++hops, id = graph_[id].origin)
          visit(id);
      }
    };
    std::vector<bool> survives(facts_.size()), is_named(facts_.size());
    for (const Node& node : nodes())
      for_each_origin(node, [&](TensorId id) { survives[id] = true; });
    for (const Node& node : written) {
      const auto was_fused = [&](TensorId id) {
        return id != kAbsent && is_named[id] && !survives[id];
      };
      if (!is_kept(node, graph_.options()) &&
          std::none_of(node.inputs.begin(), node.inputs.end(), was_fused))
        continue;
      for (const TensorId id : node.outputs) {
        if (id != kAbsent) is_named[id] = true;
      }
    }
    for (const Node& node : nodes()) {
      if (node.output() == kAbsent) continue;
      bool& kept = facts_[node.output()].is_kept = is_kept(node, graph_.options());
      for_each_origin(node, [&](TensorId id) { kept = kept || is_named[id]; });
    }
  }

  void look_forwards() {
    for (const TensorId id : graph_.graph().inputs) facts_[id].stays_wide = true;
    for (const Node& node : nodes()) {
      if (node.output() == kAbsent) continue;
      Facts& facts = facts_[node.output()];
      facts.form = narrow_form(graph_, node);
      check_constants(node, facts.form);
      const bool is_large = facts.is_kept || has_large_result(graph_, node, large_inputs(node));
      for (const TensorId id : node.outputs) {
        if (id != kAbsent) facts_[id].is_large = is_large && is_float(graph_[id].type);
      }
      facts.stays_wide = inverts(graph_, node) || derives_from_wide(node, facts.form.role);
    }
  }

  void look_backwards() {
    for (const TensorId id : graph_.graph().outputs) facts_[id].is_returned = true;
    for (auto node = nodes().rbegin(); node != nodes().rend(); ++node) {
      if (node->output() == kAbsent) continue;
      Facts& facts = facts_[node->output()];
      const InputSet large = large_inputs(*node);
      const NarrowRole role = facts.form.role;
      const InputSet read = role == NarrowRole::product ? ~InputSet{0} : facts.form.inputs;
      const bool gains =
          role == NarrowRole::product || role == NarrowRole::copy || facts.feeds_product;
      if (!gains || facts.is_kept || facts.is_sensitive || (large & read) != 0) facts.form = {};
      const InputSet sensitive = sensitive_inputs(graph_, *node) |
                                 (facts.is_sensitive ? inputs_behind_result(*node, large) : 0);
      const bool feeds = role == NarrowRole::product || facts.feeds_product;
      for (size_t index = 0; index < node->inputs.size(); ++index) {
        if (node->inputs[index] == kAbsent) continue;
        Facts& input = facts_[node->inputs[index]];
        input.is_sensitive = input.is_sensitive || contains(sensitive, index);
        input.is_returned = input.is_returned || (facts.is_returned && role == NarrowRole::copy);
        input.feeds_product = input.feeds_product || (feeds && contains(facts.form.inputs, index));
      }
    }
  }

  bool rewrite(const Node& node) {
    if (node.op == "Cast") return skip_round_trip(node);
    if (node.output() == kAbsent || !becomes_narrow(node)) return false;
    const TensorId wide = node.output();
    Node narrow = node;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (is_data(node, index)) narrow.inputs[index] = narrowed(node.inputs[index]);
    }
    if (node.op == "ConvFromPlanes") narrow.attributes.set({"out_type", type_});
    const TensorId result = narrow.outputs[0] = made_narrow_[wide] =
        graph_.tensor(graph_[wide].name);
    graph_.add(std::move(narrow));
    graph_[result].origin = wide;
    graph_.op_into({wide}, "Cast", {result}, {{"to", DType::f32}});
    return true;
  }

 private:
  const std::vector<Node>& nodes() const { return graph_.graph().nodes; }

  // Whether it only copies a tensor that stays wide, or combines such tensors with constants.
  bool derives_from_wide(const Node& node, NarrowRole role) const {
    if (role == NarrowRole::copy) return facts_[node.input(0)].stays_wide;
    return has_trait(node, kFormulaTerm) &&
           std::all_of(node.inputs.begin(), node.inputs.end(), [&](TensorId id) {
             return id == kAbsent || graph_[id].is_constant() ||
                    (facts_[id].stays_wide && graph_[id].type == DType::f32);
           });
  }

  InputSet large_inputs(const Node& node) const {
    InputSet large = 0;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] != kAbsent && facts_[node.inputs[index]].is_large)
        large |= input_set(std::min<size_t>(index, 31));
    }
    return large;
  }

  // Marks those that float16 cannot hold as large, and takes the form away for a tiny factor.
  void check_constants(const Node& node, NarrowForm& form) {
    for (size_t index = 0; type_ == DType::f16 && index < node.inputs.size(); ++index) {
      const TensorId id = node.inputs[index];
      if (id == kAbsent || !graph_[id].is_constant() || graph_[id].type != DType::f32) continue;
      // Weights that stay small are not expanded just to be looked at.
      if (graph_[id].encoding && form.role == NarrowRole::none && node.op == "MatMul") continue;
      Facts& facts = facts_[id];
      if (facts.magnitude < 0) facts.magnitude = largest_finite(LoadedConstant(graph_[id]));
      facts.is_large = facts.magnitude > kLargestHalf;
      if (sets_scale(node, index) && facts.magnitude != 0 && facts.magnitude < kSmallestScale)
        form = {};
    }
  }

  static float largest_finite(const TensorView& constant) {
    float largest = 0;
    for (const float value :
         std::span(constant.as<float>(), static_cast<size_t>(constant.elements()))) {
      if (std::abs(value) > largest && std::isfinite(value)) largest = std::abs(value);
    }
    return largest;
  }

  bool is_data(const Node& node, size_t index) {
    return node.inputs[index] != kAbsent && graph_[node.inputs[index]].type == DType::f32 &&
           contains(facts_[node.output()].form.inputs, index);
  }

  // Any other node follows an input that has 16 bits already.
  bool becomes_narrow(const Node& node) {
    const Facts& facts = facts_[node.output()];
    const NarrowRole role = facts.form.role;
    // A state or a coordinate must not lose its bits each time that something is added to it.
    const bool is_inner = facts.feeds_product && !facts.is_returned;
    if (role == NarrowRole::product) {
      const TensorId residual = node.input(kResidualInput);
      return is_inner || residual == kAbsent || made_narrow_.contains(residual);
    }
    if (role == NarrowRole::table) return true;
    // Attention may read a whole cache, and use only a part of it.
    const bool may_round = is_inner && !std::string_view(node.op).ends_with("Attention");
    bool follows = false;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (!is_data(node, index)) continue;
      const TensorId id = node.inputs[index];
      if (made_narrow_.contains(id)) {
        follows = true;
      } else if (!may_round || facts_[id].stays_wide) {
        return false;
      }
    }
    return follows;
  }

  TensorId narrowed(TensorId id) {
    if (const auto found = made_narrow_.find(id); found != made_narrow_.end()) return found->second;
    if (const auto found = rounded_.find(id); found != rounded_.end()) return found->second;
    // A picture is better rounded before it is turned.
    if (const Node* turn = graph_.private_producer(id, "Transpose"))
      return rounded_[id] = graph_.op("Transpose", {narrowed(turn->input(0))}, turn->attributes);
    return rounded_[id] = graph_.cast(id, type_);
  }

  // For a model whose own tensors have this type.
  bool skip_round_trip(const Node& cast) {
    if (graph_[cast.input(0)].type == type_ && graph_[cast.output()].type == DType::f32)
      made_narrow_[cast.output()] = cast.input(0);
    const auto found = made_narrow_.find(cast.input(0));
    if (found == made_narrow_.end() || graph_[cast.output()].type != type_) return false;
    graph_.assign(cast.output(), found->second);
    return true;
  }

  Rewriter& graph_;
  DType type_;
  std::vector<Facts> facts_;  // by tensor
  // For a float32 tensor: what it is widened from, and else what it has been rounded to.
  std::unordered_map<TensorId, TensorId> made_narrow_, rounded_;
};

}  // namespace

void assign_precisions(Rewriter& graph, std::span<const Node> written) {
  Assignment assignment(graph);
  if (!written.empty()) assignment.find_kept(written);
  assignment.look_forwards();
  assignment.look_backwards();
  graph.sweep([&](const Node& node) { return assignment.rewrite(node); });
}

}  // namespace skiff
