#include <cmath>

#include "test/support/quantized_graph.h"

namespace skiff::testing {
namespace {

// Weights of `shape`, whose depth runs along `axis`.
using MakeWeights = std::function<TensorId(QuantizedGraph&, const Shape& shape, int axis)>;

void expect_products(int64_t depth_granule, const MakeWeights& make_weights) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    expect_exact(seed, "gemm_compact", [&](QuantizedGraph& graph) {
      Random& random = graph.random;
      const int64_t m = random.one_of({1, 1, 2, 3, 13}), n = random.between(1, 140);
      const int64_t k = depth_granule * random.between(1, 70 / depth_granule);
      const bool transposed = random.chance();
      const TensorId weights =
          make_weights(graph, transposed ? Shape{n, k} : Shape{k, n}, transposed ? 1 : 0);
      const auto fed = [&](const Shape& shape) {
        return graph.op("CastLike", {graph.feed(random.array(shape)), weights});
      };
      TensorId y = graph.op("MatMul", {fed({1, m, k}), weights}, {{"transpose_b", transposed}});
      if (random.chance()) y = graph.binary("add", y, graph.real_weights(random.array({n})));
      if (random.chance()) y = graph.binary("add", y, fed({1, m, n}));
      graph.output(random.chance() ? graph.unary("leaky_relu", y) : y);
    });
  }
}

TEST(WeightOnlyProduct, Float16) {
  expect_products(1, [](QuantizedGraph& graph, const Shape& shape, int) {
    return graph.real_weights(graph.random.array(shape, -1, 1, DType::f16));
  });
}

TEST(WeightOnlyProduct, Float16KeepsDenormalsAndInfinity) {
  const std::vector<double> values{0x1p-24, -0x1.8p-15, 65504, -INFINITY, 0};
  TestGraph graph;
  const TensorId weights = graph.cast(graph.weights(Array(DType::f16, {1, 5}, values)), DType::f32);
  graph.output(graph.op("MatMul", {graph.feed(floats({1, 1}, {1})), weights}));
  EXPECT_EQ(graph.run({.kernels = "gemm_compact"}).outputs[0].values(), values);
}

TEST(WeightOnlyProduct, Int8) {
  expect_products(1, [](QuantizedGraph& graph, const Shape& shape, int axis) {
    return graph.quantized_weights(shape, 1 - axis, 0.01);
  });
}

TEST(WeightOnlyProduct, Int4Blocks) {
  expect_products(16, [](QuantizedGraph& graph, const Shape& shape, int axis) {
    Random& random = graph.random;
    const DType type = graph.any_byte();
    Shape blocks = shape;
    blocks[axis] /= 16;
    const TensorId fields = graph.op(
        "UnpackBits",
        {graph.weights(graph.bytes(DType::u8, {shape.elements() / 2})), graph.integers(shape)},
        {{"to", type}});
    const TensorId zero_points =
        random.chance() ? kAbsent : graph.weights(random.array(blocks, 0, 7, type));
    return graph.op("Dequantize", {fields, graph.real_weights(random.array(blocks)), zero_points},
                    {{"axis", axis}, {"block_size", 16}});
  });
}

}  // namespace
}  // namespace skiff::testing
