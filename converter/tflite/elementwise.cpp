// Element-wise operators, conversions, and the composites that stand for a subgraph.
#include <algorithm>
#include <cmath>

#include "converter/tflite/node.h"

namespace skiff::tflite {
namespace {

void unary(TfliteNode& node) { node.emit("Unary", {node.input()}, {{"kind", node.variant()}}); }

template <fb::Activation kActivation>
void rectifier(TfliteNode& node) {
  node.emit("Unary", {node.input()}, with_activation({}, kActivation, "kind"));
}

void relu_0_to_1(TfliteNode& node) {
  node.emit("Unary", {node.input()}, {{"kind", "clamp"}, {"alpha", 0.0}, {"beta", 1.0}});
}

void leaky_relu(TfliteNode& node) {
  const double slope = node.options<fb::LeakyReluOptions>().alpha();
  node.emit("Unary", {node.input()}, {{"kind", "leaky_relu"}, {"alpha", slope}});
}

void gelu(TfliteNode& node) {
  const bool approximate = node.options<fb::GeluOptions>().approximate();
  node.emit("Unary", {node.input()}, {{"kind", approximate ? "gelu_tanh" : "gelu"}});
}

void binary(TfliteNode& node) {
  node.emit("Binary", {node.input(0), node.input(1)}, {{"kind", node.variant()}});
}

template <class Options>
void arithmetic(TfliteNode& node) {
  node.emit("Binary", {node.input(0), node.input(1)},
            with_activation({{"kind", node.variant()}},
                            node.options<Options>().fused_activation_function()));
}

void add_n(TfliteNode& node) {
  TensorId sum = node.input(0);
  for (size_t i = 1; i < node.input_count(); ++i)
    sum = node.graph().binary("add", sum, node.input(i));
  node.emit("Identity", {sum});
}

void select(TfliteNode& node) {
  TensorId condition = node.input(0);
  // In the first version, a vector chooses along the first axis.
  if (node.variant() == "v1" && node.input_rank(0) == 1 && node.input_rank(1) > 1) {
    const int rank = node.input_rank(1);
    condition = node.graph().unsqueeze(condition, identity_order(rank).slice(1, rank));
  }
  node.emit("Select", {condition, node.input(1), node.input(2)});
}

void cast(TfliteNode& node) { node.emit_cast(node.input()); }

void bitcast(TfliteNode& node) {
  const DType from = element_type(node.stored_input().type());
  require_supported(element_size(from) == element_size(node.output_type()),
                    "it cannot change the size of an element");
  node.emit("BitCast", {node.graph().cast(node.input(), from)}, {{"to", node.output_type()}});
}

// The tensors' own quantization says all that QUANTIZE and DEQUANTIZE do.
void convert(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId x = node.wide_input(0);
  const TensorId y = node.wide_output();
  if (is_float(graph[x].type) && is_float(graph[y].type)) return node.emit_cast(x);
  for (const TensorId id : {x, y}) {
    require(!is_integer(graph[id].type) || graph[id].quantization, "tensor ",
            Quoted{graph[id].name}, " has no scale");
  }
  // A quantized tensor is read as float32.
  if (is_float(graph[y].type) && graph[y].type != DType::f32) {
    return node.emit_cast(graph.op("Identity", {x}));
  }
  node.emit("Identity", {x});
}

void identity(TfliteNode& node) { node.emit("Identity", {node.input()}); }

// Rounds to a grid that is shifted to hold zero exactly.
void fake_quant(TfliteNode& node) {
  const auto& options = node.options<fb::FakeQuantOptions>();
  require(options.num_bits() >= 2 && options.num_bits() <= 16 && options.min() < options.max(),
          "its range or its number of bits is invalid");
  const float lowest = options.narrow_range() ? 1 : 0;
  const auto highest = static_cast<float>((1 << options.num_bits()) - 1);
  const float scale = (options.max() - options.min()) / (highest - lowest);
  const float zero = std::round(std::clamp(lowest - options.min() / scale, lowest, highest));
  const float low = (lowest - zero) * scale;
  GraphBuilder& graph = node.graph();
  TensorId x = graph.clamp(node.input(), low, (highest - zero) * scale);
  x = graph.binary("div", graph.binary("sub", x, graph.scalar(low)), graph.scalar(scale));
  x = graph.unary("floor", graph.binary("add", x, graph.scalar(0.5)));
  node.emit("Binary", {graph.binary("mul", x, graph.scalar(scale)), graph.scalar(low)},
            {{"kind", "add"}});
}

// Counts the boundaries that are not above each element, so all of them for a NaN.
void bucketize(TfliteNode& node) {
  const auto* given = node.options<fb::BucketizeOptions>().boundaries();
  require(given != nullptr, "it has no boundaries");
  node.scope().file().spend(given->size(), sizeof(float));
  GraphBuilder& graph = node.graph();
  const TensorId boundaries = graph.constant(DType::f32, {given->size()}, given->Data());
  const TensorId x = graph.cast(graph.unsqueeze(node.input(), {-1}), DType::f64);
  const TensorId passed =
      graph.unary("logical_not", graph.binary("less", x, graph.cast(boundaries, DType::f64)));
  node.emit_cast(graph.reduce("sum", graph.cast(passed, DType::i32), {-1}, false));
}

void composite(TfliteNode& node) {
  const fb::CompositeOptions* options = node.source().more_options_as_CompositeOptions();
  require(options != nullptr, "it names no decomposition");
  const std::vector<TensorId> results =
      inline_subgraph(node.scope(), options->decomposition(), node.inputs());
  require(results.size() == node.output_count(), "it has ", node.output_count(),
          " outputs, but its decomposition gives ", results.size());
  node.graph().begin_node(node.name());
  for (size_t i = 0; i < results.size(); ++i) node.graph().assign(node.output(i), results[i]);
}

constexpr Handler kHandlers[] = {
    {"ABS", unary, "abs"},
    {"CEIL", unary, "ceil"},
    {"COS", unary, "cos"},
    {"ELU", unary, "elu"},
    {"EXP", unary, "exp"},
    {"FLOOR", unary, "floor"},
    {"FlexErf", unary, "erf", Handler::custom},
    {"HARD_SWISH", unary, "hard_swish"},
    {"LOG", unary, "log"},
    {"LOGICAL_NOT", unary, "logical_not"},
    {"LOGISTIC", unary, "sigmoid"},
    {"NEG", unary, "neg", Handler::each_part | Handler::raw, kAllInputs},
    {"ROUND", unary, "round"},
    {"RSQRT", unary, "rsqrt"},
    {"SIGN", unary, "sign"},
    {"SIN", unary, "sin"},
    {"SQRT", unary, "sqrt"},
    {"SQUARE", unary, "square"},
    {"TANH", unary, "tanh"},
    {"RELU", rectifier<fb::Activation::RELU>},
    {"RELU6", rectifier<fb::Activation::RELU6>},
    {"RELU_N1_TO_1", rectifier<fb::Activation::RELU_N1_TO_1>},
    {"RELU_0_TO_1", relu_0_to_1},
    {"LEAKY_RELU", leaky_relu},
    {"GELU", gelu},
    {"ADD", arithmetic<fb::AddOptions>, "add"},
    {"SUB", arithmetic<fb::SubOptions>, "sub"},
    {"MUL", arithmetic<fb::MulOptions>, "mul"},
    {"DIV", arithmetic<fb::DivOptions>, "div"},
    {"ATAN2", binary, "atan2"},
    {"BITWISE_XOR", binary, "bit_xor", Handler::raw, kAllInputs},
    {"EQUAL", binary, "equal"},
    {"FLOOR_DIV", binary, "floor_div", Handler::raw, kAllInputs},
    {"FLOOR_MOD", binary, "floor_mod", Handler::raw, kAllInputs},
    {"GREATER", binary, "greater"},
    {"GREATER_EQUAL", binary, "greater_equal"},
    {"LESS", binary, "less"},
    {"LESS_EQUAL", binary, "less_equal"},
    {"LOGICAL_AND", binary, "bit_and"},
    {"LOGICAL_OR", binary, "bit_or"},
    {"MAXIMUM", binary, "max", 0, kAllInputs},
    {"MINIMUM", binary, "min", 0, kAllInputs},
    {"NOT_EQUAL", binary, "not_equal"},
    {"POW", binary, "pow"},
    {"PRELU", binary, "prelu"},
    {"RIGHT_SHIFT", binary, "shift_right", Handler::raw, kAllInputs},
    {"SQUARED_DIFFERENCE", binary, "squared_difference"},
    {"ADD_N", add_n},
    {"SELECT", select, "v1", 0, input_set(1, 2)},
    {"SELECT_V2", select, "", 0, input_set(1, 2)},
    {"CAST", cast},
    {"BITCAST", bitcast},
    {"QUANTIZE", convert},
    {"DEQUANTIZE", convert},
    {"DENSIFY", identity},
    {"FAKE_QUANT", fake_quant},
    {"BUCKETIZE", bucketize},
    {"STABLEHLO_COMPOSITE", composite},
};

}  // namespace

std::span<const Handler> elementwise_handlers() { return kHandlers; }

}  // namespace skiff::tflite
