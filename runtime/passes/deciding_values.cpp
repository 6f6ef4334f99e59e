// The part of a Rewriter that gives a value to a tensor on which a shape depends, and that begins
// a stage where only a step can find it.
#include <algorithm>

#include "kernels/selection.h"
#include "runtime/ops/effects.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/quantized_tensors.h"
#include "runtime/passes/rewriter.h"
#include "runtime/passes/specialize.h"
#include "runtime/passes/symbolic_shapes.h"

namespace skiff {
namespace {

// What is tried for a count that no run has given. Most small numbers divide it.
constexpr int64_t kGuessedCount = 60;
constexpr int kDeepestSearch = 48;
constexpr int64_t kMostDecidingValues = 4096;

bool is_short(const Tensor& tensor) {
  return !tensor.is_dynamic() && tensor.shape.elements() <= kMostExpressions;
}

}  // namespace

InputFacts* Rewriter::facts_of(TensorId id) const {
  if (example_ == nullptr) return nullptr;
  const auto index = static_cast<size_t>(std::find(graph_.inputs.begin(), graph_.inputs.end(), id) -
                                         graph_.inputs.begin());
  return index < example_->inputs.size() ? &example_->inputs[index] : nullptr;
}

// The producer, if it could be folded once its inputs have values.
const Node* Rewriter::short_producer(TensorId id) const {
  const Node* node = producer(id);
  if (node == nullptr || node->outputs.size() != 1 || !is_short(graph_[id])) return nullptr;
  const OpDef& def = op_def(node->op);
  const bool fits = std::all_of(node->inputs.begin(), node->inputs.end(), [&](TensorId input) {
    return input == kAbsent || is_short(graph_[resolve(input)]);
  });
  return fits && !def.never_fold && !def.has_effect && !def.data_dependent ? node : nullptr;
}

bool Rewriter::follows_from_inputs(TensorId id, int depth) {
  id = resolve(id);
  if (id == kAbsent || graph_[id].has_value()) return true;
  if (facts_of(id) != nullptr) return is_short(graph_[id]);
  if (const Node* masked = producer(id, "Masked"); masked != nullptr && depth < kDeepestSearch)
    return follows_from_inputs(masked->input(0), depth + 1);
  if (const auto found = from_inputs_.find(id); found != from_inputs_.end()) return found->second;
  const Node* node = depth < kDeepestSearch ? short_producer(id) : nullptr;
  return from_inputs_[id] =
             node != nullptr &&
             std::all_of(node->inputs.begin(), node->inputs.end(),
                         [&](TensorId input) { return follows_from_inputs(input, depth + 1); });
}

TensorId Rewriter::with_value(TensorId id, int depth) {
  id = resolve(id);
  if (id == kAbsent || graph_[id].has_value()) return id;
  use(Component::changing_shapes);
  if (const auto found = valued_.find(id); found != valued_.end()) return found->second;
  if (const Node* masked = producer(id, "Masked"); masked && follows_from_inputs(id, depth))
    return with_value(masked->input(0), depth + 1);
  fix_shape(id);
  const Tensor& tensor = graph_[id];
  if (tensor.shape.elements() == 0) return expressions(tensor.type, tensor.shape, {});
  require_supported(tensor.shape.elements() <= kMostDecidingValues, "its shape depends on over ",
                    kMostDecidingValues, " values");
  TensorId result = read_input(id);
  // Measuring early keeps apart what is constant, and lets later arithmetic share its symbols.
  const Node* node = depth < kDeepestSearch ? short_producer(id) : nullptr;
  if (node != nullptr && (!moved_inputs(*node).empty() || !is_float(graph_[node->input(0)].type) ||
                          follows_from_inputs(id, depth))) {
    Node folded = *node;
    for (TensorId& input : folded.inputs) input = with_value(input, depth + 1);
    result = folded.outputs[0] = this->tensor(tensor.name);
    must_fold_ = result;
    add(std::move(folded));
    result = resolve(result);
  }
  return valued_[id] = result != kAbsent && graph_[result].has_value() ? result : measure(id);
}

TensorId Rewriter::read_input(TensorId id) {
  InputFacts* const facts = facts_of(id);
  if (facts == nullptr) return kAbsent;
  const Tensor& input = graph_[id];
  facts->was_read = true;
  if (facts->data == nullptr && example_->is_body) return kAbsent;
  require_argument(facts->data != nullptr, "input ", Quoted{input.name}, " has not been set");
  const TensorView values{const_cast<void*>(facts->data), input.type, input.shape};
  std::vector<Extent> elements;
  for (int64_t index = 0; index < values.elements(); ++index) {
    const std::string name =
        values.elements() == 1 ? input.name : text(input.name, "(", index, ")");
    elements.push_back(symbols().input_element(static_cast<size_t>(facts - example_->inputs.data()),
                                               index, element_bits(values, index), name));
    if (!example_->open_values) symbols().fix(elements.back());
  }
  const TensorId result = expressions(input.type, input.shape, elements);
  graph_[result].value = graph_[result].value.transient();
  return result;
}

TensorId Rewriter::measure(TensorId id) {
  const Tensor& tensor = graph_[id];
  const TensorId guess = scalar(kGuessedCount, tensor.type);
  const auto count = static_cast<size_t>(tensor.shape.elements());
  Node node{std::string(node_name_), "Measure", {id}};
  std::vector<std::vector<Extent>> lists{std::vector<Extent>(count, kUnknownExtent)};
  begin_stage(node, tensor, lists, {std::vector<int64_t>(count, elements_of(graph_, guess)[0])});
  op_def(node.op);  // a selective build must have it
  keep(added_.emplace_back(std::move(node)));
  return expressions(tensor.type, tensor.shape, lists[0]);
}

void Rewriter::begin_stage(Node& node, const Tensor& named, std::vector<std::vector<Extent>>& lists,
                           Counts examples) {
  const bool are_extents = !node.outputs.empty();
  Stage stage{Key{}.with(node.name, node.op, named.name),
              named.name.empty() ? node.name : named.name};
  stage.key = stage.key.with(stage_keys_[stage.key]++);
  if (stage.name.empty()) stage.name = text("count ", symbols().stages().size() + 1);
  const auto bound = options_.largest_extents.find(stage.name);
  if (bound != options_.largest_extents.end() && (are_extents || !is_float(named.type)))
    stage.bound = bound->second;
  const auto has_largest = [&](Extent x) { return symbols().has_largest(x); };
  const auto has_largest_shape = [&](TensorId id) {
    return id == kAbsent ||
           std::all_of(graph_[id].shape.begin(), graph_[id].shape.end(), has_largest);
  };
  stage.has_largest =
      stage.bound != INT64_MAX ||
      (are_extents && std::all_of(node.inputs.begin(), node.inputs.end(), has_largest_shape));

  const KnownCounts* known = example_ != nullptr ? example_->counts : nullptr;
  const auto found = known != nullptr ? known->find(stage.key) : KnownCounts::const_iterator();
  const bool is_known =
      known != nullptr && found != known->end() && found->second.size() == lists.size() &&
      (are_extents || lists.empty() || found->second[0].size() == lists[0].size());
  if (is_known) examples = found->second;
  stage.is_guess = !is_known && stage.bound == INT64_MAX;
  const int64_t most = stage.bound;
  const bool is_guess = stage.is_guess && !node.attributes.has("branches");
  node.begins_stage = symbols().add_stage(std::move(stage));

  // The outputs of one count, as Unique has them, share its symbol.
  const bool has_one_count = op_def(node.op).data_dependent;
  Extent latest = 0;
  for (size_t list = 0; list < lists.size(); ++list) {
    if (lists[list].size() != examples[list].size())
      lists[list].assign(examples[list].size(), kUnknownExtent);
    for (size_t index = 0; index < lists[list].size(); ++index) {
      Extent& extent = lists[list][index];
      int64_t example = examples[list][index];
      if (extent != kUnknownExtent && (!is_known || symbols().example(extent) == example)) continue;
      if (!is_known && most != INT64_MAX) example = are_extents ? std::min(example, most) : most;
      if (is_guess && are_extents) example = std::min(example, kGuessedCount);
      if (!has_one_count || latest == 0)
        latest = symbols().computed(node.begins_stage, example, are_extents);
      extent = latest;
    }
  }
  symbols().stage(node.begins_stage).extents = lists;
}

void Rewriter::fix_shape(TensorId id) {
  if (id == kAbsent || !graph_[id].is_dynamic()) return;
  use(Component::changing_shapes);
  for (Extent& extent : graph_[id].shape) extent = symbols().fix(extent);
}

TensorId Rewriter::as_constant(TensorId id) {
  id = with_value(id);
  if (id == kAbsent) return id;
  for (const Extent element : graph_[id].elements) symbols().fix(element);
  simplify_extents(graph_[id]);
  return id;
}

void Rewriter::simplify_extents(Tensor& tensor) {
  if (tensor.is_inferred) {
    for (Extent& extent : tensor.shape) extent = symbols().simplest(extent);
  }
  if (tensor.elements.empty()) return;
  use(Component::changing_shapes);
  bool is_fixed = true;
  for (Extent& element : tensor.elements) {
    element = symbols().simplest(element);
    is_fixed = is_fixed && !is_symbolic(element);
  }
  if (!is_fixed) return;
  const Buffer bytes(tensor.bytes());
  write_elements(symbols(), std::exchange(tensor.elements, {}),
                 {bytes.data(), tensor.type, tensor.shape});
  tensor.value = Constant(bytes).transient();
}

}  // namespace skiff
