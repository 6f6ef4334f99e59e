#include <cmath>

#include "test/support/quantized_graph.h"

namespace skiff::testing {
namespace {

using Ops = std::vector<std::string>;

TensorId with_parameters(TestGraph& graph, TensorId id, DType type,
                         const Quantization& parameters) {
  graph[id].type = type;
  graph[id].quantization = parameters;
  return id;
}

TensorId convolution(QuantizedGraph& graph, TensorId x, int64_t inputs, int64_t outputs) {
  return graph.op("Conv", {x, graph.quantized_weights({outputs, inputs, 3, 3}, 0, 0.002)});
}

TEST(QuantizedTensors, MeanDequantizeComputeQuantize) {
  TestGraph graph;
  const TensorId x = graph.feed(Array(DType::u8, {4}, {0, 10, 13, 255}));
  with_parameters(graph, x, DType::u8, {{0.5}, {10}});
  graph.output(with_parameters(graph, graph.unary("neg", x), DType::i8, {{0.25}, {-3}}));
  graph.output(graph.op("Identity", {x}));
  graph.output(with_parameters(graph, graph.reshape(x, {2, 2}), DType::u8, {{0.5}, {10}}));
  graph.output(graph.cast(x, DType::f32));
  for (const Options& options : {Options{}, plain_options()}) {
    const std::vector<Array> outputs = graph.run(options).outputs;
    EXPECT_EQ(outputs[0].values(), (std::vector<double>{17, -3, -9, -128}));
    EXPECT_EQ(outputs[1].values(), (std::vector<double>{-5, 0, 1.5, 122.5}));
    EXPECT_EQ(outputs[2].values(), (std::vector<double>{0, 10, 13, 255}));
    EXPECT_EQ(outputs[3].values(), (std::vector<double>{0, 10, 13, 255}));
  }
}

TEST(QuantizedTensors, BadParametersAreRefusedByName) {
  const Quantization bad[] = {
      {{0}, {0}}, {{-1}, {0}}, {{NAN}, {0}}, {{1}, {256}}, {{1, 1}, {0, 0}, 0}};
  for (const Quantization& parameters : bad) {
    TestGraph graph;
    const TensorId x =
        with_parameters(graph, graph.feed(Array(DType::u8, {3})), DType::u8, parameters);
    graph[x].name = "levels";
    graph.output(graph.unary("neg", x));
    EXPECT_TRUE(fails_with("\"levels\"", [&] { graph.run(); }));
  }
}

TEST(IntegerPasses, ChannelsFirstNetworkTransposesOnlyAtItsEnds) {
  const Outcome outcome = expect_exact(3, "int8_conv", [](QuantizedGraph& graph) {
    TensorId x = graph.quantized_input({1, 3, 12, 12}, 0.02);
    x = graph.rounded(graph.clamp(convolution(graph, x, 3, 8), 0, 6), 0.05);
    x = graph.op("Pool", {x}, {{"kernel", {2, 2}}, {"strides", 2}});
    graph.quantized_output(convolution(graph, x, 8, 4), 0.5);
  });
  EXPECT_EQ(outcome.ops, (Ops{"Transpose", "IntegerConv", "Pool", "IntegerConv", "Transpose"}));
}

TEST(IntegerPasses, PaddingBetweenEqualParametersJoinsTheConvolution) {
  const Outcome outcome = expect_exact(0, "int8_conv", [](QuantizedGraph& graph) {
    const auto real = [&](TensorId id) { return graph.dequantized(id, {0.02}, {77}, DType::u8); };
    const TensorId x = real(graph.feed(graph.bytes(DType::u8, {1, 5, 5, 2})));
    const TensorId padded = graph.op("Pad", {x, graph.integers(Shape{0, 1, 0, 0, 0, 2, 1, 0})});
    const TensorId y = graph.op("Conv",
                                {real(graph.quantized(padded, 0.02, 77, DType::u8)),
                                 graph.quantized_weights({3, 2, 3, 3}, 0, 0.002)},
                                {{"data_layout", "N*C"}});
    graph.quantized_output(y, 0.02);
  });
  EXPECT_EQ(outcome.ops, Ops{"IntegerConv"});
}

TEST(IntegerPasses, ConcatRescalesOnlyThePartThatDiffers) {
  const Outcome outcome = expect_exact(0, "int8_lookup", [](QuantizedGraph& graph) {
    const TensorId same =
        graph.dequantized(graph.feed(graph.bytes(DType::i8, {2, 3})), {0.1}, {4}, DType::i8);
    const TensorId other = graph.quantized_input({2, 5}, 0.07);
    graph.output(graph.quantized(graph.concat({same, other}, 1), 0.1, 4, DType::i8));
  });
  EXPECT_EQ(outcome.ops, (Ops{"Lookup", "Concat"}));
}

TEST(IntegerPasses, AResultThatIsAlsoReadAsFloatIsNotRounded) {
  expect_exact(1, "int8_conv", [](QuantizedGraph& graph) {
    const TensorId y = convolution(graph, graph.quantized_input({1, 2, 5, 5}, 0.02), 2, 3);
    graph.quantized_output(y, 0.1);
    graph.output(y);
  });
}

TEST(IntegerPasses, EmbeddingRowsAreExpandedAfterTheyArePicked) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    QuantizedGraph graph(seed, DType::f32);
    const TensorId table = seed == 0
                               ? graph.real_weights(graph.random.array({50, 24}, -1, 1, DType::f16))
                               : graph.quantized_weights({50, 24}, static_cast<int>(seed % 2), 0.1);
    graph.output(graph.op("Gather", {table, graph.feed(Array(DType::i64, {1, 3}, {49, 0, -2}))}));
    EXPECT_EQ(graph.expect_as_plain({}, 0).ops.back(), seed == 0 ? "Cast" : "Dequantize");
  }
}

}  // namespace
}  // namespace skiff::testing
