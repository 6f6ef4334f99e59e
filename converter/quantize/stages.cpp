#include "converter/quantize/stages.h"

#include <algorithm>
#include <cstring>

#include "converter/quantize/layers.h"
#include "converter/quantize/weights.h"

namespace skiff {
namespace {

void inline_branch(Graph& graph, const Node& owner, const Graph& body) {
  GraphBuilder builder(graph);
  std::vector<TensorId> outer(body.tensors.size(), kAbsent);
  for (size_t i = 0; i < body.inputs.size(); ++i) outer[body.inputs[i]] = owner.input(i + 1);
  const auto translated = [&](TensorId id) {
    if (id == kAbsent) return kAbsent;
    if (outer[id] == kAbsent) graph[outer[id] = builder.tensor()] = body[id];
    return outer[id];
  };
  for (Node node : body.nodes) {
    for (TensorId& id : node.inputs) id = translated(id);
    for (TensorId& id : node.outputs) id = translated(id);
    graph.nodes.push_back(std::move(node));
  }
  for (size_t i = 0; i < owner.outputs.size(); ++i) {
    if (owner.output(i) != kAbsent) builder.assign(owner.output(i), translated(body.outputs[i]));
  }
}

// Writes out each If whose condition is known. Returns whether there was one.
bool take_known_branches(Graph& graph, const Graph& facts) {
  bool has_changed = false;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.op != "If" || !facts[node.input(0)].is_constant()) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const bool holds = LoadedConstant(facts[node.input(0)]).real(0) != 0;
    inline_branch(graph, node, node.attributes.graph(holds ? "then_branch" : "else_branch"));
    has_changed = true;
  }
  return has_changed;
}

void declare(Tensor& tensor, DType type, const Shape& shape, Constant value) {
  tensor.type = type;
  tensor.shape = shape;
  tensor.has_shape = true;
  tensor.extent_names.clear();
  tensor.value = std::move(value);
}

// Masks, rotations and arithmetic on shapes then need not pass from stage to stage.
void fold_constants(Graph& graph, const Shape& input_shape, const Options& options) {
  Graph facts;
  do {
    drop_unused(graph, options.limits);
    Example example{{{input_shape}}};
    facts = specialize(graph, example, options);
  } while (take_known_branches(graph, facts));
  std::vector<TensorId> folded;
  std::erase_if(graph.nodes, [&](const Node& node) {
    const auto is_known = [&](TensorId id) { return id == kAbsent || facts[id].is_constant(); };
    if (!std::all_of(node.outputs.begin(), node.outputs.end(), is_known)) return false;
    folded.insert(folded.end(), node.outputs.begin(), node.outputs.end());
    return true;
  });
  std::erase(folded, kAbsent);
  for (const TensorId id : folded) {
    declare(graph[id], facts[id].type, facts[id].shape, facts[id].value.transient(false));
  }
}

class Cutter {
 public:
  Cutter(const Graph& graph, std::span<const Matrix> matrices)
      : graph_(graph), made_in_(graph.tensors.size()), read_until_(graph.tensors.size()) {
    for (size_t index = 0; index < matrices.size(); ++index) matrices_[matrices[index].id] = index;
  }

  std::vector<ModelStage> cut() {
    std::vector<std::vector<const Node*>> members;
    for (const Node& node : graph_.nodes) {
      const size_t stage = place(node);
      members.resize(std::max(members.size(), stage + 1));
      members[stage].push_back(&node);
    }
    members.resize(made_in_[graph_.outputs[0]] + 1);
    read_until_[graph_.outputs[0]] = members.size();
    std::vector<ModelStage> stages;
    for (const std::vector<const Node*>& nodes : members)
      stages.push_back(build(nodes, stages.size()));
    return stages;
  }

 private:
  std::optional<size_t> matrix_of(const Node& node) const {
    const std::optional<size_t> input = matrix_input(node);
    const auto found = input ? matrices_.find(node.input(*input)) : matrices_.end();
    return found != matrices_.end() ? std::optional(found->second) : std::nullopt;
  }

  bool is_product(const Node& node) const {
    return node.op == "MatMul" && matrix_of(node) && !node.attributes.flag("transpose_a") &&
           !graph_[node.input(0)].is_constant();
  }

  size_t place(const Node& node) {
    size_t stage = 0;
    for (const TensorId id : node.inputs) {
      if (id != kAbsent) stage = std::max(stage, made_in_[id]);
    }
    if (is_product(node)) ++stage;
    for (const TensorId id : node.inputs) {
      if (id != kAbsent) read_until_[id] = std::max(read_until_[id], stage);
    }
    for (const TensorId id : node.outputs) {
      if (id != kAbsent) made_in_[id] = stage;
    }
    return stage;
  }

  ModelStage build(const std::vector<const Node*>& nodes, size_t index) const {
    ModelStage stage;
    std::map<TensorId, TensorId> own;
    const auto translated = [&](TensorId id, bool is_read) {
      if (id == kAbsent) return kAbsent;
      const auto [entry, is_new] = own.try_emplace(id, static_cast<TensorId>(own.size()));
      if (!is_new) return entry->second;
      Tensor& tensor = stage.graph.tensors.emplace_back(graph_[id]);
      if (tensor.is_constant()) {
        tensor.value = Constant(tensor.value.load());
      } else if (is_read) {
        stage.inputs.push_back(id);
        stage.graph.inputs.push_back(entry->second);
        if (read_until_[id] == index) stage.last_read.push_back(id);
      } else if (read_until_[id] > index) {
        stage.outputs.push_back(id);
        stage.graph.outputs.push_back(entry->second);
      }
      return entry->second;
    };
    for (const Node* original : nodes) {
      Node& node = stage.graph.nodes.emplace_back(*original);
      for (TensorId& id : node.inputs) id = translated(id, true);
      for (TensorId& id : node.outputs) id = translated(id, false);
      if (const std::optional<size_t> matrix = matrix_of(*original)) {
        stage.uses.push_back({*matrix, node.input(node.op == "MatMul" ? 1 : 0),
                              is_product(*original) ? original->input(0) : kAbsent});
      }
    }
    return stage;
  }

  const Graph& graph_;
  std::map<TensorId, size_t> matrices_;
  std::vector<size_t> made_in_, read_until_;  // stages, by tensor
};

}  // namespace

StagedModel cut_into_stages(Graph graph, std::span<const Matrix> matrices,
                            const std::vector<OwnedTensor>& example, size_t input, size_t output,
                            const Options& options) {
  for (size_t index = 0; index < example.size(); ++index) {
    const OwnedTensor& value = example[index];
    if (index != input)
      declare(graph[graph.inputs[index]], value.type, value.shape, Constant(value.storage));
  }
  graph.inputs = {graph.inputs[input]};
  graph.outputs = {graph.outputs[output]};
  fold_constants(graph, example[input].shape, options);
  require_supported(!graph[graph.outputs[0]].is_constant(),
                    "the model's logits do not depend on its tokens");
  return {Cutter(graph, matrices).cut(), graph.inputs[0], graph.outputs[0]};
}

StageRunner::StageRunner(const ModelStage& stage, const Options& options)
    : stage_(stage), options_(options), graph_(stage.graph) {}

void StageRunner::replace(TensorId weights, const BlockMatrix& rounded) {
  edit_readers(graph_, {&weights, 1},
               [&](GraphBuilder&, Node& reader, size_t) { read_in_blocks(reader, rounded.block); });
  GraphBuilder builder(graph_);
  redirect(graph_, weights, block_weights(builder, weights, rounded));
  drop_unused(graph_, options_.limits);
}

void StageRunner::run(LiveValues& values) {
  if (stage_.outputs.empty()) return;
  for (size_t index = 0; index < stage_.inputs.size(); ++index) {
    const OwnedTensor& value = values.at(stage_.inputs[index]);
    Tensor& input = graph_[graph_.inputs[index]];
    // An expert's share of the tokens differs from one sequence to the next.
    if (input.shape != value.shape) session_.reset();
    declare(input, value.type, value.shape, {});
  }
  if (!session_) {
    session_ = std::make_unique<Session>(
        std::make_shared<const Model>(Module{.entries = {graph_}}, options_), options_);
  }
  for (size_t index = 0; index < stage_.inputs.size(); ++index) {
    session_->set_input(index, values.at(stage_.inputs[index]));
  }
  session_->run();
  for (const TensorId id : stage_.last_read) values.erase(id);
  for (size_t index = 0; index < stage_.outputs.size(); ++index) {
    const TensorView result = session_->output(index);
    const OwnedTensor& copy = values[stage_.outputs[index]] = {result.type, result.shape};
    if (result.data != nullptr) std::memcpy(copy.data, result.data, result.bytes());
  }
}

}  // namespace skiff
