#include "runtime/ops/normalization.h"

#include <algorithm>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/reduction.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

struct Mean {
  TensorId of = kAbsent;
  uint32_t axes = 0;

  bool operator==(const Mean&) const = default;
};

// Where `id` is a mean that broadcasts back over the axes that it was taken along.
Mean mean_behind(Rewriter& graph, TensorId id) {
  const Node* reshape = graph.producer(id, "Reshape");
  const Node* node = graph.producer(reshape != nullptr ? reshape->input(0) : id, "Reduce");
  if (node == nullptr) return {};
  const Reduce reduce(*node);
  Shape kept = graph[node->input(0)].shape;
  const uint32_t axes = reduced_axes_of(graph, *node);
  for (int axis = 0; axis < kept.rank(); ++axis) {
    if ((axes >> axis & 1) != 0) kept[axis] = 1;
  }
  const bool fits = reduce.kind() == ReduceKind::mean && axes != 0 && graph[id].shape == kept;
  return fits ? Mean{node->input(0), axes} : Mean();
}

// Where `node` takes a tensor and its mean.
Mean mean_in(Rewriter& graph, const Node* node) {
  const Mean mean = node != nullptr ? mean_behind(graph, node->input(1)) : Mean();
  return node != nullptr && mean.of == node->input(0) ? mean : Mean();
}

// sqrt(mean(x^2) + epsilon), where x may have had its mean taken off.
struct Deviation {
  Mean over;
  bool centered = false;
  double epsilon = 0;
};

std::optional<Deviation> root_of(Rewriter& graph, TensorId padded_variance) {
  const Affine sum = affine_chain(graph, padded_variance);
  const Mean variance = mean_behind(graph, sum.source);
  if (sum.scale != 1 || variance.of == kAbsent) return {};
  const Node* square = unary_producer(graph, variance.of, UnaryKind::square);
  if (square == nullptr) square = binary_producer(graph, variance.of, BinaryKind::mul);
  if (square != nullptr && square->inputs.front() != square->inputs.back()) return {};
  const Mean center =
      mean_in(graph, square != nullptr
                         ? binary_producer(graph, square->input(0), BinaryKind::sub)
                         : binary_producer(graph, variance.of, BinaryKind::squared_difference));
  if (center.axes == variance.axes) return Deviation{center, true, sum.shift};
  if (square == nullptr) return {};
  return Deviation{{square->input(0), variance.axes}, false, sum.shift};
}

std::optional<Deviation> deviation_behind(Rewriter& graph, TensorId id) {
  const Node* root = unary_producer(graph, id, UnaryKind::sqrt);
  return root != nullptr ? root_of(graph, root->input(0)) : std::nullopt;
}

std::optional<Deviation> inverse_deviation_behind(Rewriter& graph, TensorId id) {
  if (const Node* node = unary_producer(graph, id, UnaryKind::rsqrt)) {
    return root_of(graph, node->input(0));
  }
  if (const Node* node = unary_producer(graph, id, UnaryKind::reciprocal)) {
    return deviation_behind(graph, node->input(0));
  }
  const Node* quotient = binary_producer(graph, id, BinaryKind::div);
  const Node* node = quotient != nullptr ? quotient : binary_producer(graph, id, BinaryKind::pow);
  const size_t number = quotient != nullptr ? 0 : 1;
  if (node == nullptr || graph[node->input(1 - number)].shape != graph[id].shape ||
      graph.scalar_value(node->input(number)) != (quotient != nullptr ? 1 : -0.5)) {
    return {};
  }
  return quotient != nullptr ? deviation_behind(graph, node->input(1))
                             : root_of(graph, node->input(0));
}

TensorId normalized(Rewriter& graph, const Deviation& deviation) {
  const Normalization how{
      .axes = deviation.over.axes, .centers = deviation.centered, .epsilon = deviation.epsilon};
  return graph.op("Normalize", {deviation.over.of},
                  normalize_attributes(how, graph[deviation.over.of].shape));
}

// (x - mean) / deviation, or x / deviation
bool fuse_quotient(Rewriter& graph, const Node& node, BinaryKind kind) {
  for (size_t side = 0; side < (kind == BinaryKind::mul ? 2 : 1); ++side) {
    const TensorId value = node.input(side);
    const std::optional<Deviation> deviation =
        kind == BinaryKind::mul ? inverse_deviation_behind(graph, node.input(1 - side))
                                : deviation_behind(graph, node.input(1));
    if (!deviation) continue;
    const bool matches =
        deviation->centered
            ? mean_in(graph, binary_producer(graph, value, BinaryKind::sub)) == deviation->over
            : value == deviation->over.of;
    if (!matches) continue;
    graph.assign(node.output(), normalized(graph, *deviation));
    return true;
  }
  return false;
}

// The factor beside `known`, where `id` is their product; else kAbsent.
TensorId cofactor(Rewriter& graph, TensorId id, FunctionRef<bool(TensorId)> known) {
  const Node* product = binary_producer(graph, id, BinaryKind::mul);
  if (product == nullptr) return kAbsent;
  if (known(product->input(0))) return product->input(1);
  return known(product->input(1)) ? product->input(0) : kAbsent;
}

// TensorFlow's x * gain + (bias - mean * gain), where gain = scale / deviation.
bool fuse_distributed(Rewriter& graph, const Node& node, size_t side) {
  const Node* offset = binary_producer(graph, node.input(1 - side), BinaryKind::sub);
  if (offset == nullptr) return false;
  Mean mean;
  const TensorId gain = cofactor(graph, offset->input(1), [&](TensorId id) {
    mean = mean_behind(graph, id);
    return mean.of != kAbsent;
  });
  if (gain == kAbsent ||
      cofactor(graph, node.input(side), [&](TensorId id) { return id == gain; }) != mean.of) {
    return false;
  }
  std::optional<Deviation> deviation;
  const auto is_inverse = [&](TensorId id) {
    deviation = inverse_deviation_behind(graph, id);
    return deviation.has_value();
  };
  const TensorId scale = is_inverse(gain) ? kAbsent : cofactor(graph, gain, is_inverse);
  if (!deviation || !deviation->centered || deviation->over != mean) return false;
  TensorId result = normalized(graph, *deviation);
  if (scale != kAbsent) result = graph.binary("mul", result, scale);
  graph.assign(node.output(), graph.binary("add", result, offset->input(0)));
  return true;
}

// PyTorch writes group normalization as instance normalization of [N, groups, rest].
bool fuse_groups(Rewriter& graph, const Node& node) {
  const Node* norm = graph.private_producer(node.input(0), "Normalize");
  const Node* split = norm != nullptr ? graph.producer(norm->input(0), "Reshape") : nullptr;
  if (split == nullptr || norm->input(Normalize::kResidual) != kAbsent) return false;
  const Shape& shape = graph[node.output()].shape;
  const Shape& grouped = graph[norm->output()].shape;
  const Normalization how = Normalize(*norm).normalization_of(grouped);
  if (shape.rank() < 3 || grouped.rank() < 3 || graph.is_empty(node.output()) ||
      is_symbolic(shape[1]) || is_symbolic(grouped[1]) || graph[split->input(0)].shape != shape ||
      grouped[0] != shape[0] || shape[1] % grouped[1] != 0 || how.group != 1 ||
      how.axes != (uint32_t{1} << grouped.rank()) - 4) {
    return false;
  }
  std::vector<TensorId> inputs = norm->inputs;
  inputs[0] = split->input(0);
  const auto is_per_group = [&](TensorId id) {
    return id == kAbsent ||
           (graph[id].shape.elements() == grouped[1] && graph[id].shape[1] == grouped[1]);
  };
  if (!std::all_of(inputs.begin() + 1, inputs.end(), is_per_group)) return false;
  for (size_t index = 1; index < inputs.size(); ++index) {
    if (inputs[index] != kAbsent) inputs[index] = graph.reshape(inputs[index], {-1});
  }
  const Normalization regrouped{(uint32_t{1} << shape.rank()) - 4, 1, shape[1] / grouped[1],
                                how.centers, how.epsilon};
  graph.op_into(
      node.outputs, "Normalize", inputs,
      normalize_attributes(regrouped, shape).set({"channel_axis", 1}).set({"groups", grouped[1]}));
  return true;
}

// The shape of the scale and bias with which a node keeps its fast kernel.
Shape natural_parameter_shape(Rewriter& graph, const Node& norm) {
  const Shape& shape = graph[norm.output()].shape;
  const Normalization how = Normalize(norm).normalization_of(shape);
  const bool has_channels = norm.attributes.has("channel_axis");
  const bool is_last_reduced = (how.axes >> (shape.rank() - 1) & 1) != 0;
  Shape natural = Shape::filled(shape.rank(), 1);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool varies =
        has_channels ? axis == how.channel_axis
                     : (is_last_reduced ? (how.axes >> axis & 1) != 0 : how.axes >> axis == 0);
    if (varies) natural[axis] = shape[axis];
  }
  return natural;
}

bool fold_parameter(Rewriter& graph, const Node& node, BinaryKind kind, size_t side) {
  const Node* norm = graph.private_producer(node.input(side), "Normalize");
  const TensorId other = node.input(1 - side);
  if (norm == nullptr) return false;
  const Shape natural = natural_parameter_shape(graph, *norm);
  if (natural.elements() < 0) return false;
  // One that the run computes, as in adaptive normalization, is worth it if it is small as it is.
  if (!graph[other].is_constant() &&
      (graph[other].shape != natural || natural == graph[node.output()].shape)) {
    return false;
  }
  Node fused = *norm;
  fused.inputs.resize(4, kAbsent);
  TensorId& scale = fused.inputs[Normalize::kScale];
  TensorId& bias = fused.inputs[Normalize::kBias];
  const auto is_foldable = [&](TensorId id) {
    return id == kAbsent ||
           (graph[id].type == graph[other].type && graph[id].shape.elements() >= 0 &&
            broadcast(natural, graph[id].shape) == natural);
  };
  if (!is_foldable(other) || !is_foldable(scale) || !is_foldable(bias)) return false;
  const TensorId value = graph[other].shape.elements() == natural.elements()
                             ? graph.reshape(other, natural)
                             : graph.op("Expand", {other, graph.integers(natural)});
  if (kind == BinaryKind::mul) {
    scale = scale == kAbsent ? value : graph.binary("mul", scale, value);
    if (bias != kAbsent) bias = graph.binary("mul", bias, value);
  } else {
    bias = bias == kAbsent ? value : graph.binary("add", bias, value);
  }
  fused.outputs = node.outputs;
  graph.add(fused);
  return true;
}

std::optional<BinaryKind> float_arithmetic(Rewriter& graph, const Node& node) {
  if (node.op != "Binary" || node.attributes.has("activation") ||
      !is_float(graph[node.output()].type)) {
    return {};
  }
  return binary_kind(node);
}

}  // namespace

void fuse_normalizations(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    if (node.op == "Reshape") return fuse_groups(graph, node);
    const std::optional<BinaryKind> kind = float_arithmetic(graph, node);
    if (kind == BinaryKind::add)
      return fuse_distributed(graph, node, 0) || fuse_distributed(graph, node, 1);
    return (kind == BinaryKind::mul || kind == BinaryKind::div) &&
           fuse_quotient(graph, node, *kind);
  });
}

void fuse_normalization_parameters(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    const std::optional<BinaryKind> kind = float_arithmetic(graph, node);
    return (kind == BinaryKind::mul || kind == BinaryKind::add) &&
           (fold_parameter(graph, node, *kind, 0) || fold_parameter(graph, node, *kind, 1));
  });
}

void fuse_normalization_residuals(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    if (node.op != "Normalize" || node.input(Normalize::kResidual) != kAbsent) return false;
    const Node* sum = binary_producer(graph, node.input(0), BinaryKind::add);
    const Shape& shape = graph[node.output()].shape;
    if (sum == nullptr || graph.uses(node.input(0)) != 1 || graph[sum->input(0)].shape != shape ||
        graph[sum->input(1)].shape != shape ||
        (Normalize(node).normalization_of(shape).axes >> (shape.rank() - 1)) == 0) {
      return false;
    }
    graph.op_into(node.outputs, node.op,
                  {sum->input(0), node.input(1), node.input(2), sum->input(1)}, node.attributes);
    return true;
  });
}

}  // namespace skiff
