// Most modern activations are x times a gate of x. Exporters put the constant factors anywhere, so
// these rules compare coefficients rather than the order of nodes. A factor that is left over
// stays as a product, which a later node of the same spelling cancels.
#include <array>
#include <cmath>
#include <numbers>

#include "kernels/selection.h"
#include "runtime/ops/elementwise.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// Coefficients, lowest power first.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return {};
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

// `id` as a polynomial in `x`.
std::optional<Cubic> polynomial(Rewriter& graph, TensorId id, TensorId x, int depth = 6) {
  if (id == x) return Cubic{0, 1, 0, 0};
  const Node* node = graph.producer(id);
  if (node == nullptr || depth == 0) return {};
  const auto operand = [&](TensorId input) { return polynomial(graph, input, x, depth - 1); };
  if (const std::optional<Affine> step = affine_step(graph, *node)) {
    std::optional<Cubic> result = operand(step->source);
    if (!result) return {};
    for (double& coefficient : *result) coefficient *= step->scale;
    (*result)[0] += step->shift;
    return result;
  }
  const bool is_sum = binary_producer(graph, id, BinaryKind::add) != nullptr;
  const bool is_square = unary_producer(graph, id, UnaryKind::square) != nullptr;
  if (!is_sum && !is_square && binary_producer(graph, id, BinaryKind::mul) == nullptr) return {};
  std::optional<Cubic> a = operand(node->input(0));
  const std::optional<Cubic> b = a && !is_square ? operand(node->input(1)) : a;
  if (!a || !b) return {};
  if (!is_sum) return multiply(*a, *b);
  for (size_t power = 0; power < a->size(); ++power) (*a)[power] += (*b)[power];
  return a;
}

// The constants of GELU are often written with five or six digits.
bool is_odd_cubic(const Cubic& p, double linear, double cubic) {
  constexpr double kTolerance = 1e-5;
  return p[0] == 0 && p[2] == 0 && is_about(p[1], linear, kTolerance) &&
         is_about(p[3], cubic, kTolerance);
}

// after * function(before * x)
struct Activation {
  UnaryFunction function;
  double after = 1;
  double before = 1;
};

bool is_softplus_of(Rewriter& graph, TensorId id, TensorId x) {
  if (const Node* node = unary_producer(graph, id, UnaryKind::softplus)) {
    const UnaryFunction softplus = read_function(node->attributes, "kind");
    return node->input(0) == x && softplus.alpha == 1 && softplus.beta >= 20;
  }
  const Node* logarithm = unary_producer(graph, id, UnaryKind::log);
  if (logarithm == nullptr) return false;
  const Affine sum = affine_chain(graph, logarithm->input(0));
  const Node* power = unary_producer(graph, sum.source, UnaryKind::exp);
  return power != nullptr && power->input(0) == x && sum.scale == 1 && sum.shift == 1;
}

// Whether a clamp is `beta` times a hard sigmoid.
bool is_ramp(const UnaryFunction& function) {
  return function.kind == UnaryKind::clamp && function.alpha == 0 && function.beta > 0 &&
         std::isfinite(function.beta);
}

// What x * gate is, or x / gate if `divides`.
std::optional<Activation> gated(Rewriter& graph, TensorId x, const Affine& gate, bool divides) {
  const Node* node = graph.private_producer(gate.source, "Unary");
  if (node == nullptr || gate.scale == 0) return {};
  const UnaryFunction function = read_function(node->attributes, "kind");
  const UnaryKind kind = function.kind;
  const bool is_bare = gate.shift == 0 && !divides;
  const bool adds_one = gate.shift == gate.scale;
  if (kind == UnaryKind::tanh && is_bare && is_softplus_of(graph, node->input(0), x)) {
    return Activation{{UnaryKind::mish}, gate.scale};
  }
  const std::optional<Cubic> argument = polynomial(graph, node->input(0), x);
  if (!argument) return {};
  const Cubic& p = *argument;
  const bool is_line = p[1] != 0 && p[2] == 0 && p[3] == 0;
  if (divides) {
    if (kind != UnaryKind::exp || !adds_one || !is_line || p[0] != 0) return {};
    return Activation{{UnaryKind::silu}, -1 / (gate.scale * p[1]), -p[1]};
  }
  if (kind == UnaryKind::sigmoid && is_bare && is_line && p[0] == 0) {
    return Activation{{UnaryKind::silu}, gate.scale / p[1], p[1]};
  }
  if (kind == UnaryKind::hard_sigmoid && is_bare && is_line) {
    return Activation{
        {UnaryKind::hard_swish, function.alpha * p[1], function.alpha * p[0] + function.beta},
        gate.scale};
  }
  if (is_ramp(function) && is_bare && is_line) {
    return Activation{{UnaryKind::hard_swish, p[1] / function.beta, p[0] / function.beta},
                      gate.scale * function.beta};
  }
  if (kind == UnaryKind::erf && adds_one && is_odd_cubic(p, 1 / std::numbers::sqrt2, 0)) {
    return Activation{{UnaryKind::gelu}, 2 * gate.scale};
  }
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (kind == UnaryKind::tanh && adds_one && is_odd_cubic(p, kSlope, kSlope * 0.044715)) {
    return Activation{{UnaryKind::gelu_tanh}, 2 * gate.scale};
  }
  return {};
}

bool is_moderate(double factor) { return std::abs(factor) > 1e-3 && std::abs(factor) < 1e3; }

bool write(Rewriter& graph, const Node& node, TensorId x, const Activation& activation) {
  if (!is_moderate(activation.before) || !is_moderate(activation.after)) return false;
  const auto times = [&](TensorId id, double factor) {
    if (is_about(factor, 1)) return id;
    return graph.binary("mul", id, graph.scalar(factor, graph[id].type));
  };
  Attributes attributes;
  write_function(attributes, "kind", activation.function);
  const TensorId result = graph.op("Unary", {times(x, activation.before)}, attributes);
  graph.assign(node.output(), times(result, activation.after));
  return true;
}

bool fuse_gate(Rewriter& graph, const Node& node) {
  const BinaryKind kind = binary_kind(node);
  if (kind != BinaryKind::mul && kind != BinaryKind::div) return false;
  use(Component::activations);
  for (size_t side = 0; side < (kind == BinaryKind::mul ? 2 : 1); ++side) {
    const Affine value = affine_chain(graph, node.input(side));
    if (value.shift != 0) continue;
    const Affine gate = affine_chain(graph, node.input(1 - side));
    if (auto activation = gated(graph, value.source, gate, kind == BinaryKind::div)) {
      activation->after *= value.scale;
      return write(graph, node, value.source, *activation);
    }
  }
  return false;
}

// For a node that gives `factor` times `ramp`, a clamp.
bool fuse_hard_sigmoid(Rewriter& graph, const Node& node, const Node& ramp, double factor) {
  const UnaryFunction function = read_function(ramp.attributes, "kind");
  if (!is_ramp(function) || !is_about(factor * function.beta, 1)) return false;
  const Affine line = affine_chain(graph, ramp.input(0));
  if ((&node == &ramp && line.source == ramp.input(0)) || !is_moderate(line.scale)) return false;
  return write(graph, node, line.source,
               {{UnaryKind::hard_sigmoid, line.scale / function.beta, line.shift / function.beta}});
}

bool fuse_scaling(Rewriter& graph, const Node& node, const Affine& step) {
  use(Component::activations);
  const Affine before = affine_chain(graph, step.source);
  if (step.shift != 0 || before.shift != 0) return false;
  const double factor = step.scale * before.scale;
  const Node* function = graph.private_producer(before.source, "Unary");
  if (function == nullptr) return false;
  if (!is_about(factor, 1)) return fuse_hard_sigmoid(graph, node, *function, factor);
  graph.assign(node.output(), before.source);
  return true;
}

// TFLite writes relu6(x + 3) as one node. fuse_epilogues() joins what no rule here takes.
bool split_activation(Rewriter& graph, const Node& node) {
  if (node.op != "Binary" || !node.attributes.has("activation")) return false;
  use(Component::activations);
  const TensorId sum =
      graph.op("Binary", node.inputs, {{"kind", node.attributes.word("kind", "add")}});
  const UnaryFunction activation = read_activation(node.attributes);
  Attributes function;
  write_function(function, "kind", activation);
  const bool is_idle = activation.kind == UnaryKind::identity;
  graph.assign(node.output(), is_idle ? sum : graph.op("Unary", {sum}, function));
  return true;
}

}  // namespace

void fuse_activations(Rewriter& graph) {
  graph.sweep([&](const Node& node) { return split_activation(graph, node); });
  graph.sweep([&](const Node& node) {
    if ((node.op != "Unary" && node.op != "Binary") || !is_float(graph[node.output()].type)) {
      return false;
    }
    if (node.op == "Unary") {
      use(Component::activations);
      return fuse_hard_sigmoid(graph, node, node, 1);
    }
    const std::optional<Affine> step = affine_step(graph, node);
    return step ? fuse_scaling(graph, node, *step) : fuse_gate(graph, node);
  });
}

}  // namespace skiff
