// The passes that spare a model its changes of layout.
#include <algorithm>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Ops = std::vector<std::string>;

Ops ops_of(const TestGraph& g) {
  Ops ops = g.expect_as_plain().ops;
  std::erase(ops, "Reshape");
  return ops;
}

int64_t count(const Ops& ops, std::string_view op) {
  return std::count(ops.begin(), ops.end(), op);
}

TensorId roll(TestGraph& g, TensorId x, int64_t axis, int64_t shift) {
  return g.concat({g.slice(x, axis, shift, kMaxExtent), g.slice(x, axis, 0, shift)}, axis);
}

TensorId pointwise(TestGraph& g, Random& random, TensorId x, int64_t inputs, int64_t outputs) {
  return g.op("Conv", {x, g.weights(random.array({outputs, inputs, 1, 1})),
                       g.weights(random.array({outputs}))});
}

TEST(Layouts, TokensBecomeAnImageWithoutACopy) {
  Random random(1);
  TestGraph g;
  const TensorId tokens = g.feed(random.array({2, 12, 8}));
  const TensorId image = g.reshape(g.transpose(tokens, {0, 2, 1}), {2, 8, 3, 4});
  const TensorId y = pointwise(g, random, g.unary("tanh", image), 8, 8);
  g.output(g.transpose(g.reshape(y, {2, 8, 12}), {0, 2, 1}));
  EXPECT_EQ(ops_of(g), (Ops{"Unary", "Conv"}));
}

TEST(Layouts, TransposesMergeAcrossReshapes) {
  Random random(2);
  const auto any_order = [&](int rank) {
    Shape order = identity_order(rank);
    for (int axis = 1; axis < rank; ++axis)
      std::swap(order[axis], order[static_cast<int>(random.between(0, axis))]);
    return order;
  };
  // Powers of two can be regrouped in any way, and the other shapes in some.
  const Shape shapes[] = {{4, 8, 2}, {2, 1, 16, 2}, {8, 8}, {6, 4, 5}, {10, 1, 12}, {2, 3, 4, 5}};
  for (int round = 0; round < 80; ++round) {
    SCOPED_TRACE(round);
    const int family = round % 2 * 3;
    const Shape& from = shapes[family + random.between(0, 2)];
    const Shape& to = shapes[family + random.between(0, 2)];
    TestGraph g;
    const TensorId x = g.transpose(g.feed(random.array(from)), any_order(from.rank()));
    g.output(g.transpose(g.reshape(x, to), any_order(to.rank())));
    EXPECT_LE(count(ops_of(g), "Transpose"), family == 0 ? 1 : 2);
  }
}

TEST(Layouts, ABlockShuffleTakesItsTransposes) {
  Random random(3);
  for (const char* op : {"DepthToSpace", "SpaceToDepth"}) {
    for (const char* mode : {"DCR", "CRD"}) {
      TestGraph g;
      g.output(g.op(op, {g.feed(random.array({2, 12, 4, 6}))}, {{"blocksize", 2}, {"mode", mode}}));
      EXPECT_EQ(ops_of(g), Ops{"Transpose"});
    }
  }
}

TEST(Layouts, ShiftedWindowsAreOneGatherEachWay) {
  Random random(4);
  TestGraph g;
  TensorId x = g.op("Pad", {g.feed(random.array({2, 6, 9, 16})), g.integers(Shape::filled(8, 0))});
  x = g.reshape(roll(g, roll(g, x, 1, 1), 2, 2), {2, 2, 3, 3, 3, 16});
  x = g.unary("tanh", g.reshape(g.transpose(x, {0, 1, 3, 2, 4, 5}), {12, 9, 16}));
  x = g.transpose(g.reshape(x, {2, 2, 3, 3, 3, 16}), {0, 1, 3, 2, 4, 5});
  g.output(roll(g, roll(g, g.reshape(x, {2, 6, 9, 16}), 1, 5), 2, 7));
  EXPECT_EQ(ops_of(g), (Ops{"Gather", "Unary", "Gather"}));
}

TEST(Layouts, MergedPatchesAreOneGather) {
  Random random(5);
  TestGraph g;
  const TensorId x = g.feed(random.array({1, 4, 6, 16}));
  std::vector<TensorId> parts;
  for (int corner = 0; corner < 4; ++corner)
    parts.push_back(g.slice(g.slice(x, 1, corner % 2, 4, 2), 2, corner / 2, 6, 2));
  g.output(g.concat(parts, 3));
  EXPECT_EQ(ops_of(g), Ops{"Gather"});
}

TEST(Layouts, RowsOfTwoTensorsAreNoGather) {
  Random random(6);
  TestGraph g;
  const TensorId a = g.feed(random.array({2, 5, 16})), b = g.feed(random.array({2, 5, 16}));
  g.output(g.concat({g.slice(a, 1, 1, 5), g.slice(b, 1, 0, 1)}, 1));
  EXPECT_EQ(count(ops_of(g), "Gather"), 0);
}

TEST(Layouts, APadThatShiftsStays) {
  TestGraph g;
  g.output(g.op("Pad", {g.feed(floats({3}, {1, 2, 3})), g.integers(Shape{1, -1})}));
  EXPECT_EQ(g.run().outputs[0].values(), (std::vector<double>{0, 1, 2}));
}

TEST(Layouts, APointwiseConvolutionMovesBeforeAnEnlargement) {
  Random random(7);
  for (int round = 0; round < 18; ++round) {
    SCOPED_TRACE(round);
    TestGraph g;
    const Attributes method{{"mode", word_at("nearest linear cubic", round % 3)}};
    const auto image = [&](int64_t factor) {
      return g.transpose(g.feed(random.array({2, 12 / factor, 6 / factor, 48})), {0, 3, 1, 2});
    };
    const auto enlarged = [&](int64_t factor) {
      const TensorId x = image(factor);
      if (random.chance())
        return g.op("Resize", {x, kAbsent, g.integers(Shape{2, 48, 12, 6})}, method);
      const auto scale = static_cast<double>(factor);
      return g.op("Resize", {x, g.weights(floats({4}, {1, 1, scale, scale}))}, method);
    };
    std::vector<TensorId> parts{enlarged(2)};
    if (round / 3 % 3 >= 1) parts.push_back(enlarged(random.one_of({1, 3})));
    if (round / 3 % 3 == 2) parts.push_back(image(1));
    TensorId y = pointwise(g, random, g.concat(parts, 1), 48 * std::ssize(parts), 8);
    if (random.chance()) y = g.binary("add", y, g.feed(random.array({2, 8, 12, 6})));
    g.output(round < 9 ? y : g.clamp(y, 0, 6));
    const Ops ops = ops_of(g);
    EXPECT_LT(std::find(ops.begin(), ops.end(), "Conv"),
              std::find(ops.begin(), ops.end(), "Resize"));
  }
}

TEST(Layouts, APartWithoutChannelsGetsNoConvolution) {
  constexpr int64_t kChannels = 48;
  const Array ones(DType::f32, {1, kChannels, 1, 1});
  std::fill_n(ones.as<float>(), kChannels, 1);
  TestGraph g;
  const TensorId small = g.transpose(g.reshape(g.feed(ones), {1, 1, 1, kChannels}), {0, 3, 1, 2});
  const TensorId large = g.op("Resize", {small, g.weights(floats({4}, {1, 1, 2, 2}))});
  const TensorId both = g.concat({large, g.feed(Array(DType::f32, {1, 0, 2, 2}))}, 1);
  g.output(g.op("Conv", {both, g.weights(ones)}));
  EXPECT_EQ(g.run().outputs[0].values(), std::vector<double>(4, kChannels));
  EXPECT_EQ(ops_of(g), (Ops{"Conv", "Resize"}));
}

}  // namespace
}  // namespace skiff::testing
