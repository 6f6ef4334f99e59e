// A builder that knows shapes. Each node added is lowered, inferred and, if its inputs are
// constant, folded, so a pass writes `binary("mul", weights, scale)` and gets a constant. Once
// the limit on folding is reached it gets a node instead, so it must ask before it reads a value.
//
// A pass is a rule that a sweep shows every node, producers first. The rule looks backwards through
// producer(), writes a replacement that gives a value to the node's outputs, and returns true.
// What then has no reader disappears.
#pragma once

#include <deque>
#include <optional>

#include "platform/function_ref.h"
#include "runtime/ops/operator.h"
#include "runtime/passes/evaluate.h"

namespace skiff {

class Rewriter final : public GraphBuilder {
 public:
  Rewriter(Graph& graph, const Options& options);
  ~Rewriter() override;

  const Options& options() const { return options_; }
  Spent& spent() { return *spent_; }
  // For what a pass works out by itself: it counts as folding, and is left undone at the limit.
  bool afford(double work) { return spent_->afford(work, options_.limits); }

  void add(Node node) override;
  void assign(TensorId target, TensorId source) override;

  // Returns whether anything changed. The rule sees nodes with dynamic tensors only on request,
  // since their shapes are mere capacities.
  enum class Scope { fixed_shapes, all_nodes };
  bool sweep(FunctionRef<bool(const Node&)> rule, Scope scope = Scope::fixed_shapes);

  // These answer within a sweep, for tensors that are produced before the node at hand.

  // Reads by nodes, plus appearances among the graph's outputs.
  int uses(TensorId id) const;
  // Null for an input, a constant, or another operator than `op` where one is given.
  const Node* producer(TensorId id, std::string_view op = {}) const;
  // The same, but also null where something else reads the tensor.
  const Node* private_producer(TensorId id, std::string_view op = {}) const;
  // The value of a constant with one element.
  std::optional<double> scalar_value(TensorId id) const;

 private:
  struct Entry {
    Node node;
    bool alive = true;
  };
  struct Usage {
    int reads = 0;
    int producer = -1;  // in entries_
    TensorId replacement = kAbsent;
  };

  Usage& usage(TensorId id);
  Usage usage_of(TensorId id) const;
  TensorId resolve(TensorId id) const;
  bool lower(const Node& node, const OpDef& def);
  bool is_needed(const Node& node) const;
  void keep(Node node);
  void release_inputs(const Node& node);
  void drop_dead_nodes();

  const Options& options_;
  std::deque<Entry> entries_;
  std::vector<Usage> usage_;
  std::shared_ptr<Spent> spent_;
};

bool has_dynamic_operand(const Graph& graph, const Node& node);

}  // namespace skiff
