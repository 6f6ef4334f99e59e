// Operators that draw random numbers.
#include <bit>

#include "converter/onnx/node.h"

namespace skiff::onnx {
namespace {

// The seed of these operators is a float.
Attributes with_seed(OnnxNode& node, Attributes attributes) {
  if (node.has("seed")) attributes.set({"seed", std::bit_cast<int64_t>(node.real("seed", 0))});
  return attributes;
}

// The variant is the distribution. The forms with an input take its shape and, by default, its
// type.
void random(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const bool normal = node.variant() == "normal";
  const double offset = node.real(normal ? "mean" : "low", 0);
  const double scale = normal ? node.real("scale", 1) : node.real("high", 1) - offset;
  const Attributes attributes = with_seed(node, {{"distribution", node.variant()},
                                                 {"offset", offset},
                                                 {"scale", scale},
                                                 {"to", node.type("dtype", DType::f32)}});
  if (!node.op_type().ends_with("Like")) {
    require(node.has("shape"), "attribute \"shape\" is missing");
    return node.emit("Random", {graph.integers(node.integers("shape"))}, attributes);
  }
  const TensorId like = node.input();
  node.emit("Random", {graph.op("Shape", {like}), node.has("dtype") ? kAbsent : like}, attributes);
}

void bernoulli(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId p = node.input();
  const TensorId uniform =
      graph.op("Random", {graph.op("Shape", {p})}, with_seed(node, {{"to", DType::f64}}));
  const TensorId ones = graph.binary("less", uniform, graph.cast(p, DType::f64));
  node.set_output(node.has("dtype") ? graph.cast(ones, node.type("dtype"))
                                    : graph.op("CastLike", {ones, p}));
}

void multinomial(OnnxNode& node) {
  node.emit("Multinomial", {node.input(), node.graph.integer(node.integer("sample_size", 1))},
            with_seed(node, {{"to", node.type("dtype", DType::i32)}}));
}

constexpr Handler kHandlers[] = {
    {"Bernoulli", bernoulli},
    {"Multinomial", multinomial},
    {"RandomNormal", random, "normal"},
    {"RandomNormalLike", random, "normal"},
    {"RandomUniform", random, "uniform"},
    {"RandomUniformLike", random, "uniform"},
};

}  // namespace

std::span<const Handler> random_handlers() { return kHandlers; }

}  // namespace skiff::onnx
