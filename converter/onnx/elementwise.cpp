// Element-wise functions, arithmetic, comparisons and casts.
#include <limits>

#include "converter/onnx/node.h"

namespace skiff::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void emit_function(OnnxNode& node, std::string_view kind, double alpha, double beta = 0) {
  node.emit("Unary", {node.input()}, {{"kind", kind}, {"alpha", alpha}, {"beta", beta}});
}

void unary(OnnxNode& node) { node.set_output(node.graph.unary(node.variant(), node.input())); }
void relu(OnnxNode& node) { emit_function(node, "clamp", 0, kInfinity); }
void leaky_relu(OnnxNode& node) { emit_function(node, "leaky_relu", node.real("alpha", 0.01F)); }
void with_alpha(OnnxNode& node) { emit_function(node, node.variant(), node.real("alpha", 1)); }

void selu(OnnxNode& node) {
  emit_function(node, "selu", node.real("alpha", 1.67326319F), node.real("gamma", 1.05070102F));
}

void hard_sigmoid(OnnxNode& node) {
  emit_function(node, "hard_sigmoid", node.real("alpha", 0.2F), node.real("beta", 0.5));
}

void shrink(OnnxNode& node) {
  emit_function(node, "shrink", node.real("lambd", 0.5), node.real("bias", 0));
}

void gelu(OnnxNode& node) {
  const bool exact = node.choice("approximate", "none tanh") == "none";
  node.set_output(node.graph.unary(exact ? "gelu" : "gelu_tanh", node.input()));
}

void swish(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = node.input();
  const double alpha = node.real("alpha", 1);
  if (alpha == 1) return node.set_output(graph.unary("silu", x));
  const TensorId scaled = graph.binary("mul", x, graph.scalar_like(alpha, x));
  node.set_output(graph.binary("mul", x, graph.unary("sigmoid", scaled)));
}

// Nothing where the bound is no constant, or is an integer that a double might not hold.
std::optional<double> clip_bound(OnnxNode& node, size_t index, double fallback) {
  if (!node.has_input(index)) return fallback;
  const Tensor* bound = node.constant_input(index);
  if (bound == nullptr || bound->shape.elements() != 1 || !is_float(bound->type)) return {};
  return LoadedConstant(*bound).real(0);
}

void clip(OnnxNode& node) {
  if (node.opset() < 11) {
    return emit_function(node, "clamp", node.real("min", -kInfinity), node.real("max", kInfinity));
  }
  const std::optional<double> low = clip_bound(node, 1, -kInfinity);
  const std::optional<double> high = clip_bound(node, 2, kInfinity);
  if (low && high && *low <= *high) return emit_function(node, "clamp", *low, *high);
  TensorId result = node.input();
  if (node.has_input(1)) result = node.graph.binary("max", result, node.input(1));
  if (node.has_input(2)) result = node.graph.binary("min", result, node.input(2));
  node.set_output(result);
}

void is_inf(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = node.input();
  TensorId result = graph.unary("is_inf", x);
  for (const auto& [wanted, others] :
       {std::pair("detect_negative", "greater"), std::pair("detect_positive", "less")}) {
    if (node.flag(wanted, true)) continue;
    result = graph.binary("bit_and", result, graph.binary(others, x, graph.scalar_like(0, x)));
  }
  node.set_output(result);
}

void emit_binary(OnnxNode& node, std::string_view kind) {
  // Before opset 7 broadcasting had to be asked for. Without "axis" it is NumPy's.
  if (node.opset() < 7) node.ignore("broadcast");
  node.set_output(node.graph.binary(kind, node.input(0), node.input(1)));
}

void binary(OnnxNode& node) { emit_binary(node, node.variant()); }
void mod(OnnxNode& node) { emit_binary(node, node.flag("fmod") ? "trunc_mod" : "floor_mod"); }

void bit_shift(OnnxNode& node) {
  require(node.has("direction"), "attribute \"direction\" is missing");
  emit_binary(node,
              node.choice("direction", "LEFT RIGHT") == "LEFT" ? "shift_left" : "shift_right");
}

void prelu(OnnxNode& node) {
  const Tensor* slope = node.constant_input(1);
  require_supported(node.opset() >= 7 || (slope != nullptr && slope->shape.elements() == 1),
                    "a slope for each channel needs opset 7 or later");
  emit_binary(node, "prelu");
}

TensorId fold_inputs(OnnxNode& node, std::string_view kind) {
  TensorId result = node.input();
  for (size_t index = 1; index < node.input_count(); ++index) {
    result = node.graph.binary(kind, result, node.input(index));
  }
  return result;
}

void variadic(OnnxNode& node) { node.set_output(fold_inputs(node, node.variant())); }

void mean(OnnxNode& node) {
  const TensorId sum = fold_inputs(node, "add");
  const TensorId count = node.graph.scalar_like(static_cast<double>(node.input_count()), sum);
  node.set_output(node.graph.binary("div", sum, count));
}

void where(OnnxNode& node) { node.emit("Select", node.inputs()); }

// These attributes concern only the 8-bit floats.
constexpr char kFloat8Attributes[] = "saturate round_mode";

void cast(OnnxNode& node) {
  node.ignore(kFloat8Attributes);
  node.set_output(node.graph.cast(node.widened_input(0), node.type("to")));
}

void cast_like(OnnxNode& node) {
  node.ignore(kFloat8Attributes);
  node.emit("CastLike", {node.widened_input(0), node.input(1)});
}

void bit_cast(OnnxNode& node) { node.emit("BitCast", {node.input()}, {{"to", node.type("to")}}); }

constexpr Handler kHandlers[] = {
    {"Abs", unary, "abs"},
    {"Acos", unary, "acos"},
    {"Acosh", unary, "acosh"},
    {"Add", binary, "add"},
    {"And", binary, "bit_and"},
    {"Asin", unary, "asin"},
    {"Asinh", unary, "asinh"},
    {"Atan", unary, "atan"},
    {"Atanh", unary, "atanh"},
    {"BitCast", bit_cast},
    {"BitShift", bit_shift},
    {"BitwiseAnd", binary, "bit_and"},
    {"BitwiseNot", unary, "bit_not"},
    {"BitwiseOr", binary, "bit_or"},
    {"BitwiseXor", binary, "bit_xor"},
    {"Cast", cast},
    {"CastLike", cast_like},
    {"Ceil", unary, "ceil"},
    {"Celu", with_alpha, "celu"},
    {"Clip", clip},
    {"Cos", unary, "cos"},
    {"Cosh", unary, "cosh"},
    {"Div", binary, "div"},
    {"Elu", with_alpha, "elu"},
    {"Equal", binary, "equal"},
    {"Erf", unary, "erf"},
    {"Exp", unary, "exp"},
    {"Floor", unary, "floor"},
    {"Gelu", gelu},
    {"Greater", binary, "greater"},
    {"GreaterOrEqual", binary, "greater_equal"},
    {"HardSigmoid", hard_sigmoid},
    {"HardSwish", unary, "hard_swish"},
    {"IsInf", is_inf},
    {"IsNaN", unary, "is_nan"},
    {"LeakyRelu", leaky_relu},
    {"Less", binary, "less"},
    {"LessOrEqual", binary, "less_equal"},
    {"Log", unary, "log"},
    {"Max", variadic, "max"},
    {"Mean", mean},
    {"Min", variadic, "min"},
    {"Mish", unary, "mish"},
    {"Mod", mod},
    {"Mul", binary, "mul"},
    {"Neg", unary, "neg"},
    {"Not", unary, "logical_not"},
    {"Or", binary, "bit_or"},
    {"PRelu", prelu},
    {"Pow", binary, "pow"},
    {"Reciprocal", unary, "reciprocal"},
    {"Relu", relu},
    {"Round", unary, "round"},
    {"Selu", selu},
    {"Shrink", shrink},
    {"Sigmoid", unary, "sigmoid"},
    {"Sign", unary, "sign"},
    {"Sin", unary, "sin"},
    {"Sinh", unary, "sinh"},
    {"Softplus", unary, "softplus"},
    {"Softsign", unary, "softsign"},
    {"Sqrt", unary, "sqrt"},
    {"Sub", binary, "sub"},
    {"Sum", variadic, "add"},
    {"Swish", swish},
    {"Tan", unary, "tan"},
    {"Tanh", unary, "tanh"},
    {"ThresholdedRelu", with_alpha, "thresholded_relu"},
    {"Where", where},
    {"Xor", binary, "bit_xor"},
};

}  // namespace

std::span<const Handler> elementwise_handlers() { return kHandlers; }

}  // namespace skiff::onnx
