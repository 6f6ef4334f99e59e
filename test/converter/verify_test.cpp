#include "converter/verify.h"

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

Verification verified(const TestGraph& g) {
  return verify(std::make_shared<const Model>(g.module(), Options()), {},
                [&](Session& session) {
                  for (size_t index = 0; index < g.fed().size(); ++index)
                    session.set_input(index, g.fed()[index]);
                })
      .as_run;
}

TEST(Verify, FollowsTensorsThroughFusionsAndLayouts) {
  Random random(1);
  TestGraph g;
  const TensorId x =
      g.op("Conv", {g.feed(random.array({1, 8, 6, 5})), g.weights(random.array({8, 8, 1, 1}))});
  const TensorId y = g.op("Softmax", {g.binary("mul", x, g.unary("sigmoid", x))}, {{"axis", 1}});
  g.output(y);
  const Verification result = verified(g);
  EXPECT_FALSE(result.first_failure);
  EXPECT_EQ(result.compared_steps, result.steps);
  EXPECT_LT(result.outputs.at(0).error, 1e-5);
}

TEST(Verify, NamesTheFirstNodeThatDiffers) {
  TestGraph g;
  g.begin_node("sound");
  const TensorId x = g.unary("abs", g.feed(floats({1, 3}, {1e30, 1, 1e30})));
  // The reference kernel works in float64, where these squares do not overflow.
  g.begin_node("overflows");
  const TensorId y = g.op("Normalize", {x}, {{"kind", "rms"}});
  g.begin_node("later");
  g.output(g.unary("exp", y));
  const Verification result = verified(g);
  ASSERT_TRUE(result.first_failure);
  EXPECT_TRUE(result.first_failure->place.starts_with("node \"overflows\" (Normalize)"));
}

}  // namespace
}  // namespace skiff::testing
