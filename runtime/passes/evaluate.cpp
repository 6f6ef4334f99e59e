#include "runtime/passes/evaluate.h"

#include <algorithm>

#include "platform/limit.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/owned_call.h"
#include "runtime/passes/quantized_tensors.h"

namespace skiff {
namespace {

// Below this a result is computed at once: it is cheap, and shape rules will ask for it.
constexpr double kEagerBytes = 1024;

// One node with operands of its own, outside any plan.
class Evaluation {
 public:
  // `inputs` has the type and shape of each input, and type `unknown` for an absent one.
  Evaluation(const Node& node, const OpDef& def, std::span<const TensorView> inputs)
      : op_(def.create(node)), call_(node, pool_, nullptr) {
    std::copy(inputs.begin(), inputs.end(), call_.views.begin());
  }

  void give(size_t input, Blob value) {
    held_.push_back(aligned_for(std::move(value), element_size(call_.views[input].type)));
    call_.views[input].data = const_cast<std::byte*>(held_.back().data);
  }
  void infer() { op_->infer(call_); }
  double multiply_adds() const { return op_->multiply_adds(call_); }
  size_t scratch_bytes() const { return op_->scratch_bytes(call_); }
  const TensorView& output(size_t index) const { return call_.out(index); }

  std::vector<Blob> run() {
    std::vector<Blob> results;
    size_t total = 0;
    for (TensorView* view : call_.outputs) {
      const Buffer buffer(view != nullptr ? view->bytes() : 0);
      if (view != nullptr) view->data = buffer.data();
      total += buffer.size();
      results.push_back(buffer);
    }
    if (total != 0) op_->reshape(call_);
    const size_t wanted = total != 0 ? scratch_bytes() : 0;
    const Buffer scratch = wanted != 0 ? Buffer(wanted) : Buffer();
    call_.scratch = scratch.data();
    if (total != 0) op_->run(call_);
    for (size_t index = 0; index < results.size(); ++index) {
      if (call_.has_output(index)) results[index].size = output(index).bytes();
    }
    return results;
  }

 private:
  std::unique_ptr<Operator> op_;
  std::vector<Blob> held_;
  ThreadPool pool_;
  OwnedCall call_;
};

const Constant& known_value(const Tensor& tensor) {
  return tensor.is_constant() ? tensor.value : tensor.value_at_capacity;
}

bool reads_data(const Node& node, const OpDef& def, size_t input) {
  return node.inputs[input] != kAbsent && !contains(def.metadata_only, input);
}

// What a node's inputs allow to be said of its outputs.
struct Knowledge {
  bool constant = true;
  bool known_at_capacity = true;
  bool dynamic = false;
  bool transient = false;
};

Knowledge knowledge_of(const Graph& graph, const Node& node, const OpDef& def) {
  Knowledge known;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] == kAbsent) continue;
    const Tensor& input = graph[node.inputs[index]];
    if (contains(def.metadata_only, index)) {
      known.constant = known.constant && !input.dynamic;
      known.transient = known.transient || !input.is_constant() || input.value.is_transient();
      continue;
    }
    known.constant = known.constant && input.is_constant();
    known.known_at_capacity = known.known_at_capacity && known_value(input);
    known.transient = known.transient || input.value.is_transient();
    known.dynamic = known.dynamic || input.dynamic ||
                    (contains(def.shape_values, index) && !input.is_constant());
  }
  if (def.never_fold || def.has_effect) known.constant = known.known_at_capacity = false;
  known.dynamic = known.dynamic || (def.data_dependent && !known.constant);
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
    const Constant& value = known_value(input);
    if (index >= moved ||
        (value.is_stored() && !is_aligned(value.load().data, element_size(input.type)))) {
      read += static_cast<double>(input.bytes());
    }
  }
  return std::max(read, written) + evaluation.multiply_adds();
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

// Returns the outputs' bytes.
double record_shapes(Graph& graph, const Node& node, const Evaluation& evaluation, bool dynamic,
                     const Limits& limits) {
  double total = 0;
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index] == kAbsent) continue;
    Tensor& output = graph[node.outputs[index]];
    output.type = evaluation.output(index).type;
    output.shape = evaluation.output(index).shape;
    output.has_shape = true;
    output.dynamic = dynamic;
    output.extent_names.clear();
    if (static_cast<int64_t>(output.bytes()) > limits.tensor_bytes) {
      fail_at_limit("max_tensor_bytes", "its output ", output.type, " ", output.shape,
                    " is above the limit of ", limits.tensor_bytes, " bytes");
    }
    if (output.shape.rank() > limits.rank) {
      fail_at_limit("max_rank", "its output ", output.shape, " is above the limit of rank ",
                    limits.rank);
    }
    total += static_cast<double>(output.bytes());
  }
  return total;
}

}  // namespace

bool Spent::afford(double work, const Limits& limits) {
  if (fold_work + work > static_cast<double>(limits.fold_work)) {
    left_unfolded = true;
    return false;
  }
  fold_work += work;
  return true;
}

bool infer_and_fold(Graph& graph, const Node& node, const OpDef& def, const Limits& limits,
                    const std::shared_ptr<Spent>& spent) {
  std::vector<TensorView> inputs(node.inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id != kAbsent) inputs[index] = {nullptr, graph[id].type, graph[id].shape};
  }
  Evaluation evaluation(node, def, inputs);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!reads_data(node, def, index) || !contains(def.shape_values, index)) continue;
    const Constant& value = known_value(graph[node.inputs[index]]);
    if (!value) {
      fail(Status::unsupported, "its shape depends on ", describe_tensor(graph, node.inputs[index]),
           ", which has no bound before the run",
           spent->left_unfolded ? text(", and folding has reached the limit of ", limits.fold_work,
                                       SetBy{"max_fold_work"})
                                : "");
    }
    evaluation.give(index, value.load());
  }
  evaluation.infer();
  const Knowledge known = knowledge_of(graph, node, def);
  const double bytes = record_shapes(graph, node, evaluation, known.dynamic, limits);

  if (known.constant && def.view) {
    graph[node.output()].value = graph[node.input(0)].value;
    return true;
  }

  const bool wanted = known.constant || (known.known_at_capacity && bytes <= kEagerBytes);
  if (!wanted) return false;
  const double work = work_of(graph, node, def, evaluation, bytes);
  // What is left for the run has its scratch in the arena, and can be cancelled.
  if (evaluation.scratch_bytes() > static_cast<uint64_t>(limits.tensor_bytes) ||
      !spent->afford(work, limits)) {
    return false;
  }
  if (bytes > kEagerBytes && node.outputs.size() == 1 && !def.data_dependent) {
    graph[node.output()].value =
        recipe_for(graph, node, def, inputs, {spent, work, limits.fold_work})
            .transient(known.transient);
    return true;
  }

  for (size_t index = 0; index < inputs.size(); ++index) {
    if (reads_data(node, def, index) && !contains(def.shape_values, index)) {
      evaluation.give(index, known_value(graph[node.inputs[index]]).load());
    }
  }
  const std::vector<Blob> results = evaluation.run();
  for (size_t index = 0; index < results.size(); ++index) {
    if (node.outputs[index] == kAbsent) continue;
    Tensor& output = graph[node.outputs[index]];
    Constant value = Constant(results[index]).transient(known.transient);
    // Or each reader would hash it.
    if (bytes > kEagerBytes) value = value.named(value.key());
    if (known.constant) {
      output.shape = evaluation.output(index).shape;
      output.value = value;
    } else if (!def.data_dependent) {
      output.value_at_capacity = value;
    }
  }
  return known.constant;
}

}  // namespace skiff
