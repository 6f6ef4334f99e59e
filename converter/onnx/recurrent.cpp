// LSTM, GRU and RNN.
#include <algorithm>

#include "converter/onnx/node.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

struct Function {
  std::string_view onnx_name, word;
  int parameters = 0;
  double alpha = 0, beta = 0;
};

constexpr Function kFunctions[] = {
    {"sigmoid", "sigmoid"},
    {"tanh", "tanh"},
    {"relu", "relu"},
    {"affine", "affine", 2, 1, 0},
    {"leakyrelu", "leaky_relu", 1, 0.01},
    {"thresholdedrelu", "thresholded_relu", 1, 1},
    {"scaledtanh", "scaled_tanh", 2, 1, 1},
    {"hardsigmoid", "hard_sigmoid", 2, 0.2, 0.5},
    {"elu", "elu", 1, 1},
    {"softsign", "softsign"},
    {"softplus", "softplus"},
};

const Function& function_named(std::string_view name) {
  const auto same_letter = [](char given, char lower) { return (given | 0x20) == lower; };
  for (const Function& function : kFunctions) {
    const std::string_view known = function.onnx_name;
    if (std::equal(name.begin(), name.end(), known.begin(), known.end(), same_letter))
      return function;
  }
  fail(Status::unsupported, "activation ", Quoted{name}, " is not supported");
}

// ONNX lists parameters only for the functions that have them.
void add_activations(OnnxNode& node, Attributes& attributes) {
  const std::vector<double> given_alphas = node.reals("activation_alpha");
  const std::vector<double> given_betas = node.reals("activation_beta");
  auto alpha = given_alphas.begin();
  auto beta = given_betas.begin();
  std::string words;
  std::vector<double> alphas;
  std::vector<double> betas;
  for (const std::string_view name : node.words("activations")) {
    const Function& function = function_named(name);
    words += text(words.empty() ? "" : " ", function.word);
    alphas.push_back(function.parameters >= 1 && alpha != given_alphas.end() ? *alpha++
                                                                             : function.alpha);
    betas.push_back(function.parameters >= 2 && beta != given_betas.end() ? *beta++
                                                                          : function.beta);
  }
  if (words.empty()) return;
  attributes.set({"activations", words}).set({"alphas", alphas}).set({"betas", betas});
}

Attributes recurrent_attributes(OnnxNode& node) {
  node.ignore("output_sequence");
  Attributes attributes = node.copy("direction hidden_size clip linear_before_reset input_forget");
  if (node.flag("layout")) attributes.set({"batch_first", true});
  add_activations(node, attributes);
  return attributes;
}

void recurrent(OnnxNode& node) {
  require(node.op_type() != "LSTM" || node.input_count() <= 8, "it has ", node.input_count(),
          " inputs, but takes at most 8");
  node.emit(node.op_type(), node.inputs(), recurrent_attributes(node));
}

// The weights are transposed bytes, with a scale for each direction or for each of its gates'
// units. The sequence stays in float.
void dynamic_quantize_lstm(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const auto real_weights = [&](size_t bytes, size_t scale) {
    const auto by_row = [&](size_t index) {
      return reshape_keeping(graph, graph.cast(node.input(index), DType::f32), Shape{0, -1, 1});
    };
    const TensorId steps = graph.cast(graph.transpose(node.input(bytes), {0, 2, 1}), DType::f32);
    return graph.binary("mul", graph.binary("sub", steps, by_row(scale + 1)), by_row(scale));
  };
  std::vector<TensorId> inputs{node.input(0), real_weights(1, 8), real_weights(2, 10)};
  for (size_t index = 3; index < 8; ++index) inputs.push_back(node.optional_input(index));
  node.emit("LSTM", inputs, recurrent_attributes(node));
}

constexpr Handler kHandlers[] = {
    {"GRU", recurrent},
    {"LSTM", recurrent},
    {"RNN", recurrent},
    {"DynamicQuantizeLSTM", dynamic_quantize_lstm, {}, kMicrosoft},
};

}  // namespace

std::span<const Handler> recurrent_handlers() { return kHandlers; }

}  // namespace skiff::onnx
