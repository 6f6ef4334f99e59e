#include "runtime/passes/precision_rules.h"

#include <cmath>

#include "kernels/float_elementwise.h"
#include "kernels/stored_types.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

constexpr InputSet kAllInputs = ~InputSet{0};
// A depthwise sum is not cut into blocks, as that of a matrix product is.
constexpr int64_t kMostDepthwiseTaps = 256;
// With fewer outputs in a group, conv_direct in float32 beats a matrix product in 16 bits.
constexpr int64_t kLeastGroupOutputs = 8, kLeastOutputs = 4;
constexpr int64_t kLeastTableElements = 4096;

bool is_one_of(std::string_view word, std::string_view words) {
  return word_index(words, word) >= 0;
}

bool is_product(const Node& node) {
  return is_one_of(node.op, "Conv ConvFromPlanes ConvOfChannels ConvTranspose MatMul");
}

bool only_copies(const Node& node) {
  return (op_def(node.op).traits & (kMovesInput | kMovesAllInputs | kMapsChannels)) != 0;
}

// A Unary's own, or the activation that another node has taken in.
UnaryFunction function_of(const Node& node) {
  return read_function(node.attributes, node.op == "Unary" ? "kind" : "activation");
}

bool applies_one_of(const Node& node, std::string_view kinds) {
  return is_one_of(word_at(kUnaryWords, static_cast<int>(function_of(node).kind)), kinds);
}

bool is_binary(const Node& node, std::string_view kinds) {
  return node.op == "Binary" && is_one_of(node.attributes.word("kind", ""), kinds);
}

bool squares(const Node& node) {
  return is_binary(node, "pow squared_difference") ||
         (is_binary(node, "mul") && node.input(0) == node.input(1));
}

// The activations, whose results are about as large as their arguments.
bool has_mild_function(const Node& node) { return function_of(node).kind <= UnaryKind::neg; }

// The forms that the kernels for 16 bits take, and are fast on.
bool is_narrow_convolution(Rewriter& graph, const Node& node) {
  const Shape& weights = graph[node.input(1)].shape;
  const TensorId residual = node.input(kResidualInput);
  if (node.op == "ConvOfChannels") return true;
  if (residual != kAbsent && graph[residual].shape != graph[node.output()].shape) return false;
  int64_t groups = node.attributes.integer("groups", 1);
  if (node.op == "ConvTranspose") {
    const Shape strides = node.attributes.shape("strides"),
                dilations = node.attributes.shape("dilations");
    const auto is_short = [&](int64_t stride) {
      return stride <= std::min({weights[1], weights[2], int64_t{64}});
    };
    return groups == 1 && weights.rank() == 4 && dilations.elements() == 1 &&
           std::all_of(strides.begin(), strides.end(), is_short);
  }
  if (groups == 0) groups = graph.example(node.input(0)).back();
  const int64_t taps = weights.product(1, weights.rank() - 1);
  if (groups == weights[0] && weights.back() == 1 && groups > 1) return taps <= kMostDepthwiseTaps;
  return groups > 1 ? weights[0] >= kLeastGroupOutputs * groups
                    : weights[0] >= kLeastOutputs || taps == 1;
}

bool is_narrow_product(Rewriter& graph, const Node& node) {
  const Tensor& weights = graph[node.input(1)];
  const TensorId bias = node.input(kBiasInput);
  if (!weights.is_constant() || weights.type != DType::f32 || weights.bytes() == 0 ||
      (bias != kAbsent && (!graph[bias].is_constant() || graph[bias].type != DType::f32)))
    return false;
  if (node.op != "MatMul") return is_narrow_convolution(graph, node);
  // Integer weights are smaller as they are.
  return !weights.encoding || is_narrow_float(graph[weights.encoding.values].type);
}

// A divisor that became a denormal or zero would give infinities.
bool is_plain_divisor(const Tensor& divisor) {
  constexpr double kSmallestNormalHalf = 0x1p-14;
  if (!divisor.is_constant()) return false;
  const LoadedConstant values(divisor);
  for (int64_t index = 0, count = values.elements(); index < count; ++index) {
    if (std::abs(values.real(index)) < kSmallestNormalHalf) return false;
  }
  return true;
}

InputSet inputs_of_follower(Rewriter& graph, const Node& node) {
  const std::string_view op = node.op, kind = node.attributes.word("kind", "");
  if (op == "Unary" || op == "Normalize") return kAllInputs;
  if (op == "Binary") {
    const bool scales = kind == "div" && is_plain_divisor(graph[node.input(1)]);
    return scales || (is_one_of(kind, "add sub mul max min prelu") && !squares(node)) ? kAllInputs
                                                                                      : 0;
  }
  if (op == "Attention" || op == "StridedAttention") return input_set(0, 1, 2);
  const bool follows =
      (op == "Pool" && kind != "lp") || (op == "Reduce" && is_one_of(kind, "mean max")) ||
      (op == "Resize" &&
       node.attributes.word("coordinate_transformation_mode", "") != "tf_crop_and_resize");
  return follows ? input_set(0) : 0;
}

}  // namespace

NarrowForm narrow_form(Rewriter& graph, const Node& node) {
  const auto is_absent = [](TensorId id) { return id == kAbsent; };
  if (node.output() == kAbsent || graph[node.output()].type != DType::f32 ||
      !std::all_of(node.outputs.begin() + 1, node.outputs.end(), is_absent) ||
      node.begins_stage != 0 || !has_mild_function(node)) {
    return {};
  }
  if (is_product(node)) {
    if (!is_narrow_product(graph, node)) return {};
    // Weights are rounded as they are packed, and planes as they are gathered.
    const InputSet added = input_set(kBiasInput, kResidualInput);
    return {NarrowRole::product, node.op == "ConvFromPlanes" ? added : added | input_set(0)};
  }
  if (node.input(0) == kAbsent || graph[node.input(0)].type != DType::f32) return {};
  if (only_copies(node)) {
    const Tensor& source = graph[node.input(0)];
    const bool is_table = node.op == "Gather" && source.is_constant() && !source.encoding &&
                          source.shape.elements() >= kLeastTableElements;
    return {is_table ? NarrowRole::table : NarrowRole::copy, ~op_def(node.op).shape_values};
  }
  const InputSet inputs = inputs_of_follower(graph, node);
  return {inputs != 0 ? NarrowRole::follower : NarrowRole::none, inputs};
}

bool sets_scale(const Node& node, size_t input) {
  return input < 2 && node.op != "Concat" && !is_binary(node, "add sub max min");
}

bool has_large_result(Rewriter& graph, const Node& node, InputSet large_inputs) {
  if (applies_one_of(node, "exp square sinh cosh tan")) return true;
  const UnaryFunction function = function_of(node);
  const bool clamps =
      function.kind == UnaryKind::clamp && std::max(-function.alpha, function.beta) <= kLargestHalf;
  if (clamps ||
      applies_one_of(node,
                     "sigmoid hard_sigmoid softsign tanh sign sqrt rsqrt "
                     "reciprocal log erf sin cos atan asinh") ||
      is_one_of(node.op, "Softmax Normalize RNN GRU LSTM")) {
    return false;
  }
  if (is_one_of(node.op, "Attention StridedAttention"))
    return contains(large_inputs, AttentionLayout::v);
  if (is_product(node)) return (large_inputs & input_set(kBiasInput, kResidualInput)) != 0;
  if (is_binary(node, "div")) return large_inputs == input_set(0);
  if (node.op == "Cast") {
    const DType from = graph[node.input(0)].type;
    if (is_integer(from)) return element_size(from) > 1;
  }
  const bool sums =
      node.op == "Reduce" && is_one_of(node.attributes.word("kind", ""), "sum sum_square l1 prod");
  return large_inputs != 0 || sums || squares(node) || node.op == "CumSum";
}

bool inverts(Rewriter& graph, const Node& node) {
  return applies_one_of(node, "rsqrt reciprocal") ||
         (is_binary(node, "div") && graph[node.input(0)].is_constant());
}

InputSet sensitive_inputs(Rewriter& graph, const Node& node) {
  if (applies_one_of(node, "log sqrt rsqrt reciprocal sin cos tan floor ceil round") ||
      is_binary(node, "floor_div floor_mod trunc_mod atan2") || node.op == "AffineGrid" ||
      (node.op == "Cast" && is_integer(graph[node.output()].type))) {
    return kAllInputs;
  }
  if (is_binary(node, "pow")) {
    const std::optional<double> exponent = graph.scalar_value(node.input(1));
    return exponent && *exponent >= 1 ? 0 : kAllInputs;
  }
  return is_binary(node, "div") || is_one_of(node.op, "GridSample RoiAlign") ? input_set(1) : 0;
}

InputSet inputs_behind_result(const Node& node, InputSet large_inputs) {
  if (applies_one_of(node, "sigmoid hard_sigmoid tanh")) return 0;
  // Behind the logarithm of a filter bank lies a power spectrum, whose quiet bins count too.
  if (is_product(node)) return large_inputs | input_set(kResidualInput);
  if (is_one_of(node.op, "Pool Resize")) return input_set(0);
  return only_copies(node) || has_trait(node, kFormulaTerm) ? kAllInputs : 0;
}

}  // namespace skiff
