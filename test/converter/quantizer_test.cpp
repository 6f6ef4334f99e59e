#include "converter/quantize/quantizer.h"

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

TEST(Quantizer, TrustsNothingThatTheFileSaysOfADeadLayer) {
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {2, 32});
  g.output(g.op("MatMul", {x, g.weights(Random(1).array({32, 32}))}));
  const TensorId dead =
      g.op("MatMul", {x, g.weights(Random(2).array({32, 48})), g.weights(Random(3).array({47}))});
  for (const TensorId id : {dead, g.binary("mul", dead, g.scalar(2))}) {
    g[id].type = DType::f32;
    g[id].shape = {2, 48};
    g[id].has_shape = true;
  }
  const Sample zeros{"zeros", [] { return std::vector{OwnedTensor(DType::f32, {2, 32})}; }};
  EXPECT_EQ(Quantizer(g.module(), {}, {}, {zeros}).layer_count(), 1U);
}

}  // namespace
}  // namespace skiff::testing
