// The attributes that ONNX has no spelling for, and so no node test.
#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// With equal scores and one-hot values, a query's result shows which keys it saw.
std::string keys_seen(int64_t queries, int64_t keys, const Attributes& attributes) {
  TestGraph g;
  const Array identity(DType::f32, {1, 1, keys, keys});
  for (int64_t key = 0; key < keys; ++key) identity.set_real(key * keys + key, 1);
  g.output(g.op("Attention",
                {g.feed({DType::f32, {1, 1, queries, 1}}), g.feed({DType::f32, {1, 1, keys, 1}}),
                 g.feed(identity)},
                attributes));
  const Outcome outcome = g.expect_as_plain();
  std::string seen;
  for (int64_t index = 0; index < queries * keys; ++index) {
    if (index > 0 && index % keys == 0) seen += ' ';
    seen += outcome.outputs[0].real(index) > 0 ? '1' : '0';
  }
  return seen;
}

TEST(Attention, CausalMasksAndWindows) {
  EXPECT_EQ(keys_seen(2, 4, {}), "1111 1111");
  EXPECT_EQ(keys_seen(2, 4, {{"causal", "top_left"}}), "1000 1100");
  EXPECT_EQ(keys_seen(2, 4, {{"causal", "bottom_right"}}), "1110 1111");
  EXPECT_EQ(keys_seen(4, 3, {{"causal", "bottom_right"}}), "110 111 111 111");
  EXPECT_EQ(keys_seen(2, 5, {{"causal", "bottom_right"}, {"window", 2}}), "00110 00011");
  EXPECT_EQ(keys_seen(2, 4, {{"causal", "after_past"}, {"new_keys", 3}}), "1100 1110");
}

TEST(Attention, GroupedHeadsWithTheSequenceFirst) {
  TestGraph g;
  // The scores of the two keys differ by q ln 3, so their weights are as 1 to 3^q.
  g.output(
      g.op("Attention",
           {g.feed(floats({1, 1, 4, 1}, {0, 1, 0, 1})), g.feed(floats({1, 2, 2, 1}, {0, 0, 1, 1})),
            g.feed(floats({1, 2, 2, 1}, {0, 40, 4, 0}))},
           {{"layout", "BSHD"}, {"scale", std::log(3.0)}}));
  EXPECT_TRUE(near(g.expect_as_plain().outputs[0], floats({1, 1, 4, 1}, {2, 3, 20, 10})));
}

TEST(Attention, RefusesWhatDoesNotFit) {
  const auto attend = [](const Shape& k, const Shape& mask, double length) {
    TestGraph g;
    const TensorId keys = g.feed({DType::f32, k});
    g.output(g.op("Attention", {g.feed({DType::f32, {1, 4, 2, 8}}), keys, keys,
                                g.feed({DType::f32, mask}), g.feed({DType::i32, {1}, {length}})}));
    g.run();
  };
  EXPECT_TRUE(fails_with("do not fit together", [&] { attend({1, 3, 5, 8}, {5}, 5); }));
  EXPECT_TRUE(fails_with("does not fit the scores", [&] {
    attend({1, 2, 5, 8}, {2, 1, 1, 5}, 5);
  }));
  EXPECT_TRUE(fails_with("key length 6", [&] { attend({1, 2, 5, 8}, {5}, 6); }));
}

TEST(Normalize, ParametersLieAlongAxesThatAreNotLast) {
  TestGraph g;
  const TensorId x = g.feed(floats({2, 2}, {1, 10, 3, 50}));
  g.output(g.op("Normalize", {x, g.weights(floats({2}, {2, 3})), g.weights(floats({2}, {0, 1}))},
                {{"axes", 0}, {"epsilon", 0.0}}));
  g.output(g.op("Normalize", {g.feed(floats({2, 1}, {1, 7}))},
                {{"axes", 0}, {"kind", "rms"}, {"epsilon", 0.0}}));
  const Outcome outcome = g.expect_as_plain();
  EXPECT_TRUE(near(outcome.outputs[0], floats({2, 2}, {-2, -2, 4, 4})));
  EXPECT_TRUE(near(outcome.outputs[1], floats({2, 1}, {0.2, 1.4})));
}

TEST(NllLoss, TakesOneSampleAndChecksItsTarget) {
  const auto loss = [](double target) {
    TestGraph g;
    g.output(g.op("NllLoss", {g.feed(floats({3}, {-1, -2, -3})), g.feed({DType::i64, {}, {target}}),
                              g.weights(floats({3}, {1, 5, 1}))}));
    return g.run().outputs[0].real(0);
  };
  EXPECT_EQ(loss(1), 2);
  EXPECT_TRUE(std::isnan(loss(-100)));
  EXPECT_TRUE(fails_with("target 3", [&] { loss(3); }));
}

TEST(Einsum, RefusesMalformedEquations) {
  for (const char* equation :
       {"ij,jk", "i", "ijk", "i.j", "ij->k", "ij->ii", "ii", "...ijk", "......"}) {
    TestGraph g;
    g.output(g.op("Einsum", {g.feed({DType::f32, {2, 3}})}, {{"equation", equation}}));
    EXPECT_TRUE(fails_with("(Einsum)", [&] { g.run(); })) << equation;
  }
}

}  // namespace
}  // namespace skiff::testing
