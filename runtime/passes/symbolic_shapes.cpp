#include "runtime/passes/symbolic_shapes.h"

#include <algorithm>
#include <cstring>

#include "runtime/ops/extents.h"

namespace skiff {
namespace {

// Applies a node's shape rule or, if it `runs`, its reference kernel.
class NodeRule final : public Symbols::Rule {
 public:
  NodeRule(const Graph& graph, const Node& node, const OpDef& def, bool runs)
      : key(node.attributes.key().with(node.op, runs)),
        evaluation_(node, def, example_inputs(graph, node), graph.symbols.get()),
        inputs_(node.inputs.size()),
        runs_(runs) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const TensorId id = node.inputs[index];
      key = key.with(id == kAbsent);
      if (id == kAbsent) continue;
      Input& input = inputs_[index];
      input.shape = graph[id].shape;
      key = key.with(graph[id].type, input.shape);
      note(input.shape, false);
      if (!reads_data(node, def, index) || !(runs || contains(def.shape_values, index))) continue;
      evaluation_.give(index, example_value(graph, id));
      input.elements = graph[id].elements;
      key = graph[id].is_constant() ? key.with(graph[id].value.key()) : key.with(input.elements);
      note(input.elements, is_float(graph[id].type));
    }
    evaluation_.infer();
    for (const TensorView* output : evaluation_.call.outputs) {
      key = key.with(output != nullptr);
      shapes_.push_back(output != nullptr ? output->shape : Shape());
    }
    if (runs) evaluation_.run();
  }

  void apply(const Symbols& symbols, int64_t* results) override {
    infer([&](Extent x) { return symbols.value(x); });
    if (runs_) {
      require(evaluation_.output(0).shape == shapes_[0], "its shape has changed");
      evaluation_.op->reshape(evaluation_.call);
      evaluation_.op->run(evaluation_.call);
    }
    read_results([&](int64_t result) { *results++ = result; });
  }

  void infer(FunctionRef<int64_t(Extent)> value_of) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const Input& input = inputs_[index];
      TensorView& view = evaluation_.input(index);
      for (int axis = 0; axis < input.shape.rank(); ++axis)
        view.shape[axis] = value_of(input.shape[axis]);
      // Shape rules take their operands' sizes to be checked.
      if (view.type != DType::unknown) checked_bytes(view.type, view.shape);
      for (int64_t at = 0; at < std::ssize(input.elements); ++at) {
        const int64_t bits = value_of(input.elements[static_cast<size_t>(at)]);
        std::memcpy(view.address(at), &bits, element_size(view.type));
      }
    }
    evaluation_.infer();
  }

  std::vector<int64_t> results() const {
    std::vector<int64_t> all;
    read_results([&](int64_t result) { all.push_back(result); });
    return all;
  }

  Key key;
  std::vector<Extent> operands;  // the expressions among its extents and values, each once
  std::vector<bool> are_floats;

 private:
  struct Input {
    Shape shape;
    std::vector<Extent> elements;
  };

  template <class List>
  void note(const List& extents, bool floats) {
    for (const Extent x : extents) {
      if (!is_symbolic(x) || std::count(operands.begin(), operands.end(), x) != 0) continue;
      operands.push_back(x);
      are_floats.push_back(floats);
    }
  }

  void read_results(FunctionRef<void(int64_t)> take) const {
    for (int64_t index = 0; runs_ && index < shapes_[0].elements(); ++index)
      take(element_bits(evaluation_.output(0), index));
    for (size_t index = 0; !runs_ && index < shapes_.size(); ++index) {
      if (!evaluation_.call.has_output(index)) continue;
      const Shape& shape = evaluation_.output(index).shape;
      require(shape.rank() == shapes_[index].rank(), "its rank has changed");
      for (const int64_t extent : shape) take(extent);
    }
  }

  Evaluation evaluation_;
  std::vector<Input> inputs_;
  std::vector<Shape> shapes_;  // of the outputs, for the examples
  bool runs_;
};

// Multiples keep whatever divides an extent. The first trial tells all operands apart, the second
// keeps those equal that are, and the last is the example itself.
int64_t trial_value(int trial, size_t operand, int64_t example, bool is_float) {
  constexpr int64_t kFactor = 16, kFloatDoubling = 1 << 23;
  if (trial == 2 || (!is_float && (example > kMaxExtent || example < -kMaxExtent))) return example;
  if (is_float) return example == 0 || example == INT64_MAX ? example : example ^ kFloatDoubling;
  if (trial == 1) return example == 1 ? 1 : example * kFactor;
  return (example == 0 ? 1 : example) * kFactor * static_cast<int64_t>(operand + 1);
}

// Guards each result that a trial shows to be an operand, or a number.
void guess_results(Symbols& symbols, NodeRule& rule, std::span<const Extent> results) {
  const std::vector<Extent>& operands = rule.operands;
  for (int trial = 0; trial < 3; ++trial) {
    const auto value_of = [&](Extent x) {
      if (!is_symbolic(x)) return x;
      const auto at =
          static_cast<size_t>(std::find(operands.begin(), operands.end(), x) - operands.begin());
      return trial_value(trial, at, symbols.example(x), rule.are_floats[at]);
    };
    std::vector<int64_t> tried;
    try {
      rule.infer(value_of);
      tried = rule.results();
    } catch (const Error& error) {
      if (error.status() == Status::cancelled) throw;
      continue;
    }
    for (size_t index = 0; index < results.size(); ++index) {
      const int64_t example = symbols.example(results[index]);
      const auto same = std::find_if(operands.begin(), operands.end(), [&](Extent x) {
        return symbols.example(x) == example && value_of(x) == tried[index];
      });
      if (same != operands.end()) {
        symbols.assume_equal(results[index], *same);
      } else if (tried[index] == example) {
        symbols.fix(results[index]);
      }
    }
    return;
  }
}

std::vector<Extent> apply_rule(Rewriter& graph, const Node& node, const OpDef& def, bool runs) {
  auto* const rule = new NodeRule(graph.graph(), node, def, runs);
  std::unique_ptr<Symbols::Rule> owner(rule);
  std::vector<Extent> results =
      graph.symbols().apply(rule->key, rule->operands, rule->results(), !runs, owner);
  if (!runs && !owner) guess_results(graph.symbols(), *rule, results);
  for (Extent& result : results) result = graph.symbols().simplest(result);
  return results;
}

}  // namespace

void infer_by_trial(Rewriter& graph, const Node& node, const OpDef& def, std::span<Shape> shapes) {
  const std::vector<Extent> results = apply_rule(graph, node, def, false);
  auto next = results.begin();
  for (Shape& shape : shapes) {
    for (Extent& extent : shape) extent = *next++;
  }
}

std::vector<Extent> fold_by_running(Rewriter& graph, const Node& node, const OpDef& def) {
  return apply_rule(graph, node, def, true);
}

}  // namespace skiff
