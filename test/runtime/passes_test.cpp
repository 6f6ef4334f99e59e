#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Names = std::vector<std::string>;

TEST(Passes, FoldAResidualBlockIntoTwoChannelsLastConvolutions) {
  Random random(1);
  TestGraph g;
  const auto convolve = [&](TensorId x) {
    const TensorId y = g.op("Conv", {x, g.weights(random.array({8, 8, 3, 3}))}, {{"pads", 1}});
    const TensorId scaled = g.binary("mul", y, g.weights(random.array({8, 1, 1})));
    return g.binary("add", scaled, g.weights(random.array({1, 8, 1, 1})));
  };
  const TensorId first = g.clamp(convolve(g.feed(random.array({1, 8, 6, 5}))), 0, 6);
  g.output(g.unary("tanh", g.binary("add", first, convolve(first))));
  Options options;
  options.kernels = "reference";
  EXPECT_EQ(g.expect_as_plain(options).ops, (Names{"Transpose", "Conv", "Conv", "Transpose"}));
}

TEST(Passes, KeepChannelsLastThroughAdaptiveNormalizationAlongOneAxis) {
  Random random(2);
  TestGraph g;
  const auto convolve = [&](TensorId x) {
    return g.op("Conv", {x, g.weights(random.array({8, 8, 3}))}, {{"pads", 1}});
  };
  const TensorId x = convolve(g.feed(random.array({1, 8, 40})));
  const TensorId centered = g.binary("sub", x, g.reduce("mean", x, {2}, true));
  const TensorId variance = g.reduce("mean", g.unary("square", centered), {2}, true);
  TensorId y = g.binary("div", centered, g.unary("sqrt", g.binary("add", variance, g.scalar(0.1))));
  y = g.binary("mul", g.feed(random.array({1, 8, 1})), y);
  y = g.binary("add", y, g.feed(random.array({1, 8, 1})));
  g.output(convolve(g.binary("add", y, g.unary("square", g.unary("sin", y)))));
  Names ops = g.expect_as_plain({.kernels = "conv_gemm"}).ops;
  std::erase(ops, "Reshape");
  EXPECT_EQ(ops, (Names{"Transpose", "Conv", "Normalize", "Formula", "Conv", "Transpose"}));
}

TEST(Passes, ShapeArithmeticCostsNoStep) {
  TestGraph g;
  const TensorId x = g.feed(floats({2, 3}, {1, 2, 3, 4, 5, 6}));
  const TensorId columns = g.op("Gather", {g.op("Shape", {x}), g.integers(Shape{1})});
  const TensorId shape = g.concat({columns, g.integers(Shape{-1})}, 0);
  g.output(g.unary("neg", g.op("Reshape", {x, shape})));
  const Outcome outcome = g.run();
  EXPECT_EQ(outcome.ops, Names{"Unary"});
  EXPECT_TRUE(near(outcome.outputs[0], floats({3, 2}, {-1, -2, -3, -4, -5, -6})));
}

}  // namespace
}  // namespace skiff::testing
