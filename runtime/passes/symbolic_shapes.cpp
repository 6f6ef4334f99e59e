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
      const int counted = evaluation_.op->counted_axis(shapes_.size());
      shapes_.push_back(output != nullptr ? output->shape : Shape());
      for (int axis = 0; axis < shapes_.back().rank(); ++axis)
        is_capacity.push_back(axis == counted);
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
  std::vector<bool> is_capacity;  // by result: the step counts that extent, so nothing relies on it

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

// Multiples keep whatever divides an extent.
constexpr int64_t kTrialFactor = 16;
// Each costs a few more trials, and a Concat may have very many.
constexpr size_t kMostProbedOperands = 32;

// Tries a shape rule on other values than the examples, to learn what it asks of its operands and
// how its results follow from them. A guess becomes a guard, so a wrong one costs only a compile.
class Trials {
 public:
  Trials(Symbols& symbols, NodeRule& rule) : symbols_(symbols), rule_(rule) {}

  void guess(std::span<const Extent> results) {
    const auto apart = [&](Extent x) { return moved(x, kTrialFactor * (position(x) + 1), 1); };
    const auto alike = [&](Extent x) {
      return symbols_.example(x) == 1 ? 1 : moved(x, kTrialFactor, 0);
    };
    if (guess_from(apart, results)) return;
    if (rule_.operands.size() <= kMostProbedOperands) guess_constraints();
    if (guess_from(apart, results) || guess_from(alike, results)) return;
    guess_from([&](Extent x) { return symbols_.example(x); }, results);
  }

 private:
  using Values = FunctionRef<int64_t(Extent)>;

  int64_t position(Extent x) const {
    return std::find(rule_.operands.begin(), rule_.operands.end(), x) - rule_.operands.begin();
  }

  // A multiple of the example, or of `for_zero` where that is 0. A float is doubled or halved.
  int64_t moved(Extent x, int64_t factor, int64_t for_zero) const {
    constexpr int64_t kFloatDoubling = 1 << 23;
    const int64_t example = symbols_.example(x);
    if (is_float_operand(x)) return example == 0 ? 0 : example ^ kFloatDoubling;
    if (example > kMaxExtent || example < -kMaxExtent) return example;
    return (example == 0 ? for_zero : example) * factor;
  }

  bool is_float_operand(Extent x) const {
    const auto at = static_cast<size_t>(position(x));
    return at < rule_.are_floats.size() && rule_.are_floats[at];
  }

  int64_t value_in(Values values, Extent x) const {
    x = symbols_.simplest(x);
    return is_symbolic(x) ? values(x) : x;
  }

  bool accepts(Values values) {
    try {
      rule_.infer([&](Extent x) { return value_in(values, x); });
      rule_.results();
      return true;
    } catch (const Error& error) {
      rethrow_if_cancelled(error);
      return false;
    }
  }

  bool can_grow(std::span<const Extent> together) {
    return accepts([&](Extent x) {
      const bool grows = std::count(together.begin(), together.end(), x) != 0;
      return grows ? moved(x, kTrialFactor, 1) : symbols_.example(x);
    });
  }

  bool can_change_alone(Extent operand) {
    const int64_t example = symbols_.example(operand);
    const auto can_be = [&](int64_t value) {
      return accepts([&](Extent x) { return x == operand ? value : symbols_.example(x); });
    };
    // An extent of 1 may pass only because it broadcasts.
    return is_float_operand(operand) || example > kMaxExtent || can_grow({&operand, 1}) ||
           can_be(example + 1) || (example > 2 && can_be(example - 1));
  }

  // Operands that change only together are equal, as the batches of two factors are. Those that
  // cannot change at all are fixed, as the channels that weights take are.
  void guess_constraints() {
    std::map<int64_t, std::vector<Extent>> tied;  // by example
    std::vector<Extent> loose, rest;
    for (const Extent x : rule_.operands) {
      if (symbols_.simplest(x) != x) continue;
      (can_change_alone(x) ? loose : tied[symbols_.example(x)]).push_back(x);
    }
    // A loose one may bound them, as the extents of scattered data bound those of the indices.
    const auto can_change = [&](std::vector<Extent> group) {
      if (can_grow(group)) return true;
      group.insert(group.end(), loose.begin(), loose.end());
      return can_grow(group);
    };
    for (const auto& [example, group] : tied) {
      if (!can_change(group)) {
        rest.insert(rest.end(), group.begin(), group.end());
        continue;
      }
      for (const Extent x : group) symbols_.assume_equal(group[0], x);
    }
    if (can_change(rest)) return;
    for (const Extent x : rest) symbols_.fix(x);
  }

  // Guards each result that the trial shows to be an operand, or a number.
  bool guess_from(Values values, std::span<const Extent> results) {
    if (!accepts(values)) return false;
    const std::vector<int64_t> tried = rule_.results();
    const std::vector<Extent>& operands = rule_.operands;
    for (size_t index = 0; index < results.size(); ++index) {
      if (rule_.is_capacity[index]) continue;
      const int64_t example = symbols_.example(results[index]);
      const auto same = std::find_if(operands.begin(), operands.end(), [&](Extent x) {
        return symbols_.example(x) == example && value_in(values, x) == tried[index];
      });
      if (same != operands.end()) {
        symbols_.assume_equal(results[index], *same);
      } else if (tried[index] == example) {
        symbols_.fix(results[index]);
      }
    }
    return true;
  }

  Symbols& symbols_;
  NodeRule& rule_;
};

std::vector<Extent> apply_rule(Rewriter& graph, const Node& node, const OpDef& def, bool runs) {
  auto* const rule = new NodeRule(graph.graph(), node, def, runs);
  std::unique_ptr<Symbols::Rule> owner(rule);
  std::vector<Extent> results =
      graph.symbols().apply(rule->key, rule->operands, rule->results(), !runs, owner);
  if (!runs && !owner) Trials(graph.symbols(), *rule).guess(results);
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
