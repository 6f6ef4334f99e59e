#include <cmath>

#include "test/support/quantized_graph.h"

namespace skiff::testing {
namespace {

using Ops = std::vector<std::string>;

Shape any_image(Random& random, int64_t smallest = 1) {
  return {random.between(1, 2), random.between(smallest, 7), random.between(smallest, 9),
          random.one_of({1, 3, 8, 16, 21, 32, 70})};
}

// Each case must become that one operator.
void expect_one_step(const std::string& op, const std::string& kernel, unsigned cases,
                     const std::function<void(QuantizedGraph&)>& build) {
  for (unsigned seed = 0; seed < cases; ++seed) {
    EXPECT_EQ(expect_exact(seed, kernel, build).ops, Ops{op}) << seed;
  }
}

TEST(Quantize, RoundsTiesToEvenAndSaturates) {
  TestGraph graph;
  const TensorId x = graph.feed(floats({9}, {1, 3, -1, -3, 1e30, -1e30, INFINITY, -INFINITY, NAN}));
  graph.output(graph.op("Quantize", {x, graph.scalar(2), graph.scalar(5, DType::i8)}));
  for (const char* kernels : {"quantize", "reference"}) {
    EXPECT_EQ(graph.run({.kernels = kernels}).outputs[0].values(),
              (std::vector<double>{5, 7, 5, 3, 127, -128, 127, -128, 5}));
  }
}

TEST(Quantize, AnyLength) {
  expect_one_step("Quantize", "quantize", 30, [](QuantizedGraph& graph) {
    graph.quantized_output(graph.feed(graph.random.array(any_image(graph.random), -9, 9)), 0.05);
  });
  expect_one_step("Dequantize", "dequantize", 30, [](QuantizedGraph& graph) {
    graph.output(graph.quantized_input(any_image(graph.random), 0.05));
  });
}

TEST(DynamicQuantize, AsTheReference) {
  Random random(1);
  for (int round = 0; round < 30; ++round) {
    TestGraph graph;
    const Array x = random.array({random.between(1, 5), round < 2 ? 40001 : random.between(1, 99)},
                                 round % 3 - 2, round % 3);
    if (round % 4 == 0) x.set_real(0, round % 8 == 0 ? NAN : -INFINITY);
    for (const TensorId id :
         graph.op_n("DynamicQuantize", {graph.feed(x)}, 3, {{"per_row", round % 2}})) {
      graph.output(id);
    }
    graph.expect_as_plain({.threads = 2}, 0);
  }
}

TEST(Lookup, AnyUnaryChain) {
  expect_one_step("Lookup", "int8_lookup", 30, [](QuantizedGraph& graph) {
    const TensorId x = graph.quantized_input(any_image(graph.random), 0.04);
    TensorId y = graph.binary("mul", graph.unary("tanh", x), x);
    y = graph.binary("sub", graph.rounded(y, 0.02), graph.real_weights(floats({}, {0.3})));
    graph.quantized_output(y, 0.03);
  });
}

TEST(Lookup, BetweenSignedAndUnsigned) {
  expect_one_step("Lookup", "int8_lookup", 5, [](QuantizedGraph& graph) {
    const TensorId x = graph.feed(graph.bytes(DType::u8, any_image(graph.random)));
    graph.output(graph.quantized(graph.dequantized(x, {0.1}, {130}, DType::u8), 0.1, 2, DType::i8));
  });
}

TEST(IntegerBinary, Broadcasts) {
  expect_one_step("IntegerBinary", "int8_binary", 90, [](QuantizedGraph& graph) {
    Random& random = graph.random;
    Shape shapes[2] = {any_image(random)};
    shapes[1] = shapes[0];
    for (int axis = 0; axis < 4; ++axis) {
      if (random.chance(0.3)) shapes[random.between(0, 1)][axis] = 1;
    }
    const TensorId a = graph.quantized_input(shapes[0], random.real(0.01, 0.05));
    const TensorId b =
        random.chance(0.2)
            ? graph.dequantized(graph.weights(graph.bytes(
                                    DType::i8, {1, 1, 1, shapes[0][3] + (shapes[0][3] == 1)})),
                                {0.02}, {3}, DType::i8)
            : graph.quantized_input(shapes[1], random.real(0.01, 0.05));
    const TensorId y =
        graph.binary(word_at("add sub mul", static_cast<int>(random.between(0, 2))), a, b);
    graph.quantized_output(random.chance() ? graph.clamp(y, 0, 6) : y,
                           random.chance(0.1) ? 1e-3 : 0.06);
  });
}

TensorId any_pool(QuantizedGraph& graph, TensorId x, std::string_view kind) {
  Random& random = graph.random;
  return graph.op("Pool", {x},
                  {{"kind", kind},
                   {"data_layout", "N*C"},
                   {"kernel", {random.between(2, 3), random.between(2, 3)}},
                   {"strides", random.between(1, 2)},
                   {"dilations", random.between(1, 2)},
                   {"pads", random.between(0, 1)},
                   {"ceil_mode", random.chance()},
                   {"count_include_pad", random.chance()}});
}

TEST(IntegerPool, Average) {
  expect_one_step("IntegerPool", "int8_average_pool", 40, [](QuantizedGraph& graph) {
    graph.quantized_output(
        any_pool(graph, graph.quantized_input(any_image(graph.random, 5), 0.05), "average"), 0.04);
  });
}

TEST(IntegerPool, Max) {
  expect_one_step("Pool", "int8_max_pool", 40, [](QuantizedGraph& graph) {
    const DType type = graph.any_byte();
    const TensorId x = graph.dequantized(graph.feed(graph.bytes(type, any_image(graph.random, 5))),
                                         {0.05}, {9}, type);
    graph.output(graph.quantized(any_pool(graph, x, "max"), 0.05, 9, type));
  });
}

TEST(IntegerPool, Mean) {
  expect_one_step("IntegerPool", "int8_average_pool", 20, [](QuantizedGraph& graph) {
    const TensorId x = graph.quantized_input(any_image(graph.random), 0.05);
    const int64_t axis = graph.random.between(0, 2);
    graph.quantized_output(graph.reduce("mean", x, {axis, axis + 1}, graph.random.chance()), 0.03);
  });
}

TEST(IntegerPool, MeanOfEachPlane) {
  expect_one_step("IntegerPool", "int8_average_pool", 20, [](QuantizedGraph& graph) {
    const Shape planes{2, 3, graph.random.between(2, 16), graph.random.between(2, 16)};
    const TensorId x = graph.quantized_input(planes, 0.05);
    graph.quantized_output(graph.reduce("mean", x, {2, 3}, true), 0.03);
  });
}

TEST(IntegerResize, Bilinear) {
  expect_one_step("IntegerResize", "int8_resize", 40, [](QuantizedGraph& graph) {
    Random& random = graph.random;
    const Shape image = any_image(random);
    const TensorId x = graph.quantized_input(image, 0.05);
    Shape resized{random.between(1, 15), random.between(1, 15)};
    if (resized == image.slice(1, 3)) ++resized[1];  // or a pass would remove the node
    const TensorId sizes = graph.integers(resized);
    const std::string_view coordinates =
        word_at("half_pixel align_corners asymmetric", static_cast<int>(random.between(0, 2)));
    graph.quantized_output(
        graph.op("Resize", {x, kAbsent, sizes, graph.integers(Shape{1, 2})},
                 {{"mode", "linear"}, {"coordinate_transformation_mode", coordinates}}),
        0.045);
  });
}

TEST(IntegerSoftmax, AnyAxis) {
  expect_one_step("IntegerSoftmax", "integer_softmax", 20, [](QuantizedGraph& graph) {
    const TensorId x =
        graph.quantized_input(any_image(graph.random), graph.random.chance() ? 0.02 : 3);
    graph.quantized_output(graph.op("Softmax", {x}, {{"axis", graph.random.between(0, 3)}}),
                           1.0 / 256);
  });
}

TEST(ArgReduce, OfBytesTakesTheFirstOfEquals) {
  expect_one_step("ArgReduce", "int8_arg_reduce", 60, [](QuantizedGraph& graph) {
    Random& random = graph.random;
    graph.output(graph.op(
        "ArgReduce", {graph.quantized_input(any_image(random), 0.1)},
        {{"axis", random.one_of({1, 2, 3, 3})}, {"kind", random.chance() ? "max" : "min"}}));
  });
}

}  // namespace
}  // namespace skiff::testing
