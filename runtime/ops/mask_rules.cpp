#include "runtime/ops/mask_rules.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/graph/builder.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

bool is_conditional(const Node& node) { return has_trait(node, kConditional); }

// Checks the nodes in order, and writes each in its explicit form. A mask is named by its
// predicate, and kAbsent is no mask.
class MaskWalk {
 public:
  MaskWalk(Graph& graph, const Limits& limits) : out_(graph), limits_(limits) {}

  void rewrite() {
    use(Component::masks);
    for (const Node& node : std::exchange(out_.graph().nodes, {})) {
      out_.begin_node(node.name, node.policy);
      at_node(node, [&] { visit(node); });
    }
    for (TensorId& id : out_.graph().outputs) {
      require_data(id);
      if (mask_of(id) == kAbsent) continue;
      has_masked_output_ = true;
      out_.begin_node(out_[id].name.substr(0, kLongestNodeName));
      id = mark(id, mask_of(id), "shape_only");
    }
  }
  bool has_masked_output() const { return has_masked_output_; }

 private:
  struct Facts {
    TensorId mask = kAbsent;  // a predicate's is its own
    TensorId parent = kAbsent;
    int depth = 0;
  };

  Facts& facts(TensorId id) {
    if (static_cast<size_t>(id) >= facts_.size()) facts_.resize(out_.graph().tensors.size());
    return facts_[id];
  }
  TensorId mask_of(TensorId id) { return id == kAbsent ? kAbsent : facts(id).mask; }
  bool is_predicate(TensorId id) { return id != kAbsent && mask_of(id) == id; }

  void require_data(TensorId id) {
    if (!is_predicate(id)) return;
    fail(Status::invalid_model, "the predicate ", describe_tensor(out_.graph(), id),
         " is used as data");
  }

  // No mask is neutral.
  TensorId common(TensorId a, TensorId b) {
    if (a == kAbsent || b == kAbsent || a == b) return std::max(a, b);
    fail(Status::invalid_model, "it would run under two masks, those of ",
         describe_tensor(out_.graph(), a), " and ", describe_tensor(out_.graph(), b));
  }

  TensorId required_mask(TensorId id) {
    if (mask_of(id) != kAbsent) return mask_of(id);
    fail(Status::invalid_model, "its input ", describe_tensor(out_.graph(), id), " has no mask");
  }

  void define_mask(TensorId predicate, TensorId parent) {
    const int depth = parent == kAbsent ? 1 : facts(parent).depth + 1;
    if (depth > limits_.nesting_depth) {
      fail_at_limit("max_nesting_depth", "masks nest deeper than the limit of ",
                    limits_.nesting_depth);
    }
    facts(predicate) = {predicate, parent, depth};
  }

  TensorId mark(TensorId x, TensorId mask, std::string_view static_infer) {
    const TensorId marked = out_.op("CondExecMark", {x, mask}, {{"static_infer", static_infer}});
    out_[marked].name = out_[x].name.substr(0, kLongestNodeName);
    return marked;
  }

  void visit(const Node& node) {
    if (node.op == "CondExecPredLogical") return visit_logical(node);
    if (node.op == "CondExecMerge") return visit_merge(node);
    if (node.op == "CondExecMarkIfNeed") return visit_mark_if_needed(node);
    if (node.op == "CondExecMark") return visit_mark(node);

    TensorId mask = kAbsent;
    for (const TensorId id : node.inputs) {
      require_data(id);
      mask = common(mask, mask_of(id));
    }
    const bool is_test = node.op == "CondExecPred";
    if (is_test) check_test(node);
    Node copy = node;
    if (mask != kAbsent) {
      std::map<TensorId, TensorId> marked;  // a Concat may name one tensor very often
      for (TensorId& id : copy.inputs) {
        if (id == kAbsent || mask_of(id) != kAbsent) continue;
        const auto [entry, is_new] = marked.try_emplace(id);
        if (is_new) entry->second = mark(id, mask, "shape_value");
        id = entry->second;
      }
      if (is_test) copy.inputs.back() = mark(copy.inputs.back(), mask, "shape_only");
      if (node.op == "AssertEqual" || node.op == "PersistentOutputStorage") {
        copy.inputs[0] = mark(copy.inputs[0], mask, "shape_only");
      }
    }
    for (const TensorId id : node.outputs) {
      if (is_test) define_mask(id, mask);
      if (!is_test && id != kAbsent) facts(id).mask = mask;
    }
    out_.add(std::move(copy));
  }

  void check_test(const Node& node) {
    const DType type = out_[node.inputs.back()].type;
    for (const TensorId id : node.inputs) {
      require(type == DType::unknown || out_[id].type == DType::unknown || out_[id].type == type,
              "a key is ", out_[id].type, ", but the value is ", type);
    }
  }

  void visit_logical(const Node& node) {
    Node copy = node;
    TensorId parent = kAbsent;
    const bool any = node.attributes.choice<LogicalMode>("mode", kLogicalWords) == LogicalMode::any;
    for (TensorId& id : copy.inputs) {
      id = required_mask(id);
      parent = common(parent, facts(id).parent);
      if (any) or_operands_.emplace(node.output(), id);
    }
    define_mask(node.output(), parent);
    out_.add(std::move(copy));
  }

  void visit_mark_if_needed(const Node& node) {
    const TensorId mask = mask_of(node.input(0));
    if (mask != kAbsent) {
      return visit({node.name,
                    "CondExecMark",
                    {node.input(1), mask},
                    node.outputs,
                    node.attributes,
                    node.policy});
    }
    visit({node.name, "Identity", {node.input(1)}, node.outputs, {}, node.policy});
  }

  void visit_mark(const Node& node) {
    const TensorId mask = node.inputs.back();
    require(is_predicate(mask), "its last input is not a predicate");
    require(node.outputs.size() + 1 == node.inputs.size(), "it marks ", node.inputs.size() - 1,
            " tensors, but has ", node.outputs.size(), " outputs");
    node.attributes.choice<StaticInfer>("static_infer", kStaticInferWords);
    node.attributes.choice<int>("grad_mode", kGradModeWords);
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      require_data(node.inputs[index]);
      const TensorId given = mask_of(node.inputs[index]);
      require(
          given == kAbsent || given == facts(mask).parent || or_operands_.contains({given, mask}),
          "input ", index,
          " has a mask that is neither the parent of its predicate nor an OR over it");
      facts(node.outputs[index]).mask = mask;
    }
    out_.add(node);
  }

  // Returns the predicate of each branch.
  std::vector<TensorId> branch_masks(std::span<const TensorId> values, size_t width) {
    std::vector<TensorId> masks;
    std::vector<DType> types(width, DType::unknown);
    for (size_t index = 0; index < values.size(); ++index) {
      require_data(values[index]);
      const TensorId mask = required_mask(values[index]);
      if (index % width == 0) masks.push_back(mask);
      require(mask == masks.back(), "branch ", index / width, " mixes masks");
      const DType type = out_[values[index]].type;
      DType& expected = types[index % width];
      if (expected == DType::unknown) expected = type;
      require(type == DType::unknown || type == expected, "its branches give ", expected, " and ",
              type);
    }
    return masks;
  }

  void visit_merge(const Node& node) {
    const auto mode = node.attributes.choice<MergeMode>("mode", kMergeWords);
    const size_t width = node.outputs.size();
    const int64_t shape_count = node.attributes.integer("nr_shape", 0);
    require(node.attributes.integer("nr_output", 1) == static_cast<int64_t>(width), "nr_output is ",
            node.attributes.integer("nr_output", 1), ", but it has ", width, " outputs");
    require(shape_count == 0 || mode == MergeMode::sum, "only mode sum takes shapes");
    require(shape_count == 0 || shape_count == static_cast<int64_t>(width), "it has ", shape_count,
            " shapes for ", width, " outputs");
    std::span<const TensorId> inputs = node.inputs;
    // A stored OR over the branches says nothing new.
    if (mode == MergeMode::sum_cond_out && is_predicate(inputs.back())) {
      inputs = inputs.first(inputs.size() - 1);
    }
    const size_t shapes = shape_count == 0 ? 0 : width;
    require(inputs.size() > shapes && inputs.size() % width == 0, "its ", inputs.size(),
            " inputs do not make branches of ", width);

    std::vector<TensorId> operands = branch_masks(inputs.first(inputs.size() - shapes), width);
    const size_t branches = operands.size();
    TensorId mask = kAbsent;
    for (const TensorId branch : operands) mask = common(mask, facts(branch).parent);
    for (const TensorId shape : inputs.last(shapes)) {
      require_data(shape);
      mask = common(mask, mask_of(shape));
    }
    if (mode == MergeMode::sum_cond_out) {
      mask = out_.tensor(node.name);
      visit_logical({node.name, "CondExecPredLogical", operands, {mask}, {}, {}});
    }
    operands.insert(operands.end(), inputs.begin(), inputs.end());
    if (mask != kAbsent) operands.push_back(mask);
    for (const TensorId id : node.outputs) facts(id).mask = mask;
    out_.op_into(node.outputs, "MergeMasked", std::move(operands),
                 {{"mode", word_at(kMergeWords, static_cast<int>(mode))},
                  {"branches", branches},
                  {"shapes", shapes != 0}});
  }

  GraphBuilder out_;
  const Limits& limits_;
  std::vector<Facts> facts_;
  std::set<std::pair<TensorId, TensorId>> or_operands_;
  bool has_masked_output_ = false;
};

}  // namespace

void check_masks(const Graph& graph, const Limits& limits, bool is_body) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_conditional)) return;
  Graph copy = graph;
  MaskWalk walk(copy, limits);
  walk.rewrite();
  require(!is_body || !walk.has_masked_output(), "an output of its body has a mask");
}

void make_masks_explicit(Graph& graph, const Limits& limits) {
  if (std::any_of(graph.nodes.begin(), graph.nodes.end(), is_conditional)) {
    MaskWalk(graph, limits).rewrite();
  }
}

}  // namespace skiff
