#include "runtime/passes/specialize.h"

#include <algorithm>

#include "kernels/selection.h"
#include "runtime/ops/mask_rules.h"
#include "runtime/passes/quantized_tensors.h"
#include "runtime/passes/rewriter.h"

namespace skiff {
namespace {

// Axes of one name share a symbol, as long as their examples agree.
void open_axes(Graph& graph, std::span<const InputFacts> inputs) {
  std::map<std::pair<std::string, int64_t>, Extent> named;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Tensor& input = graph[graph.inputs[index]];
    for (int axis = 0; axis < input.shape.rank(); ++axis) {
      if ((inputs[index].open_axes >> axis & 1) == 0 || input.is_constant()) continue;
      use(Component::changing_shapes);
      std::string name = axis < std::ssize(input.extent_names) ? input.extent_names[axis] : "";
      if (name.empty() || name == "?") name = text(input.name, "[", axis, "]");
      const auto [entry, is_new] = named.try_emplace({name, input.shape[axis]});
      if (is_new || input.name.empty())
        entry->second = graph.symbols->input_axis(index, axis, input.shape[axis], name);
      input.shape[axis] = entry->second;
    }
  }
}

bool depends_on_extents(const Error& error) {
  return breaks_rule(error) || error.status() == Status::limit_exceeded;
}

// A bound may also name a later tensor, one of whose extents is the count itself.
void bound_stages(Graph& graph, const Options& options) {
  Symbols& symbols = *graph.symbols;
  for (const Tensor& tensor : graph.tensors) {
    const auto bound = options.largest_extents.find(tensor.name);
    if (bound == options.largest_extents.end() || !tensor.is_inferred) continue;
    use(Component::changing_shapes);
    const auto is_its_stage = [&](const Stage& stage) { return stage.name == tensor.name; };
    if (std::any_of(symbols.stages().begin(), symbols.stages().end(), is_its_stage)) continue;
    for (const Extent extent : symbols.simplest(tensor.shape)) {
      if (symbols.stage_of(extent) <= 0) continue;
      Stage& stage = symbols.stage(symbols.stage_of(extent));
      const auto has_it = [&](const std::vector<Extent>& list) {
        return std::count(list.begin(), list.end(), extent) != 0;
      };
      require_argument(std::any_of(stage.extents.begin(), stage.extents.end(), has_it),
                       "a largest extent is declared for ", Quoted{tensor.name},
                       ", whose extents only follow from a count; declare one for ",
                       Quoted{stage.name});
      stage.bound = std::min(stage.bound, bound->second);
    }
  }
}

Graph specialize_once(const Graph& plain, Example& example, const Options& options) {
  Graph graph = ready_to_specialize(plain, example, options);
  std::optional<Error>& failure = graph.symbols->failure;
  std::vector<bool> follows_count(graph.tensors.size());
  Rewriter rewriter(graph, options, &example);
  const auto add = [&](const Node& node, bool& is_after_count) {
    const size_t stages = graph.symbols->stages().size();
    try {
      at_node(node, [&] { rewriter.add(node); });
    } catch (const Error& error) {
      is_after_count = is_after_count || graph.symbols->stages().size() != stages;
      if (!is_after_count || !depends_on_extents(error)) throw;
      failure = error;
    }
    is_after_count = is_after_count || graph.symbols->stages().size() != stages;
  };
  rewriter.sweep([&](const Node& node) {
    bool is_after_count = std::any_of(node.inputs.begin(), node.inputs.end(), [&](TensorId id) {
      return id != kAbsent && follows_count[id];
    });
    if (!failure) add(node, is_after_count);
    follows_count.resize(graph.tensors.size(), is_after_count);
    for (const TensorId id : node.outputs) {
      if (id != kAbsent) follows_count[id] = is_after_count;
    }
    return true;
  });
  bound_stages(graph, options);
  if (!failure) return graph;
  use(Component::changing_shapes);

  for (TensorId& id : graph.outputs) {
    const DType type = graph[id].type != DType::unknown ? graph[id].type : DType::f32;
    id = rewriter.expressions(type, {0}, {});
  }
  return graph;
}

}  // namespace

Graph ready_to_specialize(const Graph& plain, const Example& example, const Options& options) {
  Graph graph = plain;
  graph.symbols = std::make_shared<Symbols>(options.limits.nodes + kExpressionsBeyondNodes);
  for (size_t index = 0; index < example.inputs.size(); ++index) {
    Tensor& input = graph[graph.inputs[index]];
    input.has_shape = true;
    if (input.is_constant()) continue;
    input.shape = example.inputs[index].shape;
    input.is_inferred = true;
    input.example_bytes = checked_bytes(input.type, input.shape);
  }
  spell_out_quantization(graph);
  make_masks_explicit(graph, options.limits);
  open_axes(graph, example.inputs);
  return graph;
}

Graph specialize(const Graph& plain, Example& example, const Options& options) {
  for (;;) {
    try {
      return specialize_once(plain, example, options);
    } catch (const BranchesDiffer& differing) {
      example.apart.push_back(differing.key);
    } catch (const Error& error) {
      // Under masks, a flag need not be set yet.
      if (error.status() != Status::invalid_argument || example.apart.empty() ||
          std::exchange(example.branches, Branches::masked) == Branches::masked) {
        throw;
      }
      for (InputFacts& input : example.inputs) input.was_read = false;
    }
  }
}

}  // namespace skiff
