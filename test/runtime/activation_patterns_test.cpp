#include "test/support/harness.h"

namespace skiff::testing {
namespace {

class Spelling : public ::testing::Test {
 protected:
  TensorId add(TensorId a, double b) { return g.binary("add", a, g.scalar(b)); }
  TensorId times(TensorId a, double b) { return g.binary("mul", g.scalar(b), a); }
  TensorId over(TensorId a, double b) { return g.binary("div", a, g.scalar(b)); }
  TensorId mul(TensorId a, TensorId b) { return g.binary("mul", a, b); }
  TensorId ramp() { return g.clamp(add(x, 3), 0, 6); }
  TensorId erf_gate(double root) { return add(g.unary("erf", over(x, root)), 1); }

  // Each result must take one step.
  void expect_fused(const std::vector<TensorId>& results) {
    for (const TensorId id : results) g.output(id);
    const std::vector<std::string> ops = g.expect_as_plain().ops;
    EXPECT_EQ(ops, std::vector<std::string>(results.size(), "Unary"));
  }

  TestGraph g;
  TensorId x = g.feed(Random(1).array({3, 50}, -6, 6));
};

TEST_F(Spelling, Silu) {
  expect_fused({mul(x, g.unary("sigmoid", x)), mul(g.unary("sigmoid", times(x, 1)), x),
                g.binary("div", x, add(g.unary("exp", g.unary("neg", x)), 1))});
}

TEST_F(Spelling, HardSwish) {
  const TensorId tflite_ramp =
      g.op("Binary", {x, g.scalar(3)},
           {{"kind", "add"}, {"activation", "clamp"}, {"alpha", 0.0}, {"beta", 6.0}});
  expect_fused({mul(x, g.unary("hard_sigmoid", x)), over(mul(x, ramp()), 6),
                mul(over(ramp(), 6), x), mul(over(x, 6), ramp()),
                times(mul(x, tflite_ramp), 0.16666667)});
}

TEST_F(Spelling, HardSigmoid) {
  expect_fused({over(ramp(), 6), g.clamp(add(times(x, 0.2), 0.5), 0, 1)});
}

TEST_F(Spelling, Gelu) {
  expect_fused({times(mul(x, erf_gate(1.4142135)), 0.5), mul(times(x, 0.5), erf_gate(1.41421)),
                mul(x, times(erf_gate(1.4142135), 0.5))});
}

TEST_F(Spelling, GeluWithTanh) {
  const TensorId cube = g.binary("pow", x, g.scalar(3));
  const TensorId expanded = times(g.binary("add", x, times(cube, 0.044715)), 0.7978845608);
  const TensorId nested = mul(times(x, 0.7978845608), add(mul(times(x, 0.044715), x), 1));
  expect_fused({mul(times(x, 0.5), add(g.unary("tanh", expanded), 1)),
                times(mul(x, add(g.unary("tanh", nested), 1)), 0.5)});
}

TEST_F(Spelling, Mish) {
  expect_fused({mul(x, g.unary("tanh", g.unary("softplus", x))),
                mul(g.unary("tanh", g.unary("log", add(g.unary("exp", x), 1))), x)});
}

TEST_F(Spelling, NearMissesKeepTheirValues) {
  g.output(times(mul(x, erf_gate(1.42)), 0.5));
  g.output(over(mul(x, ramp()), 6.01));
  g.output(mul(x, g.unary("sigmoid", times(x, 1.702))));
  g.output(mul(x, g.unary("sigmoid", add(x, 1))));
  g.output(mul(add(x, 1), g.unary("sigmoid", x)));
  g.output(mul(x, g.clamp(add(x, 3), 1, 6)));
  g.output(g.binary("div", x, g.unary("sigmoid", x)));
  g.expect_as_plain();
}

}  // namespace
}  // namespace skiff::testing
