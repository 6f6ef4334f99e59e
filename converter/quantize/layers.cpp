#include "converter/quantize/layers.h"

#include <algorithm>
#include <cmath>

#include "runtime/graph/structure.h"
#include "runtime/ops/effects.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/window.h"

namespace skiff {
namespace {

// y = factors * x + offsets, for each channel.
struct Affine {
  std::vector<double> factors, offsets;
  explicit Affine(size_t channels) : factors(channels, 1), offsets(channels, 0) {}
};

// Where a layer's output has its channels.
struct Channels {
  int rank;
  int axis;
  size_t count;
};

// Whether another sample could give some tensor another rank.
bool ranks_may_vary(const Graph& graph) {
  return std::any_of(graph.inputs.begin(), graph.inputs.end(),
                     [&](TensorId id) { return !graph[id].has_shape; }) ||
         std::any_of(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) {
           return node.op == "If" || (node.op == "Squeeze" && node.input(1) == kAbsent);
         });
}

class Folder {
 public:
  explicit Folder(FloatGraph& model)
      : model_(model),
        builder_(model.graph),
        readers_(model.graph.tensors.size()),
        ranks_may_vary_(ranks_may_vary(model.graph)) {
    for (Node& node : model.graph.nodes) {
      for (const TensorId id : node.inputs) {
        if (id != kAbsent) readers_[id].push_back(&node);
      }
    }
    for (const TensorId id : model.graph.outputs) readers_[id].push_back(nullptr);
  }

  void visit(size_t position) {
    Node& node = model_.graph.nodes[position];
    if (!model_.is_activation(node.output())) return;
    if (node.op == "Binary" && binary_kind(node) <= BinaryKind::mul) return absorb_clamp(node);
    const std::optional<Layer> layer = as_layer(node);
    if (!layer) return;
    model_.layers[position] = *layer;
    if (node.op == "Gather") {
      node.inputs[0] = stored(node.input(0));
      return;
    }
    absorb_affine(node, *layer);
    absorb_clamp(node);
  }

 private:
  const Tensor& fact(TensorId id) const { return model_.facts[id]; }

  std::optional<Layer> as_layer(const Node& node) const {
    const size_t input = node.op == "Gather" ? 0 : 1;
    const TensorId weights = node.input(input);
    if (!model_.is_constant(weights) || fact(weights).type != DType::f32 ||
        fact(weights).shape.elements() == 0) {
      return {};
    }
    const int rank = fact(weights).shape.rank();
    if (node.op == "Gather") {
      if (rank != 2 || resolve_axis(node.attributes.integer("axis", 0), rank) != 0) return {};
      return Layer{input, 0};
    }
    if (node.input(kResidualInput) != kAbsent || !model_.is_activation(node.input(0)) ||
        (node.input(kBiasInput) != kAbsent && !model_.is_constant(node.input(kBiasInput)))) {
      return {};
    }
    if (node.op == "MatMul" && rank == 2)
      return Layer{input, node.attributes.flag("transpose_b") ? 0 : 1};
    const bool transposed = node.op == "ConvTranspose";
    if (node.op != "Conv" && !transposed) return {};
    if (transposed && node.attributes.integer("groups", 1) != 1) return Layer{input, -1};
    const std::string_view layout =
        node.attributes.word("kernel_layout", transposed ? "IO*" : "OI*");
    return Layer{input, static_cast<int>(order_to_canonical(layout, rank, 'O', 'I')[0])};
  }

  Channels channels_of(const Node& node) const {
    const Shape& shape = fact(node.output()).shape;
    int axis = shape.rank() - 1;
    if (node.op != "MatMul") {
      const std::string_view layout =
          node.attributes.word("out_layout", node.attributes.word("data_layout", "NC*"));
      axis = static_cast<int>(order_to_canonical(layout, shape.rank(), 'N', 'C').back());
    }
    return {shape.rank(), axis, static_cast<size_t>(shape[axis])};
  }

  // The node that alone reads this one's result, if an activation does not yet stand between them.
  Node* follower(const Node& node) const {
    const std::vector<Node*>& readers = readers_[node.output()];
    if (node.attributes.has("activation") || readers.size() != 1 || readers[0] == nullptr)
      return nullptr;
    return model_.is_activation(readers[0]->output()) ? readers[0] : nullptr;
  }

  // Has `node` give the result of `next`, which is then left without outputs.
  static void take_over(Node& node, Node& next) {
    node.outputs = {std::exchange(next.outputs, {})[0]};
  }

  // A constant's value for each channel. Empty unless it has one value or one for each.
  std::vector<double> values_of(TensorId id, size_t count) const {
    if (!model_.is_constant(id)) return {};
    const auto given = static_cast<size_t>(fact(id).shape.elements());
    if (given != 1 && given != count) return {};
    const LoadedConstant constant(fact(id));
    std::vector<double> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = constant.real(static_cast<int64_t>(i % given));
    return values;
  }

  std::optional<Affine> batch_norm_affine(const Node& node, const Channels& channels) const {
    if (node.attributes.flag("training_mode") || node.output(1) != kAbsent ||
        node.output(2) != kAbsent || channels.rank < 2 ||
        resolve_axis(node.attributes.integer("axis", 1), channels.rank) != channels.axis) {
      return {};
    }
    Affine affine(channels.count);
    std::vector<double> mean, variance;
    size_t input = 0;
    for (std::vector<double>* values : {&affine.factors, &affine.offsets, &mean, &variance}) {
      const TensorId id = node.input(++input);
      if (id != kAbsent) *values = values_of(id, channels.count);
      if (values->empty() || (id != kAbsent && fact(id).shape.rank() > 1)) return {};
    }
    for (size_t i = 0; i < channels.count; ++i) {
      affine.factors[i] /= std::sqrt(variance[i] + node.attributes.real("epsilon", 1e-5));
      affine.offsets[i] -= mean[i] * affine.factors[i];
    }
    return affine;
  }

  std::optional<Affine> binary_affine(const Node& node, TensorId x,
                                      const Channels& channels) const {
    const BinaryKind kind = binary_kind(node);
    const bool commutes = kind == BinaryKind::add || kind == BinaryKind::mul;
    if (kind > BinaryKind::div || (!commutes && node.input(0) != x)) return {};
    const TensorId other = node.input(node.input(0) == x ? 1 : 0);
    std::vector<double> values = values_of(other, channels.count);
    if (values.empty()) return {};
    const Shape& shape = fact(other).shape;
    const int axis = channels.axis - (channels.rank - shape.rank());
    const int64_t along = axis >= 0 && shape.rank() <= channels.rank ? shape[axis] : 1;
    if (shape.rank() > channels.rank || along != shape.elements()) return {};
    for (double& value : values) {
      if (kind == BinaryKind::sub) value = -value;
      if (kind == BinaryKind::div) value = 1 / value;
    }
    Affine affine(channels.count);
    (kind <= BinaryKind::sub ? affine.offsets : affine.factors) = std::move(values);
    return affine;
  }

  std::optional<Affine> affine_of(const Node& next, TensorId x, const Channels& channels) const {
    if (next.op == "Identity") return Affine(channels.count);
    if (next.op == "BatchNorm") return batch_norm_affine(next, channels);
    if (next.op == "Binary") return binary_affine(next, x, channels);
    return {};
  }

  void absorb_affine(Node& node, const Layer& layer) {
    const Channels channels = channels_of(node);
    const auto is_one = [](double value) { return value == 1; };
    const auto all_finite = [](const std::vector<double>& values) {
      return std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); });
    };
    Affine total(channels.count);
    if (node.input(kBiasInput) != kAbsent)
      total.offsets = values_of(node.input(kBiasInput), channels.count);
    while (Node* next = follower(node)) {
      // One counts its axis from the end, and the other from the start.
      if (ranks_may_vary_ && node.op == "MatMul" && next->op == "BatchNorm") break;
      const std::optional<Affine> step = affine_of(*next, node.output(), channels);
      if (!step || !all_finite(step->factors) || !all_finite(step->offsets)) break;
      if (layer.channel_axis < 0 &&
          !std::all_of(step->factors.begin(), step->factors.end(), is_one))
        break;
      for (size_t i = 0; i < channels.count; ++i) {
        total.factors[i] *= step->factors[i];
        total.offsets[i] = total.offsets[i] * step->factors[i] + step->offsets[i];
      }
      if (next->attributes.has("activation")) {
        write_function(node.attributes, "activation", read_activation(next->attributes));
      }
      take_over(node, *next);
    }
    const bool scaled = !std::all_of(total.factors.begin(), total.factors.end(), is_one);
    const TensorId weights = node.input(1);
    node.inputs = {node.input(0),
                   scaled ? scaled_copy(weights, layer, total.factors) : stored(weights)};
    if (std::count(total.offsets.begin(), total.offsets.end(), 0) != std::ssize(total.offsets)) {
      const std::vector<float> bias(total.offsets.begin(), total.offsets.end());
      node.inputs.push_back(builder_.constant(DType::f32, {std::ssize(bias)}, bias.data()));
    }
  }

  // The bounds, if the node clamps `x` to constant ones.
  std::optional<UnaryFunction> as_clamp(const Node& node, TensorId x) const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (node.op == "Identity") return UnaryFunction{UnaryKind::clamp, -kInfinity, kInfinity};
    if (node.op == "Unary") {
      const UnaryFunction function = read_function(node.attributes, "kind");
      return function.kind == UnaryKind::clamp ? std::optional(function) : std::nullopt;
    }
    if (node.op != "Binary" || node.attributes.has("activation") || node.input(0) != x) return {};
    const std::vector<double> bound = values_of(node.input(1), 1);
    if (bound.empty() || fact(node.input(1)).shape.rank() > fact(x).shape.rank()) return {};
    if (binary_kind(node) == BinaryKind::max)
      return UnaryFunction{UnaryKind::clamp, bound[0], kInfinity};
    if (binary_kind(node) == BinaryKind::min)
      return UnaryFunction{UnaryKind::clamp, -kInfinity, bound[0]};
    return {};
  }

  void absorb_clamp(Node& node) {
    std::optional<UnaryFunction> total;
    while (Node* next = follower(node)) {
      std::optional<UnaryFunction> clamp = as_clamp(*next, node.output());
      if (!clamp || !(clamp->alpha <= clamp->beta)) break;
      if (total) {
        clamp = {UnaryKind::clamp, std::clamp(total->alpha, clamp->alpha, clamp->beta),
                 std::clamp(total->beta, clamp->alpha, clamp->beta)};
      }
      if (next->op != "Identity") total = clamp;
      take_over(node, *next);
    }
    if (total) write_function(node.attributes, "activation", *total);
  }

  // A constant of the plain graph with this value. Layers that share weights go on sharing them.
  TensorId stored(TensorId id) {
    if (model_.graph[id].is_constant()) return id;
    const auto [entry, is_new] = stored_.emplace(id, kAbsent);
    if (is_new) {
      entry->second =
          builder_.constant(DType::f32, fact(id).shape, Constant(fact(id).value.load()));
      builder_[entry->second].name = model_.graph[id].name;
    }
    return entry->second;
  }

  TensorId scaled_copy(TensorId id, const Layer& layer, const std::vector<double>& factors) {
    const LoadedConstant weights(fact(id));
    const int64_t inner = weights.shape.product(layer.channel_axis + 1, weights.rank());
    const Buffer scaled(weights.bytes());
    for (int64_t i = 0, count = weights.elements(); i < count; ++i) {
      const double factor = factors[static_cast<size_t>(i / inner) % factors.size()];
      scaled.as<float>()[i] = static_cast<float>(weights.as<float>()[i] * factor);
    }
    const TensorId result = builder_.constant(DType::f32, weights.shape, Constant(scaled));
    builder_[result].name = model_.graph[id].name;
    return result;
  }

  FloatGraph& model_;
  GraphBuilder builder_;
  std::vector<std::vector<Node*>> readers_;  // null for an output of the graph
  std::map<TensorId, TensorId> stored_;
  bool ranks_may_vary_;
};

// What follows from an input, if only from its shape, holds for one sample alone.
void mark_what_varies(const Graph& plain, Graph& facts) {
  const auto varies = [&](TensorId id) {
    return id != kAbsent && (!facts[id].is_constant() || facts[id].value.is_transient());
  };
  for (const Node& node : plain.nodes) {
    const auto end = node.op == "CastLike" ? node.inputs.begin() + 1 : node.inputs.end();
    if (std::none_of(node.inputs.begin(), end, varies)) continue;
    for (const TensorId id : node.outputs) {
      if (id != kAbsent) facts[id].value = facts[id].value.transient();
    }
  }
}

}  // namespace

bool FloatGraph::is_constant(TensorId id) const {
  return id != kAbsent && facts[id].is_constant() && !facts[id].value.is_transient();
}

bool FloatGraph::is_activation(TensorId id) const {
  return id != kAbsent && facts[id].type == DType::f32 && facts[id].has_shape &&
         !facts[id].is_constant();
}

FloatGraph fold_layers(Graph plain, Graph facts) {
  facts.tensors.resize(plain.tensors.size());
  mark_what_varies(plain, facts);
  FloatGraph model{std::move(plain), std::move(facts), {}};
  Folder folder(model);
  for (size_t position = 0; position < model.graph.nodes.size(); ++position) folder.visit(position);
  for (size_t id = model.facts.tensors.size(); id < model.graph.tensors.size(); ++id) {
    model.facts.tensors.push_back(model.graph.tensors[id]);
  }
  return model;
}

void drop_unused(Graph& graph, const Limits& limits) {
  std::erase_if(graph.nodes,
                [](const Node& node) { return node.outputs.empty() && !has_effect(node); });
  check_and_sort(graph, limits);
  std::vector<bool> used(graph.tensors.size());
  const auto is_used = [&](TensorId id) { return id != kAbsent && used[id]; };
  const auto use = [&](const std::vector<TensorId>& ids) {
    for (const TensorId id : ids) {
      if (id != kAbsent) used[id] = true;
    }
  };
  use(graph.inputs);
  use(graph.outputs);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_used) && !has_effect(*node)) {
      continue;
    }
    use(node->inputs);
    use(node->outputs);
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  for (size_t id = 0; id < used.size(); ++id) {
    if (!used[id]) graph.tensors[id] = {};
  }
}

}  // namespace skiff
