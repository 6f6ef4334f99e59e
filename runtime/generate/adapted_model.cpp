#include "runtime/generate/adapted_model.h"

#include <algorithm>

#include "platform/fork.h"
#include "runtime/generate/last_position.h"
#include "runtime/generate/ports.h"
#include "runtime/graph/builder.h"
#include "runtime/passes/specialize.h"
#include "runtime/session/declarations.h"

namespace skiff {
namespace {

// A Model changes the subgraphs that it is given, so it must not share them with the original.
void copy_bodies(Graph& graph) {
  for (Node& node : graph.nodes) {
    const Attributes shared = node.attributes;
    for (const Attribute& attribute : shared) {
      if (!attribute.graph) continue;
      const auto body = std::make_shared<Graph>(*attribute.graph);
      copy_bodies(*body);
      node.attributes.set({attribute.name, body});
    }
  }
}

// The head size of a cache that leaves it open. It infers shapes for the part of the graph that
// reads no such cache, and takes the size from the new keys or values that join this one.
int64_t find_head_size(Graph graph, const Ports& ports, size_t cache, const Options& options) {
  const Tensor& declared = graph[graph.inputs[cache]];
  TensorId present = graph.outputs[ports.inputs[cache].output];
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op == "Identity" && node->output() == present) present = node->input(0);
  }
  const Buffer zeros = Buffer::zeroed(sizeof(int64_t));
  std::vector<char> is_open(graph.tensors.size());
  Example example;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    Shape shape = graph[graph.inputs[index]].shape;
    if (is_cache(ports.inputs[index].role)) {
      shape[ports.inputs[index].axis] = 0;
      is_open[graph.inputs[index]] = shape.elements() < 0 || shape.back() == kUnknownExtent;
    }
    std::replace(shape.begin(), shape.end(), kUnknownExtent, int64_t{1});
    example.inputs.push_back({shape, shape.elements() <= 1 ? zeros.data() : nullptr});
  }
  graph.outputs.clear();
  std::erase_if(graph.nodes, [&](const Node& node) {
    bool reads_open = false;
    for (const TensorId id : node.inputs) reads_open = reads_open || (id != kAbsent && is_open[id]);
    for (const TensorId id : node.outputs) {
      if (id != kAbsent) is_open[id] = reads_open;
      if (id != present) continue;
      for (const TensorId operand : node.inputs) {
        if (operand != kAbsent && !is_open[operand]) graph.outputs.push_back(operand);
      }
    }
    return reads_open;
  });
  const Graph known = specialize(graph, example, options);
  for (const TensorId id : known.outputs) {
    const Shape& shape = known[id].shape;
    if (shape.rank() == declared.shape.rank() && shape[1] == declared.shape[1]) return shape.back();
  }
  fail(Status::unsupported, "the generator cannot place input ", Quoted{declared.name},
       ": its shape ", declared.shape, " leaves the size of a head open; give it with max_shape");
}

void fix_extents(Graph& graph, const Ports& ports, const Module& module, const Options& options) {
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    Tensor& input = graph[graph.inputs[index]];
    const Port& port = ports.inputs[index];
    // GPT-2's first exports have keys and values in one tensor, along an axis before the batch.
    const int batch = input.shape.rank() == 5 ? 1 : 0;
    if (input.shape.rank() > 1 && input.shape[batch] == kUnknownExtent) input.shape[batch] = 1;
    const std::optional<Shape> largest = largest_shape(module, options, input.name);
    if (!is_cache(port.role) || !largest || largest->rank() != input.shape.rank()) continue;
    for (int axis = 0; axis < input.shape.rank(); ++axis) {
      if (axis != port.axis && input.shape[axis] == kUnknownExtent)
        input.shape[axis] = (*largest)[axis];
    }
  }
  const auto open_head = [&](size_t index) {
    Tensor& input = graph[graph.inputs[index]];
    const bool is_open = is_cache(ports.inputs[index].role) &&
                         input.shape.back() == kUnknownExtent &&
                         ports.inputs[index].axis != input.shape.rank() - 1;
    return is_open ? &input : nullptr;
  };
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const Tensor* const first = open_head(index);
    if (first == nullptr) continue;
    const int64_t size = find_head_size(graph, ports, index, options);
    for (size_t other = index; other < graph.inputs.size(); ++other) {
      Tensor* const input = open_head(other);
      if (input == first || (input != nullptr && !first->extent_names.empty() &&
                             input->extent_names == first->extent_names)) {
        input->shape.back() = size;
      }
    }
  }
}

// Makes use_cache_branch true where its length is 1 and false where it is 0. A plan is compiled for
// shapes, so each then holds only one branch.
void branch_by_length(Graph& graph, size_t input) {
  GraphBuilder builder(graph);
  const TensorId flag = graph.inputs[input];
  const TensorId length = builder.input(graph[flag].name, graph[flag].type, {kUnknownExtent});
  graph.inputs.pop_back();
  graph.inputs[input] = length;
  builder.begin_node(graph[flag].name);
  builder.op_into({flag}, "Cast", {builder.op("Shape", {length})}, {{"to", graph[flag].type}});
}

Module adapt(const Model& original, const Options& options, Adaptation adaptation) {
  const Module& source = original.module();
  Module module = source;
  if (module.entries.size() > 1)
    module.entries = std::vector<Graph>(1, original.entry(options.entry));
  module.shift_factor = 0;  // the arena of a prompt is kept for the next one
  Graph& graph = module.entries[0];
  copy_bodies(graph);
  if (adaptation == Adaptation::encoder) {
    require_supported(!graph.outputs.empty(), "the encoder has no output");
    graph.outputs.resize(1);
    return module;
  }
  const Ports ports = find_ports(graph);
  fix_extents(graph, ports, source, options);
  if (adaptation == Adaptation::decoder) {
    std::vector<TensorId> kept{graph.outputs[ports.logits]};
    for (const Port& port : ports.inputs) {
      if (is_cache(port.role)) kept.push_back(graph.outputs[port.output]);
    }
    graph.outputs = std::move(kept);
    keep_last_position(graph, 0);
  }
  if (ports.has(Role::branch)) branch_by_length(graph, ports.find(Role::branch));
  return module;
}

struct Adapted {
  std::shared_ptr<const Model> original;
  Model model;
};

// The adapted models that some generator still uses.
struct Living {
  struct Known {
    const Graph* entry;
    Adaptation adaptation;
    std::weak_ptr<const Model> model;
  };

  // The known model, or else `made`, which is then known.
  std::shared_ptr<const Model> find(const Graph* entry, Adaptation adaptation,
                                    const std::shared_ptr<const Model>& made) const {
    const ForkSafeLock lock(mutex);
    std::erase_if(models, [](const Known& each) { return each.model.expired(); });
    for (const Known& each : models) {
      if (each.entry != entry || each.adaptation != adaptation) continue;
      if (std::shared_ptr<const Model> known = each.model.lock()) return known;
    }
    if (made) models.push_back({entry, adaptation, made});
    return made;
  }

  mutable std::recursive_mutex mutex;
  mutable std::vector<Known> models;
};

std::unique_ptr<Living> no_living_models() { return std::make_unique<Living>(); }

}  // namespace

std::shared_ptr<const Model> adapted_model(const std::shared_ptr<const Model>& original,
                                           const Options& options, Adaptation adaptation) {
  const Living& living = *made_once<no_living_models>();
  const Graph* const entry = &original->entry(options.entry);
  original->check_file();
  if (std::shared_ptr<const Model> known = living.find(entry, adaptation, nullptr)) return known;
  // Adapting calls the app's operators, which may wait for a thread that forks. So it holds no
  // lock.
  const std::shared_ptr<const Adapted> made(
      new Adapted{original, {adapt(*original, options, adaptation), original->options()}});
  return living.find(entry, adaptation, {made, &made->model});
}

}  // namespace skiff
