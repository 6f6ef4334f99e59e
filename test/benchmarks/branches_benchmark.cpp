// What a branch that is off costs: a light and a heavy network alone, and behind one flag.
#include <benchmark/benchmark.h>

#include "test/support/conditional_graph.h"

namespace skiff::testing {
namespace {

enum class Variant { light, heavy, heavy_off };

TensorId network(TestGraph& g, TensorId x, int layers, int64_t width) {
  Random random(1);
  for (int layer = 0; layer < layers; ++layer) {
    const Shape shape = {layer == 0 ? 64 : width, layer + 1 == layers ? 64 : width};
    x = g.unary("tanh", g.op("MatMul", {x, g.weights(random.array(shape, -0.1, 0.1))}));
  }
  return x;
}

void branches(benchmark::State& state, Variant variant) {
  ConditionalGraph g;
  const TensorId x = g.feed(Random(1).array({16, 64}));
  const auto light = [&](TensorId input) { return network(g, input, 3, 64); };
  const auto heavy = [&](TensorId input) { return network(g, input, 40, 512); };
  if (variant == Variant::heavy_off) {
    const auto masks = g.test("case_fallback", {1}, g.feed(floats({1}, {0})));
    g.output(g.merge("exact_one", {heavy(g.mark(x, masks[0])), light(g.mark(x, masks[1]))}));
  } else {
    g.output(variant == Variant::light ? light(x) : heavy(x));
  }
  Session session(std::make_shared<Model>(g.module(), Options()), {});
  for (size_t index = 0; index < g.fed().size(); ++index) session.set_input(index, g.fed()[index]);
  for ([[maybe_unused]] const auto iteration : state) session.run();
  state.counters["arena_bytes"] = static_cast<double>(session.plan()->memory().arena_bytes);
}

BENCHMARK_CAPTURE(branches, light_alone, Variant::light)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(branches, heavy_alone, Variant::heavy)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(branches, heavy_off, Variant::heavy_off)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace skiff::testing
