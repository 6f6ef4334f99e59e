// Expected values are from NumPy, or worked out from the ONNX specification.
#include <cmath>
#include <numeric>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Values = std::vector<double>;

Array list(const Values& values, DType type = DType::i64) {
  return {type, {static_cast<int64_t>(values.size())}, values};
}

Array counting(const Shape& shape) {
  Values values(static_cast<size_t>(shape.elements()));
  std::iota(values.begin(), values.end(), 0);
  return floats(shape, values);
}

// The first operand is an input and the others are constants.
std::vector<Array> apply(const char* op, const std::vector<Array>& operands,
                         const Attributes& attributes = {}, size_t outputs = 1) {
  TestGraph g;
  std::vector<TensorId> inputs;
  for (const Array& operand : operands) {
    const bool absent = operand.type == DType::unknown;
    inputs.push_back(absent ? kAbsent : inputs.empty() ? g.feed(operand) : g.weights(operand));
  }
  for (const TensorId id : g.op_n(op, inputs, outputs, attributes)) g.output(id);
  return g.expect_as_plain().outputs;
}

TEST(Pad, EveryModeReachesBeyondOnePeriod) {
  const auto pad = [](const char* mode) {
    return apply("Pad", {floats({3}, {1, 2, 3}), list({4, 3}), floats({}, {0.1})},
                 {{"mode", mode}})[0];
  };
  EXPECT_TRUE(near(pad("constant"), floats({10}, {.1, .1, .1, .1, 1, 2, 3, .1, .1, .1})));
  EXPECT_EQ(pad("reflect").values(), (Values{1, 2, 3, 2, 1, 2, 3, 2, 1, 2}));
  EXPECT_EQ(pad("symmetric").values(), (Values{3, 3, 2, 1, 1, 2, 3, 3, 2, 1}));
  EXPECT_EQ(pad("edge").values(), (Values{1, 1, 1, 1, 1, 2, 3, 3, 3, 3}));
  EXPECT_EQ(pad("wrap").values(), (Values{3, 1, 2, 3, 1, 2, 3, 1, 2, 3}));
}

TEST(Pad, NegativePadsCropFirst) {
  const Array x = counting({2, 3});
  EXPECT_EQ(
      apply("Pad", {x, list({-1, 1, 1, 0}), {}, list({1, 0})}, {{"mode", "wrap"}})[0].values(),
      (Values{4, 5, 4, 1, 2, 1, 4, 5, 4}));
  EXPECT_EQ(apply("Pad", {x, list({0, -4, 0, 2})})[0].values(), (Values{0, 0}));
  EXPECT_TRUE(fails_with("do not fit", [&] { apply("Pad", {x, list({0, -4, 0, 0})}); }));
}

TEST(Resize, NearestTiesAreExact) {
  const auto columns = [](const char* rounding) {
    return apply("Resize", {counting({20}), {}, list({6})}, {{"nearest_mode", rounding}})[0]
        .values();
  };
  EXPECT_EQ(columns("round_prefer_ceil"), (Values{1, 5, 8, 11, 15, 18}));
  EXPECT_EQ(columns("round_prefer_floor"), (Values{1, 4, 8, 11, 14, 18}));
}

TEST(Resize, AntialiasWidensTheFilter) {
  const Array x = floats({1, 4}, {0, 8, 16, 32});
  const auto halve = [&](bool antialias) {
    return apply("Resize", {x, floats({1}, {0.5}), {}, list({-1})},
                 {{"mode", "linear"}, {"antialias", antialias}})[0];
  };
  EXPECT_TRUE(near(halve(false), floats({1, 2}, {4, 24})));
  EXPECT_TRUE(near(halve(true), floats({1, 2}, {5, 23})));
}

TEST(BlockShuffle, ModesOrderTheChannelsAndInvert) {
  const Array deep = counting({1, 8, 1, 1});
  for (const auto& [mode, expected] : {std::pair{"DCR", Values{0, 2, 4, 6, 1, 3, 5, 7}},
                                       std::pair{"CRD", Values{0, 1, 2, 3, 4, 5, 6, 7}}}) {
    const Attributes attributes{{"blocksize", 2}, {"mode", mode}};
    const Array wide = apply("DepthToSpace", {deep}, attributes)[0];
    EXPECT_TRUE(near(wide, floats({1, 2, 2, 2}, expected)));
    EXPECT_TRUE(near(apply("SpaceToDepth", {wide}, attributes)[0], deep));
  }
}

TEST(Split, LeavesASmallerLastPart) {
  EXPECT_EQ(apply("Split", {counting({7})}, {}, 3)[2].values(), Values{6});
  EXPECT_EQ(apply("Split", {counting({4}), list({1, -1, 1})}, {}, 3)[1].values(), (Values{1, 2}));
}

TEST(BatchNorm, TrainingGivesRunningStatistics) {
  const auto one = [](double value) { return floats({1}, {value}); };
  const auto y = apply("BatchNorm", {floats({2, 1}, {1, 5}), one(3), one(1), one(10), one(20)},
                       {{"training_mode", true}, {"epsilon", 0.0}}, 3);
  EXPECT_TRUE(near(y[0], floats({2, 1}, {-2, 4})));
  EXPECT_TRUE(near(y[1], one(9.3)));
  EXPECT_TRUE(near(y[2], one(18.4)));
}

TEST(BatchNorm, FoldsIntoAConvolution) {
  Random random(1);
  TestGraph g;
  const TensorId x = g.feed(random.array({1, 4, 5, 5}));
  std::vector<TensorId> inputs{g.op("Conv", {x, g.weights(random.array({6, 4, 3, 3}))})};
  for (int i = 0; i < 4; ++i) inputs.push_back(g.weights(random.array({6}, 0.5, 2)));
  g.output(g.op("BatchNorm", inputs));
  const std::vector<std::string> ops = g.expect_as_plain().ops;
  EXPECT_EQ(std::count(ops.begin(), ops.end(), "Binary"), 0);
}

TEST(ScatterND, UpdatesMayBeTheDataItself) {
  TestGraph g;
  const TensorId x = g.unary("abs", g.feed(counting({3})));
  g.output(g.unary("abs", g.op("ScatterND", {x, g.weights({DType::i64, {3, 1}, {1, 2, 0}}), x})));
  EXPECT_EQ(g.run().outputs[0].values(), (Values{2, 0, 1}));
}

TEST(GatherND, RefusesAnIndexOutOfRange) {
  EXPECT_EQ(apply("GatherND", {counting({2, 3}), list({-1, 1})})[0].values(), Values{4});
  EXPECT_TRUE(fails_with("index 3", [] { apply("GatherND", {counting({2, 3}), list({0, 3})}); }));
}

TEST(Ranking, TiesGoToTheLowerPosition) {
  const Array x = floats({5}, {2, 7, -1, 7, -1});
  EXPECT_EQ(apply("TopK", {x, list({3})}, {}, 2)[1].values(), (Values{1, 3, 0}));
  EXPECT_EQ(apply("TopK", {x, list({2})}, {{"largest", false}}, 2)[1].values(), (Values{2, 4}));
  EXPECT_EQ(apply("ArgReduce", {x})[0].values(), Values{1});
  EXPECT_EQ(apply("ArgReduce", {x}, {{"kind", "min"}, {"select_last_index", true}})[0].values(),
            Values{4});
  EXPECT_EQ(apply("ArgReduce", {floats({3}, {1, NAN, 2})})[0].values(), Values{1});
}

TEST(NonMaxSuppression, GivesAsManyRowsAsItKeeps) {
  const Array boxes = floats({1, 3, 4}, {0, 0, 1, 1, 1, 1.1, 0, 0.1, 0, 5, 1, 6});
  const Array scores = floats({1, 1, 3}, {0.5, 0.9, 0.3});
  EXPECT_EQ(
      apply("NonMaxSuppression", {boxes, scores, list({1e18}), floats({}, {0.5})})[0].values(),
      (Values{0, 0, 1, 0, 0, 2}));
}

}  // namespace
}  // namespace skiff::testing
