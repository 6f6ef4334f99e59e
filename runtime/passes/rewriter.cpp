#include "runtime/passes/rewriter.h"

#include <algorithm>

#include "platform/interruption.h"
#include "runtime/ops/effects.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/quantized_tensors.h"

namespace skiff {

namespace {

// A loop's body has Rewriters of its own, which must not each get the whole of a limit.
thread_local Rewriter* outermost = nullptr;

}  // namespace

Rewriter::Rewriter(Graph& graph, const Options& options, Example* example)
    : GraphBuilder(graph),
      options_(options),
      example_(example),
      spent_(outermost != nullptr ? outermost->spent_ : std::make_shared<Spent>()) {
  if (!graph.symbols)
    graph.symbols = std::make_shared<Symbols>(options.limits.nodes + kExpressionsBeyondNodes);
  if (outermost == nullptr) outermost = this;
}

Rewriter::~Rewriter() {
  if (outermost == this) outermost = nullptr;
}

Rewriter::Usage& Rewriter::usage(TensorId id) {
  if (static_cast<size_t>(id) >= usage_.size()) usage_.resize(graph_.tensors.size());
  return usage_[id];
}

Rewriter::Usage Rewriter::usage_of(TensorId id) const {
  return id != kAbsent && static_cast<size_t>(id) < usage_.size() ? usage_[id] : Usage{};
}

TensorId Rewriter::resolve(TensorId id) const {
  while (usage_of(id).replacement != kAbsent) id = usage_[id].replacement;
  return id;
}

void Rewriter::add(Node node) {
  check_interruption();
  for (TensorId& id : node.inputs) id = resolve(id);
  const OpDef& def = op_def(node.op);
  check_signature(node, def);
  const bool must_fold = node.output() != kAbsent && node.output() == must_fold_;
  prepare_operands(node, def);
  if (!lower(node, def) && !infer_and_fold(*this, node, def, must_fold))
    keep(added_.emplace_back(std::move(node)));
}

void Rewriter::prepare_operands(Node& node, const OpDef& def) {
  const bool needs_numbers = def.lower != nullptr && !def.lowers_dynamic;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    TensorId& id = node.inputs[index];
    if (contains(def.shape_values, index))
      id = needs_numbers || contains(def.fixed_values, index) ? as_constant(id) : with_value(id);
    if (needs_numbers) fix_shape(id);
  }
  if (symbols().empty()) return;
  for (const TensorId id : node.inputs) {
    if (id != kAbsent) simplify_extents(graph_[id]);
  }
}

bool Rewriter::lower(const Node& node, const OpDef& def) {
  if (def.lower != nullptr && def.lower(*this, node)) return true;
  if (def.create == nullptr) fail(Status::internal, "it was not lowered");
  return false;
}

void Rewriter::assign(TensorId target, TensorId source) {
  if (target == kAbsent) return;
  source = resolve(source);
  // Whoever made `target` may go on to look at it.
  Tensor& replaced = graph_[target];
  if (replaced.is_inferred && !symbols().empty()) {
    // The readers of `target` keep the expressions that they have from it.
    symbols().assume_equal(replaced.shape, graph_[source].shape);
    simplify_extents(graph_[source]);
  }
  // Names can be long and a source can stand for many targets, so they stay out of the copy.
  Tensor& given = graph_[source];
  std::string name = std::exchange(given.name, {});
  std::vector<std::string> extent_names = std::exchange(given.extent_names, {});
  Tensor copy = given;
  given.name = std::move(name);
  given.extent_names = std::move(extent_names);
  if (given.name.empty()) given.name = replaced.name;
  copy.name = std::move(replaced.name);
  copy.origin = replaced.origin;
  copy.origin_order = replaced.origin_order;
  replaced = std::move(copy);
  if (source > target && given.origin == kAbsent) given.origin = target;
  const int reads = std::exchange(usage(target).reads, 0);
  usage(source).reads += reads;
  usage(target).replacement = source;
}

void Rewriter::keep(Node& node) {
  for (const TensorId id : node.inputs) {
    if (id != kAbsent) ++usage(id).reads;
  }
  for (const TensorId id : node.outputs) {
    if (id != kAbsent) usage(id).producer = static_cast<int>(entries_.size());
  }
  entries_.push_back({&node});
}

bool Rewriter::is_needed(const Node& node) const {
  return std::any_of(node.outputs.begin(), node.outputs.end(),
                     [&](TensorId id) { return usage_of(id).reads > 0; }) ||
         node.begins_stage != 0 || has_effect(node);
}

void Rewriter::release_inputs(const Node& node) {
  for (std::vector<TensorId> released = node.inputs; !released.empty();) {
    const TensorId id = resolve(released.back());
    released.pop_back();
    if (id == kAbsent || --usage(id).reads > 0 || usage(id).producer < 0) continue;
    Entry& entry = entries_[usage(id).producer];
    if (!entry.alive || is_needed(*entry.node)) continue;
    entry.alive = false;
    released.insert(released.end(), entry.node->inputs.begin(), entry.node->inputs.end());
  }
}

// Also counts the reads afresh.
void Rewriter::drop_dead_nodes() {
  usage_.assign(graph_.tensors.size(), {});
  for (const TensorId id : graph_.outputs) ++usage(id).reads;
  auto kept = graph_.nodes.rbegin();
  for (auto node = kept; node != graph_.nodes.rend(); ++node) {
    if (!is_needed(*node)) continue;
    for (const TensorId id : node->inputs) {
      if (id != kAbsent) ++usage(id).reads;
    }
    if (kept != node) *kept = std::move(*node);
    ++kept;
  }
  graph_.nodes.erase(graph_.nodes.begin(), kept.base());
}

bool Rewriter::sweep(FunctionRef<bool(const Node&)> rule) {
  if (usage_.empty()) drop_dead_nodes();
  bool changed = false;
  for (Node& node : graph_.nodes) {
    for (TensorId& id : node.inputs) id = resolve(id);
    node_name_ = node.name;
    node_policy_ = node.policy;
    if (at_node(node, [&] { return rule(node); })) {
      release_inputs(node);
      changed = true;
      continue;
    }
    for (const TensorId id : node.inputs) {
      if (id != kAbsent) --usage(id).reads;
    }
    keep(node);
  }
  begin_node(node_name_, node_policy_);  // the node is about to move
  if (changed || !added_.empty()) {
    std::vector<Node> nodes;
    nodes.reserve(entries_.size());
    for (const Entry& entry : entries_) {
      if (entry.alive) nodes.push_back(std::move(*entry.node));
    }
    graph_.nodes = std::move(nodes);
    added_.clear();
  }
  entries_.clear();
  for (TensorId& id : graph_.outputs) id = resolve(id);
  if (changed) drop_dead_nodes();
  changes_ += changed ? 1 : 0;
  for (Usage& each : usage_) each.producer = -1;
  if (simplified_at_ != symbols().simplifications()) {
    simplified_at_ = symbols().simplifications();
    for (Tensor& tensor : graph_.tensors) simplify_extents(tensor);
  }
  return changed;
}

int Rewriter::uses(TensorId id) const { return usage_of(resolve(id)).reads; }

const Node* Rewriter::producer(TensorId id, std::string_view op) const {
  const int index = usage_of(resolve(id)).producer;
  if (index < 0) return nullptr;
  const Node& node = *entries_[index].node;
  return op.empty() || node.op == op ? &node : nullptr;
}

const Node* Rewriter::private_producer(TensorId id, std::string_view op) const {
  return uses(id) == 1 ? producer(id, op) : nullptr;
}

std::optional<double> Rewriter::scalar_value(TensorId id) const {
  if (id == kAbsent || !graph_[id].is_constant() || graph_[id].shape.elements() != 1) return {};
  return LoadedConstant(graph_[id]).real(0);
}

}  // namespace skiff
