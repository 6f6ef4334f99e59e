#include <cmath>

#include "runtime/ops/quantization.h"
#include "test/support/quantized_graph.h"

namespace skiff::testing {
namespace {

using Ops = std::vector<std::string>;

constexpr double kInputScale = 0.03, kWeightScale = 0.01;

// A bias, perhaps a clamp, and then bytes, bytes with a residual, or floats.
void finish(QuantizedGraph& graph, TensorId y, const Shape& shape, int64_t depth) {
  Random& random = graph.random;
  const double step = kInputScale * kWeightScale * 150 * std::sqrt(depth) * random.real(0.3, 2);
  if (random.chance(0.8)) {
    y = graph.binary("add", y,
                     graph.real_weights(random.array({shape.back()}, -50 * step, 50 * step)));
  }
  if (random.chance(0.4)) y = graph.clamp(y, -20 * step, 90 * step);
  if (random.chance(0.2)) return graph.output(y);
  if (random.chance(0.6)) return graph.quantized_output(y, step);
  const TensorId own = graph.rounded(y, step);
  y = graph.binary("add", own, graph.quantized_input(shape, step * random.real(0.5, 2)));
  graph.quantized_output(random.chance() ? graph.clamp(y, 0, INFINITY) : y, 1.5 * step);
}

struct Layer {
  Shape input, kernel;
  int64_t groups = 1, inputs = 1, outputs = 1;  // channels of each group
  int64_t stride = 1, dilation = 1;
};

void convolve(QuantizedGraph& graph, const Layer& layer) {
  Random& random = graph.random;
  Shape x{random.one_of({1, 1, 2})}, y = x, w{layer.groups * layer.outputs}, pads, ends;
  for (int axis = 0; axis < layer.kernel.rank(); ++axis) {
    const int64_t span = (layer.kernel[axis] - 1) * layer.dilation + 1;
    pads.push_back(random.between(0, span / 2));
    ends.push_back(random.between(0, span / 2));
    x.push_back(std::max(layer.input[axis], span - pads.back() - ends.back()));
    y.push_back((x.back() + pads.back() + ends.back() - span) / layer.stride + 1);
  }
  pads.append(ends);
  x.push_back(layer.groups * layer.inputs);
  y.push_back(w[0]);
  w.append(layer.kernel);
  w.push_back(layer.inputs);
  const TensorId result = graph.op(
      "Conv", {graph.quantized_input(x, kInputScale), graph.quantized_weights(w, 0, kWeightScale)},
      {{"data_layout", "N*C"},
       {"kernel_layout", "O*I"},
       {"pads", pads},
       {"groups", layer.groups},
       {"strides", layer.stride},
       {"dilations", layer.dilation}});
  finish(graph, result, y, w.elements() / w[0]);
}

Shape any_shape(Random& random, int rank, int64_t low, int64_t high) {
  Shape shape;
  while (shape.rank() < rank) shape.push_back(random.between(low, high));
  return shape;
}

TEST(IntegerConv, AnyWindow) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    const Outcome outcome = expect_exact(seed, "int8_conv", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      const auto rank = static_cast<int>(random.one_of({1, 2, 2, 2, 3}));
      convolve(graph, {any_shape(random, rank, 1, rank == 3 ? 4 : 11),
                       any_shape(random, rank, 1, 3), random.one_of({1, 1, 1, 3}),
                       random.one_of({2, 3, 5, 8, 13}), random.one_of({1, 8, 12, 16, 24, 37}),
                       random.one_of({1, 1, 2}), random.one_of({1, 1, 2})});
    });
    EXPECT_EQ(outcome.ops, Ops{"IntegerConv"}) << seed;
  }
}

TEST(IntegerConv, Pointwise) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    expect_exact(seed, "int8_conv", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      convolve(graph, {any_shape(random, 2, 1, 17),
                       {1, 1},
                       1,
                       random.one_of({1, 4, 16, 24, 35}),
                       random.one_of({8, 16, 32, 48, 64, 80, 70})});
    });
  }
}

// As a ReLU leaves them: the zero point is the lowest value of the type.
TensorId rectified_input(QuantizedGraph& graph, const Shape& shape, double scale) {
  const DType type = graph.any_byte();
  return graph.dequantized(graph.feed(graph.bytes(type, shape)), {scale},
                           {type == DType::i8 ? -128.0 : 0.0}, type);
}

// With VNNI, tiles leave out a row of taps that lies in the padding of such an input.
TEST(IntegerConv, PaddingOfZeros) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    expect_exact(seed, "int8_conv", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      const Shape w{random.one_of({64, 72}), random.between(2, 4), random.between(1, 3),
                    random.one_of({1, 3, 4, 5})};
      const Shape x{1, random.between(7, 14), random.between(7, 20), w[3]};
      const TensorId y = graph.op(
          "Conv",
          {rectified_input(graph, x, kInputScale), graph.quantized_weights(w, 0, kWeightScale)},
          {{"data_layout", "N*C"},
           {"kernel_layout", "O*I"},
           {"pads", any_shape(random, 4, 0, 3)},
           {"strides", random.one_of({1, 1, 2})},
           {"dilations", random.one_of({1, 1, 2})}});
      graph.quantized_output(y, 0.2);
    });
  }
}

// Sums with a residual go unclamped only while the factors keep them small. These lie on both sides
// of that bound, and far enough beyond it that a conversion to int32 would overflow.
TEST(IntegerConv, ResidualsOfAnyScale) {
  unsigned seed = 0;
  for (const double ratio : {0.5, 0x1p12, 0x1p13, 0x1p20, 0x1p26}) {
    for (int round = 0; round < 3; ++round) {
      const Outcome outcome = expect_exact(seed++, "int8_conv", [&](QuantizedGraph& graph) {
        const TensorId y = graph.op("Conv",
                                    {graph.quantized_input({1, 3, 3, 4}, kInputScale),
                                     graph.quantized_weights({64, 1, 1, 4}, 0, kWeightScale)},
                                    {{"data_layout", "N*C"}, {"kernel_layout", "O*I"}});
        const TensorId own = graph.rounded(y, 0.125);
        const TensorId residual = rectified_input(graph, {1, 3, 3, 64}, 0.125);
        graph.quantized_output(graph.binary("add", own, residual), 0.125 / ratio);
      });
      EXPECT_EQ(outcome.ops, Ops{"IntegerConv"}) << ratio;
    }
  }
}

TEST(IntegerConv, WeightsTooManyToKeepWide) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    expect_exact(seed, "int8_conv", [](QuantizedGraph& graph) {
      convolve(graph, {{graph.random.one_of({1, 7}), 7}, {1, 1}, 1, 510, 264});
    });
  }
}

TEST(IntegerConv, Depthwise) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    expect_exact(seed, "int8_depthwise", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      convolve(graph, {any_shape(random, 2, 1, random.chance(0.1) ? 30 : 9),
                       random.chance() ? Shape{3, 3} : any_shape(random, 2, 1, 7),
                       random.one_of({2, 7, 8, 16, 24, 32, 43, 64}), 1, random.one_of({1, 1, 1, 2}),
                       random.one_of({1, 1, 2}), random.one_of({1, 1, 1, 2})});
    });
  }
}

// As converters write them: one type throughout, a bias in units of the sum, and an output that has
// its whole range. ARM has kernels and a way of rounding for these alone.
void convolve_as_converted(QuantizedGraph& graph, bool is_depthwise) {
  Random& random = graph.random;
  const DType type = graph.any_byte();
  const int64_t lowest = type == DType::i8 ? -128 : 0;
  const int64_t outputs = random.one_of({8, 16, 24, 35}),
                inputs = is_depthwise ? outputs : random.one_of({3, 8, 20});
  const int64_t kernel = is_depthwise ? random.one_of({3, 3, 5}) : random.one_of({1, 3});
  const double x_zero = static_cast<double>(graph.any_zero_point(type));
  const Shape x{1, random.between(1, 9), random.between(1, 15), inputs};
  const Shape w{outputs, kernel, kernel, is_depthwise ? 1 : inputs};
  // One channel in twenty is far beyond the range, as a dead one's often is.
  Array bias(DType::i32, {outputs});
  for (int64_t channel = 0; channel < outputs; ++channel)
    bias.set_integer(channel, random.between(-9000, 9000) * (random.chance(0.05) ? 1000 : 1));
  const TensorId y =
      graph.op("Conv",
               {graph.dequantized(graph.feed(graph.bytes(type, x)), {0x1p-5}, {x_zero}, type),
                graph.dequantized(graph.weights(graph.bytes(type, w)), {0x1p-7},
                                  {type == DType::i8 ? 0 : 120.0}, type),
                graph.dequantized(graph.weights(bias), {0x1p-12}, {0}, DType::i32)},
               {{"data_layout", "N*C"},
                {"kernel_layout", "O*I"},
                {"pad_mode", random.chance() ? "same_upper" : "same_lower"},
                {"groups", is_depthwise ? outputs : 1},
                {"strides", random.between(1, 2)}});
  graph.output(graph.quantized(y, random.chance() ? 0.125 : 0.3,
                               lowest + random.one_of({0, 0, 128, 131}), type));
}

TEST(IntegerConv, AsConvertersWriteIt) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    const bool is_depthwise = seed % 3 != 0;
    expect_exact(seed + seed / 3, is_depthwise ? "int8_depthwise" : "int8_conv",
                 [&](QuantizedGraph& graph) { convolve_as_converted(graph, is_depthwise); });
  }
}

// Two products of -128 by -128 are one more than int16 holds.
TEST(KnownFaults, LowestWeightsMeetLowestInputs) {
  for (const int64_t apart : {1, 2, 3, 4}) {
    for (int64_t first = 0; first < 4; ++first) {
      TestGraph graph;
      const Array b(DType::i8, {9, 1});
      b.set_integer(first, -128);
      b.set_integer(first + apart, -128);
      const TensorId a = graph.feed(Array(DType::i8, {1, 9}, std::vector<double>(9, -128)));
      graph.output(graph.op("MatMulInteger", {a, graph.weights(b)}));
      EXPECT_EQ(graph.run({.kernels = "int8_matmul"}).outputs[0].integer(0), 32768);
    }
  }
}

TEST(IntegerConv, WinogradGivesTheSameBits) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    expect_exact(seed, "int8_winograd", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      convolve(graph, {any_shape(random, 2, 1, 19),
                       {3, 3},
                       1,
                       random.one_of({1, 7, 16, 35}),
                       random.one_of({3, 16, 24, 64})});
    });
  }
}

// Sums just below the bound of the Winograd method take it, and those above it do not.
TEST(IntegerConv, WinogradAtItsBound) {
  for (const int64_t channels : {227, 228}) {
    TestGraph graph;
    const auto filled = [](DType type, const Shape& shape, double value) {
      return Array(type, shape, std::vector<double>(static_cast<size_t>(shape.elements()), value));
    };
    graph.output(
        graph.op("ConvInteger", {graph.feed(filled(DType::i8, {1, channels, 3, 3}, -128)),
                                 graph.weights(filled(DType::i8, {1, channels, 3, 3}, -128))}));
    const Outcome outcome = graph.run({.kernels = "int8_winograd"});
    EXPECT_EQ(outcome.outputs[0].integer(0), 9 * channels * 128 * 128);
    EXPECT_EQ(::testing::PrintToString(outcome.kernels).find("winograd") != std::string::npos,
              channels == 227);
  }
}

TEST(IntegerConv, Transposed) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    expect_exact(seed, "int8_conv", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      const Shape kernel = any_shape(random, 2, 2, 4);
      const Shape shape{5, kernel[0], kernel[1], random.between(1, 9)};
      const std::vector<double> scales = random.array({shape[3]}, 0.005, 0.01).values();
      const TensorId weights =
          graph.dequantized(graph.weights(graph.bytes(DType::u8, shape)), scales,
                            std::vector<double>(scales.size(), 117), DType::u8, 3);
      const TensorId y = graph.op("ConvTranspose",
                                  {graph.quantized_input({2, 3, 4, 5}, kInputScale), weights,
                                   graph.real_weights(random.array({shape[3]}))},
                                  {{"data_layout", "N*C"},
                                   {"kernel_layout", "I*O"},
                                   {"strides", any_shape(random, 2, 1, 3)},
                                   {"pads", any_shape(random, 4, 0, 1)}});
      graph.quantized_output(graph.clamp(y, -1, 6), 0.1);
    });
  }
}

TEST(IntegerConv, Xnnpack) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    expect_exact(seed, "xnnpack", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      const int64_t groups = random.one_of({1, 1, 2, 12}), size = random.one_of({1, 3});
      const auto real = [&](TensorId id, double zero_point) {
        return graph.dequantized(id, {0.02}, {zero_point}, DType::i8);
      };
      const TensorId x = real(graph.feed(graph.bytes(DType::i8, {2, 12, 7, 6})), -20);
      const TensorId w =
          real(graph.weights(graph.bytes(DType::i8, {12, 12 / groups, size, size})), 0);
      TensorId y = graph.op("Conv", {x, w, graph.real_weights(random.array({12}))},
                            {{"groups", groups}, {"pads", size / 2}});
      y = graph.quantized(graph.clamp(y, -9, 20), 0.2, 7, DType::i8);
      if (random.chance()) return graph.output(y);
      graph.quantized_output(graph.binary("add", graph.dequantized(y, {0.2}, {7}, DType::i8), x),
                             0.3);
    });
  }
}

TEST(IntegerMatMul, AnyShape) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    const Outcome outcome = expect_exact(seed, "int8_matmul", [](QuantizedGraph& graph) {
      Random& random = graph.random;
      const int64_t m = random.between(1, 30), k = random.between(1, 90), n = random.between(1, 90);
      const int64_t batch = random.between(1, 2);
      const bool transposed = random.chance();
      const TensorId y = graph.op("MatMul",
                                  {graph.quantized_input({batch, m, k}, kInputScale),
                                   graph.quantized_weights(transposed ? Shape{n, k} : Shape{k, n},
                                                           transposed ? 0 : 1, kWeightScale)},
                                  {{"transpose_b", transposed}});
      finish(graph, y, {batch, m, n}, k);
    });
    EXPECT_EQ(outcome.ops, Ops{"IntegerMatMul"}) << seed;
  }
}

TEST(IntegerMatMul, DynamicRows) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    QuantizedGraph graph(seed, DType::f32);
    Random& random = graph.random;
    const int64_t m = random.between(1, 70), k = random.between(1, 150), n = random.between(1, 150);
    const TensorId x = dynamically_quantized(graph, graph.feed(random.array({m, k}, -1, 3)));
    TensorId y = graph.op("MatMul", {x, graph.quantized_weights({k, n}, 1, kWeightScale)});
    y = graph.binary("add", y, graph.weights(random.array({n})));
    graph.output(
        graph.unary("leaky_relu", graph.binary("add", y, graph.feed(random.array({m, n})))));
    EXPECT_EQ(graph.expect_as_plain({.threads = 2}).ops, (Ops{"DynamicQuantize", "IntegerMatMul"}));
  }
}

// vpmaddubsw would saturate at 32767.
TEST(KnownFaults, NeighbouringLargestProductsAreExact) {
  for (const double weight : {127, -128}) {
    for (const int64_t rows : {1, 30}) {
      TestGraph graph;
      const Array a(DType::u8, {rows, 4096},
                    std::vector<double>(static_cast<size_t>(rows) * 4096, 255));
      const Array b(DType::i8, {4096, 3}, std::vector<double>(size_t{3} * 4096, weight));
      graph.output(graph.op("MatMulInteger", {graph.feed(a), graph.weights(b)}));
      const Outcome outcome = graph.run({.kernels = "int8_matmul"});
      EXPECT_EQ(outcome.ops, Ops{"IntegerMatMul"});
      for (const double sum : outcome.outputs[0].values()) ASSERT_EQ(sum, 4096 * 255 * weight);
    }
  }
}

// x [1, depth] of one value against weights of one value, with an int32 bias.
int64_t requantized(int64_t depth, double x, double weight, double bias, double factor) {
  QuantizedGraph graph(0, DType::f32);
  const auto filled = [&](DType type, const Shape& shape, double value) {
    return Array(type, shape, std::vector<double>(static_cast<size_t>(depth), value));
  };
  const TensorId y = graph.op(
      "MatMul",
      {graph.dequantized(graph.feed(filled(DType::u8, {1, depth}, x)), {factor}, {0}, DType::u8),
       graph.dequantized(graph.weights(filled(DType::i8, {depth, 1}, weight)), {1}, {0}, DType::i8),
       graph.dequantized(graph.weights(Array(DType::i32, {1}, {bias})), {factor}, {0},
                         DType::i32)});
  graph.output(graph.quantized(y, 1, 0, DType::i8));
  return graph.run({.kernels = "int8_matmul"}).outputs[0].integer(0);
}

TEST(KnownFaults, RoundsOnce) { EXPECT_EQ(requantized(1, 0, 0, 7984, 1583594044 / 0x1p40), 11); }

TEST(IntegerRounding, TiesGoToEven) {
  EXPECT_EQ(requantized(1, 5, 1, 0, 0.5), 2);
  EXPECT_EQ(requantized(1, 7, 1, 0, 0.5), 4);
  EXPECT_EQ(requantized(1, 5, -1, 0, 0.5), -2);
}

// aarch64 rounds in a shorter way where sums stay below 2^22 and results below 2^15. These sums lie
// on both sides of each bound, with either sign, in products and in depthwise convolutions.
TEST(IntegerRounding, AtTheBoundsOfTheShortWay) {
  for (int seed = 0; seed < 160; ++seed) {
    const bool is_depthwise = (seed & 1) != 0, bounds_sum = (seed & 2) != 0;
    const double sign = (seed & 4) != 0 ? 1 : -1, beyond = ((seed >> 3) - 12) * 100;
    // Inputs of 127 are 255 above their zero point, and meet nine weights of 127.
    const double products = 9 * 255 * 127,
                 largest = (bounds_sum ? 0x1p22 : 0x1p19) + beyond * (bounds_sum ? 1 : 16);
    const double scale = bounds_sum ? 0x1p16 : 16;
    const Shape w = is_depthwise ? Shape{16, 3, 3, 1} : Shape{16, 3, 3, 16};
    Array weights(DType::i8, w);
    for (int64_t tap = 0; tap < 16 * 9; ++tap) weights.set_real(tap * w[3], sign * 127);
    QuantizedGraph graph(0, DType::f32);
    const TensorId y = graph.op(
        "Conv",
        {graph.dequantized(
             graph.feed(Array(DType::i8, {1, 4, 6, 16}, std::vector<double>(384, 127))), {1},
             {-128}, DType::i8),
         graph.dequantized(graph.weights(weights), {1}, {0}, DType::i8),
         graph.dequantized(
             graph.weights(
                 Array(DType::i32, {16}, std::vector<double>(16, sign * (largest - products)))),
             {1}, {0}, DType::i32)},
        {{"data_layout", "N*C"}, {"kernel_layout", "O*I"}, {"groups", is_depthwise ? 16 : 1}});
    graph.output(graph.quantized(y, scale, 40, DType::i8));
    const Outcome outcome = graph.run({.kernels = is_depthwise ? "int8_depthwise" : "int8_conv"});
    const double expected =
        std::clamp<double>(std::nearbyint(sign * largest / scale) + 40, -128, 127);
    for (const double value : outcome.outputs[0].values()) ASSERT_EQ(value, expected) << seed;
  }
}

TEST(IntegerRounding, ExtremeSums) {
  EXPECT_EQ(requantized(8191, 255, 127, 3 - 8191.0 * 255 * 127, 1), 3);
  EXPECT_EQ(requantized(8191, 255, 127, INT32_MAX, 0x1p-25), 72);
  EXPECT_EQ(requantized(8191, 255, -128, INT32_MIN, 0x1p-25), -72);
  EXPECT_EQ(requantized(8191, 255, 127, 0, 1e20), 127);
  EXPECT_EQ(requantized(8191, 255, -128, 0, 1e20), -128);
  // Too deep for 32 bits.
  EXPECT_EQ(requantized(70000, 255, -128, 0, 0x1p-25), -68);
}

}  // namespace
}  // namespace skiff::testing
