#include <algorithm>
#include <cfloat>
#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Names = std::vector<std::string>;

class Pattern : public ::testing::Test {
 protected:
  TensorId feed(const Shape& shape) { return g.feed(random.array(shape)); }
  TensorId weights(const Shape& shape) { return g.weights(random.array(shape)); }
  TensorId add(TensorId a, TensorId b) { return g.binary("add", a, b); }
  TensorId mul(TensorId a, TensorId b) { return g.binary("mul", a, b); }
  TensorId mean(TensorId x, int64_t axis = -1) { return g.reduce("mean", x, {axis}, true); }
  TensorId padded(TensorId variance) { return add(variance, g.scalar(1e-3)); }
  TensorId product(TensorId a, TensorId b) { return g.op("MatMul", {a, b}); }
  TensorId softmax(TensorId x) { return g.op("Softmax", {x}); }
  TensorId convolve(TensorId x) { return g.op("Conv", {x, weights({8, 8, 1, 1})}); }
  // From [2, 7, 12] to three heads.
  TensorId heads(TensorId x, const Shape& order = {0, 2, 1, 3}) {
    return g.transpose(g.reshape(x, {2, 7, 3, 4}), order);
  }
  TensorId joined(TensorId x) { return g.reshape(g.transpose(x, {0, 2, 1, 3}), {2, 7, 12}); }

  Names steps(TensorId result) {
    g.output(result);
    return g.expect_as_plain().ops;
  }

  Random random{1};
  TestGraph g;
};

TEST_F(Pattern, LayerNormWithItsResidual) {
  const TensorId x = add(feed({3, 20}), feed({3, 20}));
  const TensorId centered = g.binary("sub", x, mean(x));
  const TensorId variance = mean(g.binary("pow", centered, g.scalar(2)));
  const TensorId y = g.binary("div", centered, g.unary("sqrt", padded(variance)));
  EXPECT_EQ(steps(add(mul(y, weights({20})), weights({20}))), Names{"Normalize"});
}

TEST_F(Pattern, LayerNormOfTensorFlow) {
  const TensorId x = feed({3, 20});
  const TensorId center = mean(x);
  const TensorId variance = mean(g.binary("squared_difference", x, center));
  const TensorId gain = mul(g.unary("rsqrt", padded(variance)), weights({20}));
  EXPECT_EQ(steps(add(mul(x, gain), g.binary("sub", weights({20}), mul(center, gain)))),
            Names{"Normalize"});
}

TEST_F(Pattern, RmsNorm) {
  const TensorId x = feed({3, 20});
  const TensorId inverse = g.binary("div", g.scalar(1), g.unary("sqrt", padded(mean(mul(x, x)))));
  EXPECT_EQ(steps(mul(weights({20}), mul(x, inverse))), Names{"Normalize"});
}

TEST_F(Pattern, MeansAlongDifferentAxesAreNoLayerNorm) {
  const TensorId x = feed({6, 6});
  const TensorId centered = g.binary("sub", x, mean(x, 0));
  g.output(g.binary("div", centered, g.unary("sqrt", padded(mean(g.unary("square", centered))))));
  const TensorId dropped = g.reduce("mean", g.unary("square", x), {1}, false);
  steps(mul(x, g.unary("rsqrt", padded(dropped))));
}

TEST_F(Pattern, GroupNormOfPyTorchStaysChannelsLast) {
  const TensorId grouped = g.reshape(convolve(feed({2, 8, 5, 3})), {2, 4, -1});
  const TensorId y =
      g.op("Normalize", {grouped, weights({4}), weights({4})}, {{"channel_axis", 1}});
  const TensorId scaled = mul(g.reshape(y, {2, 8, 5, 3}), weights({8, 1, 1}));
  const Names ops = steps(convolve(add(scaled, weights({8, 1, 1}))));
  EXPECT_EQ(std::count(ops.begin(), ops.end(), "Normalize"), 1);
  EXPECT_EQ(std::count(ops.begin(), ops.end(), "Binary"), 0);
  EXPECT_LE(std::count(ops.begin(), ops.end(), "Transpose"), 2);
}

TEST_F(Pattern, AttentionWithAPaddingMask) {
  const TensorId scores = product(heads(feed({2, 7, 12})), heads(feed({2, 7, 12}), {0, 2, 3, 1}));
  const TensorId masked = add(g.binary("div", scores, g.scalar(2)), feed({2, 1, 1, 7}));
  EXPECT_EQ(steps(joined(product(softmax(masked), heads(feed({2, 7, 12}))))),
            Names{"StridedAttention"});
}

TEST_F(Pattern, AttentionWithScaledOperandsAndANanGuard) {
  const TensorId flat = g.reshape(heads(feed({2, 7, 12})), {6, 7, 4});
  const TensorId keys = g.reshape(g.transpose(flat, {0, 2, 1}), {2, 3, 4, 7});
  const TensorId scores =
      product(mul(heads(feed({2, 7, 12})), g.scalar(0.7)), mul(keys, g.scalar(0.7)));
  const TensorId p = softmax(add(scores, g.feed(floats({7, 1}, {0, 0, -INFINITY, 0, NAN, 0, 0}))));
  const TensorId guarded = g.op("Select", {g.unary("is_nan", p), g.scalar(0), p});
  EXPECT_EQ(steps(joined(product(guarded, heads(feed({2, 7, 12}))))), Names{"StridedAttention"});
}

TEST_F(Pattern, AttentionOnOnePackedProjectionWithACausalConstant) {
  const TensorId packed =
      g.transpose(g.reshape(feed({2, 7, 36}), {2, 7, 3, 3, 4}), {2, 0, 3, 1, 4});
  const auto part = [&](int64_t index) { return g.op("Gather", {packed, g.integer(index)}); };
  const Array lower(DType::boolean, {7, 7});
  for (int64_t index = 0; index < 49; ++index) lower.set_integer(index, index % 7 <= index / 7);
  const TensorId keys = g.squeeze(g.slice(packed, 0, 1, 2), {0});
  const TensorId scores = product(part(0), g.transpose(keys, {0, 1, 3, 2}));
  const TensorId masked = g.op("Select", {g.weights(lower), scores, g.scalar(-FLT_MAX)});
  EXPECT_EQ(steps(joined(product(softmax(masked), part(-1)))), Names{"StridedAttention"});
}

TEST_F(Pattern, AttentionWithRepeatedKeyHeadsAndASoftcap) {
  const auto repeated = [&] {
    const TensorId wide = g.op("Expand", {feed({2, 2, 1, 9, 4}), g.integers(Shape{2, 2, 3, 9, 4})});
    return g.reshape(wide, {2, 6, 9, 4});
  };
  const TensorId scores = product(feed({2, 6, 5, 4}), g.transpose(repeated(), {0, 1, 3, 2}));
  const TensorId capped = mul(g.unary("tanh", g.binary("div", scores, g.scalar(3))), g.scalar(3));
  EXPECT_EQ(steps(product(softmax(capped), repeated())), Names{"StridedAttention"});
}

TEST_F(Pattern, AttentionInShiftedWindows) {
  const TensorId scores =
      add(product(feed({4, 3, 5, 4}), feed({4, 3, 4, 5})), weights({1, 3, 5, 5}));
  const TensorId masked = add(g.reshape(scores, {2, 2, 3, 5, 5}), weights({2, 1, 5, 5}));
  EXPECT_EQ(steps(product(softmax(g.reshape(masked, {4, 3, 5, 5})), feed({4, 3, 5, 4}))),
            (Names{"Transpose", "StridedAttention"}));
}

TEST_F(Pattern, TheAttentionOperatorAbsorbsItsTransposes) {
  const TensorId y = g.op(
      "Attention",
      {heads(feed({2, 7, 12})), heads(feed({2, 7, 12})), heads(feed({2, 7, 12})), feed({3, 1, 7})},
      {{"causal", "top_left"}});
  EXPECT_EQ(steps(joined(y)), Names{"StridedAttention"});
}

TEST_F(Pattern, ThreeProjectionsBecomeOne) {
  const TensorId x = feed({2, 7, 5});
  const auto projected = [&] { return product(x, weights({5, 12})); };
  const TensorId scores =
      product(heads(add(projected(), weights({12}))), heads(projected(), {0, 2, 3, 1}));
  EXPECT_EQ(steps(joined(product(softmax(scores), heads(add(projected(), weights({12})))))),
            (Names{"MatMul", "StridedAttention"}));
}

TEST_F(Pattern, AFlattenedProductTakesItsEpilogue) {
  const TensorId y =
      g.reshape(product(g.reshape(feed({2, 7, 5}), {14, 5}), weights({5, 12})), {2, 7, 12});
  EXPECT_EQ(steps(g.unary("gelu", add(feed({2, 7, 12}), mul(y, weights({1, 1, 12}))))),
            Names{"MatMul"});
}

TEST_F(Pattern, PixelsBecomeTokensWithoutACopy) {
  const TensorId planes = g.reshape(g.transpose(feed({2, 3, 5, 8}), {0, 3, 1, 2}), {2, 8, 15});
  EXPECT_EQ(steps(softmax(g.transpose(planes, {0, 2, 1}))), Names{"Softmax"});
}

TEST_F(Pattern, WeightsThatSomethingElseReadsAreKept) {
  const TensorId p = softmax(product(feed({2, 5, 4}), feed({2, 4, 5})));
  g.output(p);
  EXPECT_EQ(steps(product(p, feed({2, 5, 4}))), (Names{"MatMul", "Softmax", "MatMul"}));
}

}  // namespace
}  // namespace skiff::testing
