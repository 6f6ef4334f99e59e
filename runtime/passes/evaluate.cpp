#include "runtime/passes/evaluate.h"

#include <algorithm>

#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/owned_call.h"
#include "runtime/passes/quantized_tensors.h"
#include "runtime/passes/rewriter.h"
#include "runtime/passes/symbolic_shapes.h"

namespace skiff {
namespace {

// Below this a result is computed at once: it is cheap, and shape rules will ask for it.
constexpr double kEagerBytes = 1024;

// What a node's inputs allow to be said of its outputs.
struct Knowledge {
  bool constant = true;
  bool has_values = true;  // as constants or expressions
  bool dynamic = false;    // its shape rule sees expressions
  bool transient = false;
};

Knowledge knowledge_of(const Graph& graph, const Node& node, const OpDef& def) {
  Knowledge known;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] == kAbsent) continue;
    const Tensor& input = graph[node.inputs[index]];
    known.dynamic = known.dynamic || input.is_dynamic() ||
                    (contains(def.shape_values, index) && !input.is_constant());
    if (contains(def.metadata_only, index)) {
      known.constant = known.constant && !input.is_dynamic();
      known.transient = known.transient || !input.is_constant() || input.value.is_transient();
      continue;
    }
    known.constant = known.constant && input.is_constant();
    known.has_values = known.has_values && input.has_value();
    known.transient = known.transient || input.value.is_transient();
  }
  if (def.never_fold || def.has_effect) known.constant = known.has_values = false;
  return known;
}

// In bytes and multiply-adds. An operator that only moves elements reads no more than it writes,
// unless they have to be aligned first.
double work_of(const Graph& graph, const Node& node, const OpDef& def, const Evaluation& evaluation,
               double written) {
  double read = 0;
  const size_t moved = moved_inputs(node).size();
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (!reads_data(node, def, index)) continue;
    const Tensor& input = graph[node.inputs[index]];
    const Constant& value = input.value;
    if (index >= moved ||
        (value.is_stored() && !is_aligned(value.load().data, element_size(input.type)))) {
      read += static_cast<double>(input.bytes());
    }
  }
  return std::max(read, written) + evaluation.op->multiply_adds(evaluation.call);
}

// Counts each run of a recipe. Real models run theirs once or twice.
struct RecipeMeter {
  void charge() const {
    constexpr double kMostRuns = 8;
    spent->recipe_work += work;
    if (spent->recipe_work > kMostRuns * static_cast<double>(limit)) {
      fail_at_limit("max_fold_work",
                    "computing its constants again and again is above the limit of ", limit,
                    " on folding");
    }
  }

  std::shared_ptr<Spent> spent;
  double work;
  int64_t limit;
};

Constant recipe_for(const Graph& graph, const Node& node, const OpDef& def,
                    const std::vector<TensorView>& inputs, const RecipeMeter& meter) {
  Key method = node.attributes.key().with(node.op);
  std::vector<Constant> sources;
  for (size_t index = 0; index < inputs.size(); ++index) {
    method = method.with(inputs[index].type, inputs[index].shape);
    if (reads_data(node, def, index)) sources.push_back(graph[node.inputs[index]].value);
  }
  return Constant::derive(method, std::move(sources), [node, &def, inputs, meter](auto values) {
    return at_node(node, [&] {
      meter.charge();
      Evaluation evaluation(node, def, inputs);
      for (size_t index = 0, next = 0; index < inputs.size(); ++index) {
        if (reads_data(node, def, index)) evaluation.give(index, values[next++]);
      }
      evaluation.infer();
      return evaluation.run()[0];
    });
  });
}

void record_shapes(Graph& graph, const Node& node, const Evaluation& evaluation,
                   std::span<const Shape> shapes, const Limits& limits) {
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index] == kAbsent) continue;
    Tensor& output = graph[node.outputs[index]];
    // What a pass writes has the shape of what it replaces, which its readers have relied on.
    if (output.is_dynamic()) graph.symbols->assume_equal(output.shape, shapes[index]);
    output.type = evaluation.output(index).type;
    output.shape = shapes[index];
    for (Extent& extent : output.shape) extent = graph.symbols->simplest(extent);
    output.has_shape = output.is_inferred = true;
    output.extent_names.clear();
    const Shape example = graph.symbols->example(output.shape);
    output.example_bytes = checked_bytes(output.type, example);
    if (static_cast<int64_t>(output.example_bytes) > limits.tensor_bytes) {
      fail_at_limit("max_tensor_bytes", "its output ", output.type, " ", example,
                    " is above the limit of ", limits.tensor_bytes, " bytes");
    }
    if (example.rank() > limits.rank) {
      fail_at_limit("max_rank", "its output ", example, " is above the limit of rank ",
                    limits.rank);
    }
  }
}

std::vector<Shape> shapes_of(const Evaluation& evaluation) {
  std::vector<Shape> shapes;
  for (const TensorView* output : evaluation.call.outputs)
    shapes.push_back(output != nullptr ? output->shape : Shape());
  return shapes;
}

bool fold_constants(Rewriter& graph, const Node& node, const OpDef& def, Evaluation& evaluation,
                    bool transient) {
  const Limits& limits = graph.options().limits;
  double bytes = 0;
  for (const TensorView* output : evaluation.call.outputs) {
    const size_t own = output != nullptr ? checked_bytes(output->type, output->shape) : 0;
    if (static_cast<int64_t>(own) > limits.tensor_bytes) return false;
    bytes += static_cast<double>(own);
  }
  const double work = def.view ? 0 : work_of(graph.graph(), node, def, evaluation, bytes);
  // What is left for the run has its scratch in the arena, and can be cancelled.
  if (evaluation.op->scratch_bytes(evaluation.call) > static_cast<uint64_t>(limits.tensor_bytes) ||
      !graph.afford(work)) {
    return false;
  }
  record_shapes(graph.graph(), node, evaluation, shapes_of(evaluation), limits);
  if (def.view) {
    graph[node.output()].value = graph[node.input(0)].value;
    return true;
  }
  if (bytes > kEagerBytes && node.outputs.size() == 1 && !def.data_dependent) {
    graph[node.output()].value =
        recipe_for(graph.graph(), node, def, example_inputs(graph.graph(), node),
                   {graph.spent(), work, limits.most_fold_work()})
            .transient(transient);
    return true;
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (reads_data(node, def, index) && !contains(def.shape_values, index))
      evaluation.give(index, graph[node.inputs[index]].value.load());
  }
  const std::vector<Blob> results = evaluation.run();
  for (size_t index = 0; index < results.size(); ++index) {
    if (node.outputs[index] == kAbsent) continue;
    Tensor& output = graph[node.outputs[index]];
    output.shape = evaluation.output(index).shape;
    output.value = Constant(results[index]).transient(transient);
    // Or each reader would hash it.
    if (bytes > kEagerBytes) output.value = output.value.named(output.value.key());
  }
  return true;
}

// Where the step finds some extents, they become the symbols of a new stage.
void count_in_run(Rewriter& graph, Node& node, const OpDef& def, const Evaluation& evaluation,
                  std::span<Shape> shapes) {
  bool counts = node.begins_stage != 0;
  for (size_t index = 0; index < shapes.size(); ++index) {
    const int axis = def.data_dependent ? evaluation.op->counted_axis(index) : -1;
    if (axis >= 0 && node.outputs[index] != kAbsent) shapes[index][axis] = kUnknownExtent;
    counts = counts || std::count(shapes[index].begin(), shapes[index].end(), kUnknownExtent) != 0;
  }
  if (!counts) return;
  use(Component::changing_shapes);
  if (node.begins_stage <= 0) {
    std::vector<std::vector<Extent>> lists;
    Counts examples;
    for (const Shape& shape : shapes) lists.emplace_back(shape.begin(), shape.end());
    for (const Shape& shape : shapes_of(evaluation))
      examples.emplace_back(shape.begin(), shape.end());
    graph.begin_stage(node, node.output() != kAbsent ? graph[node.output()] : Tensor(), lists,
                      std::move(examples));
  }
  for (size_t index = 0; index < shapes.size(); ++index)
    shapes[index] = Shape(graph.symbols().stage(node.begins_stage).extents[index]);
}

std::vector<Shape> symbolic_shapes(Rewriter& graph, Node& node, const OpDef& def,
                                   const Evaluation& evaluation, bool dynamic) {
  std::vector<Shape> shapes = shapes_of(evaluation);
  const auto is_inferred = [&](TensorId id) { return id == kAbsent || graph[id].is_inferred; };
  const auto by_trial = [&] {
    use(Component::changing_shapes);
    infer_by_trial(graph, node, def, shapes);
  };
  if (def.extents != nullptr) {
    if (dynamic || def.internal)
      def.extents({graph.graph(), node, graph.symbols(), shapes, by_trial});
  } else if (dynamic && !node.outputs.empty() &&
             std::all_of(node.outputs.begin(), node.outputs.end(), is_inferred)) {
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (node.outputs[index] != kAbsent) shapes[index] = graph[node.outputs[index]].shape;
    }
  } else if (dynamic) {
    by_trial();
  }
  count_in_run(graph, node, def, evaluation, shapes);
  return shapes;
}

}  // namespace

bool Spent::afford(double work, const Limits& limits) {
  if (fold_work + work > static_cast<double>(limits.most_fold_work())) return false;
  fold_work += work;
  return true;
}

bool infer_and_fold(Rewriter& graph, Node& node, const OpDef& def, bool must_fold) {
  Evaluation evaluation(node, def, example_inputs(graph.graph(), node), &graph.symbols());
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (reads_data(node, def, index) && contains(def.shape_values, index))
      evaluation.give(index, example_value(graph.graph(), node.inputs[index]));
  }
  evaluation.infer();

  const Knowledge known = knowledge_of(graph.graph(), node, def);
  if (known.constant && fold_constants(graph, node, def, evaluation, known.transient)) {
    record_encoding(graph, node);
    return true;
  }
  record_shapes(graph.graph(), node, evaluation,
                symbolic_shapes(graph, node, def, evaluation, known.dynamic),
                graph.options().limits);
  if (known.constant || !known.has_values || node.outputs.size() != 1 || def.data_dependent)
    return false;
  use(Component::changing_shapes);

  const Tensor& output = graph[node.output()];
  const int64_t count = output.shape.elements();
  if (count < 0 || count > kMostExpressions) return false;
  std::vector<Extent> elements =
      count != 0 ? fold_expressions(graph, node, def) : std::vector<Extent>();
  if (count != 0 && elements.empty() && must_fold) elements = fold_by_running(graph, node, def);
  if (std::ssize(elements) != count) return false;
  graph.assign(node.output(), graph.expressions(output.type, output.shape, elements));
  return true;
}

}  // namespace skiff
