#include "runtime/control/bodies.h"

#include <set>

#include "platform/limit.h"
#include "runtime/ops/conditional.h"
#include "runtime/ops/effects.h"
#include "runtime/ops/mask_rules.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/quantized_tensors.h"

namespace skiff {
namespace {

class Inliner {
 public:
  Inliner(Rewriter& graph, Graph body, std::span<const TensorId> arguments, TensorId predicate)
      : graph_(graph), body_(std::move(body)), predicate_(predicate) {
    spell_out_quantization(body_);
    make_masks_explicit(body_, graph.options().limits);
    outer_.resize(body_.tensors.size(), kAbsent);
    for (size_t index = 0; index < arguments.size(); ++index) {
      outer_[body_.inputs[index]] = arguments[index];
    }
  }

  std::vector<TensorId> write(const Node& owner) {
    for (Node& node : body_.nodes) {
      if (node.name.empty()) node.name = owner.name;
      if (!node.policy) node.policy = owner.policy;
      graph_.begin_node(node.name, node.policy);
      at_node(node, [&] { add(node); });
    }
    graph_.begin_node(owner.name, owner.policy);
    std::vector<TensorId> results;
    for (const TensorId id : body_.outputs) results.push_back(outer(id));
    return results;
  }

 private:
  TensorId outer(TensorId id) {
    if (id == kAbsent) return kAbsent;
    if (outer_[id] == kAbsent) {
      outer_[id] = graph_.tensor();
      graph_[outer_[id]] = body_[id];
    }
    return outer_[id];
  }

  // Whether the mask has to reach the node through its first input.
  bool needs_mask(const Node& node, bool is_masked) const {
    if (node.input(0) == kAbsent || !graph_[node.input(0)].has_value()) return false;
    // With a constant there, these would write out their body as if it had no mask.
    if (node.op == "If" || node.op == "Loop") return has_effect(node);
    return !is_masked && (node.op == "CondExecPred" || has_effect(node));
  }

  // Constants stay as they are, so that they can be folded and packed.
  void add(Node node) {
    bool is_masked = false;
    for (TensorId& id : node.inputs) {
      const TensorId inner = std::exchange(id, outer(id));
      if (predicate_ == kAbsent || id == kAbsent || graph_[id].has_value()) continue;
      if (masked_.insert(inner).second) id = outer_[inner] = masked(graph_, id, predicate_);
      is_masked = true;
    }
    if (predicate_ != kAbsent && needs_mask(node, is_masked)) {
      node.inputs[0] = masked(graph_, node.inputs[0], predicate_);
      is_masked = true;
    }
    for (TensorId& id : node.outputs) {
      if (is_masked) masked_.insert(id);
      id = outer(id);
    }
    graph_.add(std::move(node));
  }

  Rewriter& graph_;
  Graph body_;
  TensorId predicate_;
  std::vector<TensorId> outer_;  // by the body's ids
  std::set<TensorId> masked_;    // of the body's ids
};

constexpr Arity kSeveral = {1, kAnyNumber};

constexpr OpDef kOps[] = {
    {.name = "If",
     .inputs = kSeveral,
     .outputs = {0, kAnyNumber},
     .attributes = "then_branch else_branch",
     .lower = lower_if,
     .lowers_dynamic = true},
    {.name = "Loop",
     .inputs = {2, kAnyNumber},
     .outputs = {0, kAnyNumber},
     .attributes = "body carried",
     .lower = lower_loop,
     .lowers_dynamic = true},
    {.name = "Scan",
     .inputs = kSeveral,
     .outputs = {0, kAnyNumber},
     .attributes = "body carried scanned input_axes input_reversed output_axes output_reversed",
     .lower = lower_scan,
     .lowers_dynamic = true},
    {.name = "RunLoop",
     .inputs = {2, kAnyNumber},
     .outputs = {0, kAnyNumber},
     .attributes = "body plain carried shapes room",
     .never_fold = true,
     .internal = true,
     .extents = loop_extents,
     .create = make_loop_runner},
};

}  // namespace

std::span<const OpDef> control_ops() { return kOps; }

const Graph& body_of(const Node& node, std::string_view name, size_t inputs, size_t outputs) {
  const Graph& body = node.attributes.graph(name);
  require(body.inputs.size() == inputs && body.outputs.size() == outputs, "its ", name, " has ",
          body.inputs.size(), " inputs and ", body.outputs.size(), " outputs, but needs ", inputs,
          " and ", outputs);
  return body;
}

std::vector<TensorId> inline_body(Rewriter& graph, const Node& owner, const Graph& body,
                                  std::span<const TensorId> arguments, TensorId predicate) {
  const int64_t limit = graph.options().limits.nodes;
  if (static_cast<int64_t>(graph.graph().tensors.size() / 8) > limit) {
    fail_at_limit("max_nodes", "with its bodies written out, the graph is above the limit of ",
                  limit, " nodes");
  }
  return Inliner(graph, body, arguments, predicate).write(owner);
}

void require_single(Rewriter& graph, TensorId id, const char* role) {
  Tensor& tensor = graph[id];
  for (Extent& extent : tensor.shape) extent = graph.symbols().fix(extent);
  require(tensor.shape.elements() == 1, "its ", role, " has shape ", tensor.shape,
          ", but must be a single value");
}

}  // namespace skiff
