// A builder that knows shapes. Each node added is lowered, inferred and, if its inputs are
// constant, folded, so a pass writes `binary("mul", weights, scale)` and gets a constant. Once
// the limit on folding is reached it gets a node instead, so it must ask before it reads a value.
//
// A pass is a rule that a sweep shows every node, producers first. The rule looks backwards through
// producer(), writes a replacement that gives a value to the node's outputs, and returns true.
// What then has no reader disappears.
//
// Shapes may hold expressions (graph/symbols.h). A rule can compare and rearrange them as they are;
// for arithmetic it uses symbols(), and where only speed is at stake, example().
#pragma once

#include <deque>
#include <optional>

#include "platform/function_ref.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/operator.h"
#include "runtime/passes/evaluate.h"
#include "runtime/passes/options.h"
#include "runtime/passes/specialize.h"

namespace skiff {

class Rewriter final : public GraphBuilder {
 public:
  // `example` is for the first sweep, which specializes.
  Rewriter(Graph& graph, const Options& options, Example* example = nullptr);
  ~Rewriter() override;

  const Options& options() const { return options_; }
  const std::shared_ptr<Spent>& spent() const { return spent_; }
  // For what a pass works out by itself: it counts as folding, and is left undone at the limit.
  bool afford(double work) { return spent_->afford(work, options_.limits); }

  void add(Node node) override;
  void assign(TensorId target, TensorId source) override;

  // Returns whether anything changed.
  bool sweep(FunctionRef<bool(const Node&)> rule);
  // How many sweeps have changed something.
  size_t changes() const { return changes_; }

  // These answer within a sweep, for tensors that are produced before the node at hand.

  // Reads by nodes, plus appearances among the graph's outputs.
  int uses(TensorId id) const;
  // Null for an input, a constant, or another operator than `op` where one is given.
  const Node* producer(TensorId id, std::string_view op = {}) const;
  // The same, but also null where something else reads the tensor.
  const Node* private_producer(TensorId id, std::string_view op = {}) const;
  // The value of a constant with one element.
  std::optional<double> scalar_value(TensorId id) const;

  Shape example(TensorId id) const { return example_of(graph_, id).shape; }
  bool is_empty(TensorId id) const { return graph_[id].bytes() == 0; }

  // These are in deciding_values.cpp.

  // A tensor with the same elements that has a value: from the inputs, or else measured in the run.
  TensorId with_value(TensorId id, int depth = 0);
  // The same as a constant, under guards.
  TensorId as_constant(TensorId id);
  // Whether with_value() would need no step to run.
  bool follows_from_inputs(TensorId id, int depth = 0);
  // Replaces each kUnknownExtent in `lists` by a symbol that the node's step computes.
  void begin_stage(Node& node, const Tensor& named, std::vector<std::vector<Extent>>& lists,
                   Counts examples);
  const Example* specialized_for() const { return example_; }

 private:
  struct Entry {
    Node* node;  // among the graph's or in added_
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
  void keep(Node& node);
  void release_inputs(const Node& node);
  void drop_dead_nodes();

  void prepare_operands(Node& node, const OpDef& def);
  InputFacts* facts_of(TensorId id) const;
  const Node* short_producer(TensorId id) const;
  TensorId read_input(TensorId id);
  TensorId measure(TensorId id);
  void fix_shape(TensorId id);
  void simplify_extents(Tensor& tensor);

  const Options& options_;
  Example* example_;
  std::map<TensorId, TensorId> valued_;  // what with_value() has given
  std::map<TensorId, bool> from_inputs_;
  std::map<Key, int64_t> stage_keys_;  // how often each has been used
  TensorId must_fold_ = kAbsent;
  size_t simplified_at_ = 0;  // Symbols::simplifications() when all tensors were last simplified
  size_t changes_ = 0;
  std::vector<Entry> entries_;
  std::deque<Node> added_;
  std::vector<Usage> usage_;
  std::shared_ptr<Spent> spent_;
};

}  // namespace skiff
