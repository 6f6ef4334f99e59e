// Products of block-quantized operands: each row of the table, and the passes that lead to them.
#include "kernels/micro_kernel.h"
#include "test/support/block_weights.h"
#include "test/support/micro_kernel_names.h"

namespace skiff::testing {
namespace {

#define SKIFF_NEEDS_BLOCK_KERNEL() \
  if (find_block_kernel(active_isa()) == nullptr) GTEST_SKIP() << "this CPU multiplies in floats"

TEST(MicroKernels, OfBlocks) {
  for (const MicroKernel* kernel : block_micro_kernels()) {
    if (!includes(active_isa(), kernel->needs)) continue;
    ASSERT_EQ(find_block_kernel(kernel->needs), kernel);
    for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
      SCOPED_TRACE(text(describe(*kernel), ", seed ", seed));
      Case c(seed);
      block_matmul(c, "BlockMatMul");
      Driver driver(c, candidate_named("block_matmul"), kernel->needs, {1, 1, 1});
      ASSERT_TRUE(driver.fits());
      for (const int64_t rows :
           {int64_t{1}, c.random.between(2, 9), seed % 20 == 0 ? 300 : int64_t{2}})
        driver.expect_as_reference({1, 1, rows});
    }
  }
}

// [n, k] in 4 bits, as a quantizer writes them.
TensorId nibble_weights(TestGraph& graph, Random& random, int64_t n, int64_t k,
                        int64_t block = 32) {
  const TensorId values = graph.op(
      "UnpackBits",
      {graph.weights(random.array({n * k / 2}, 0, 255, DType::u8)), graph.integers(Shape{n, k})},
      {{"to", DType::i8}});
  const Array scales = random.array({n, (k + block - 1) / block}, -0.05, 0.05, DType::f16);
  return graph.op("Dequantize", {values, graph.weights(scales)},
                  {{"block_size", block}, {"to", DType::f32}});
}

TensorId product(TestGraph& graph, TensorId x, TensorId weights) {
  return graph.op("MatMul", {x, weights}, {{"transpose_b", true}, {"quantize_activations", true}});
}

// Each block holds whole multiples of a power of two, up to 127 of them, so rounding changes
// nothing.
Array exact_activations(Random& random, int64_t rows, int64_t k) {
  const Array x(DType::f32, {rows, k});
  double unit = 1;
  for (int64_t at = 0; at < x.elements(); ++at) {
    if (at % 32 == 0) unit = std::ldexp(1, -static_cast<int>(random.between(4, 12)));
    x.set_real(at, unit * static_cast<double>(at % 32 == 5 ? 127 : random.between(-127, 127)));
  }
  return x;
}

// expect_as_plain() would round the activations too.
Outcome expect_as_in_floats(const TestGraph& graph, const Options& options = {}) {
  Options floats = plain_options();
  floats.quantize_activations = false;
  const Outcome actual = graph.run(options), expected = graph.run(floats);
  for (size_t index = 0; index < expected.outputs.size(); ++index)
    EXPECT_TRUE(near(actual.outputs[index], expected.outputs[index])) << index;
  return actual;
}

using Words = std::vector<std::string>;

TEST(BlockProduct, ProductsOfOneInputAreOneStep) {
  SKIFF_NEEDS_BLOCK_KERNEL();
  Random random(1);
  TestGraph graph;
  const TensorId x = graph.feed(exact_activations(random, 5, 96));
  const TensorId other = graph.feed(exact_activations(random, 5, 96));
  graph.output(graph.binary("add", product(graph, x, nibble_weights(graph, random, 40, 96)),
                            graph.weights(random.array({40}))));
  // Blocks of 64 do not divide 96, and these weights come through a Transpose.
  graph.output(graph.op("MatMul",
                        {x, graph.transpose(nibble_weights(graph, random, 7, 96, 64), {1, 0})},
                        {{"quantize_activations", true}}));
  graph.output(product(graph, x, nibble_weights(graph, random, 64, 96)));
  const TensorId factor = product(graph, other, nibble_weights(graph, random, 50, 96));
  const TensorId gate = product(graph, other, nibble_weights(graph, random, 50, 96));
  graph.output(
      graph.binary("mul", factor, graph.binary("mul", gate, graph.unary("sigmoid", gate))));
  EXPECT_EQ(expect_as_in_floats(graph).ops, (Words{"BlockMatMul", "BlockMatMul"}));
}

TEST(BlockProduct, TheOptionOverrulesTheFile) {
  SKIFF_NEEDS_BLOCK_KERNEL();
  for (const bool file_asks : {false, true}) {
    Random random(2);
    TestGraph graph;
    const TensorId x = graph.feed(exact_activations(random, 3, 64));
    const TensorId y = graph.op("MatMul", {x, nibble_weights(graph, random, 64, 64)},
                                {{"transpose_b", true}, {"quantize_activations", file_asks}});
    graph.output(graph.binary("add", y, x));
    EXPECT_EQ(expect_as_in_floats(graph).ops, Words{file_asks ? "BlockMatMul" : "MatMul"});
    EXPECT_EQ(expect_as_in_floats(graph, {.quantize_activations = !file_asks}).ops,
              Words{file_asks ? "MatMul" : "BlockMatMul"});
  }
}

TEST(BlockProduct, ALargeChannelSpoilsOnlyItsBlockAndNaNOnlyItsRow) {
  SKIFF_NEEDS_BLOCK_KERNEL();
  Random random(3);
  const Array x = exact_activations(random, 4, 64);
  for (int64_t at = 0; at < 32; ++at) x.set_real(at, at == 0 ? 1e6 : 0);
  x.set_real(64 + 40, NAN);
  x.set_real(2 * 64 + 3, -INFINITY);
  // The weights of the first block are zeros.
  const Array values = random.array({9, 64}, -100, 100, DType::i8), scales(DType::f32, {9, 2});
  for (int64_t row = 0; row < 9; ++row) scales.set_real(2 * row + 1, 0.01);
  TestGraph graph;
  graph.output(product(graph, graph.feed(x),
                       graph.op("Dequantize", {graph.weights(values), graph.weights(scales)},
                                {{"block_size", 32}})));
  const Array expected =
      graph.run({.quantize_activations = false, .optimize = false, .kernels = "reference"})
          .outputs[0];
  for (const char* kernels : {"", "reference"}) {
    const Outcome outcome = graph.run({.kernels = kernels});
    EXPECT_EQ(outcome.ops, Words{"BlockMatMul"});
    for (int64_t at = 0; at < 4 * 9; ++at) {
      if (at / 9 == 1 || at / 9 == 2) {
        EXPECT_TRUE(std::isnan(outcome.outputs[0].real(at))) << at;
      } else {
        EXPECT_NEAR(outcome.outputs[0].real(at), expected.real(at), 1e-4) << at;
      }
    }
  }
}

TEST(BlockProduct, TiedWeightsAreHeldOnce) {
  constexpr int64_t kWords = 1024, kWidth = 64;
  for (const bool is_quantized : {false, true}) {
    if (!is_quantized && sizeof(void*) < 8) continue;
    Random random(4);
    TestGraph graph;
    const TensorId table = is_quantized ? nibble_weights(graph, random, kWords, kWidth)
                                        : graph.weights(random.array({kWords, kWidth}));
    graph.output(graph.op("Gather", {table, graph.feed(Array(DType::i64, {3}, {1023, 0, -5}))}));
    graph.output(
        graph.op("MatMul",
                 {graph.feed(exact_activations(random, 2, kWidth)), graph.transpose(table, {1, 0})},
                 {{"quantize_activations", true}}));
    expect_as_in_floats(graph);
    const Session session(std::make_shared<Model>(graph.module(), Options()), {});
    const double bytes = kWords * kWidth * (is_quantized ? 4.5 : 32) / 8;
    EXPECT_NEAR(static_cast<double>(session.weight_bytes()), bytes, 256);
    EXPECT_TRUE(fails_with("out of range", [&] {
      run(graph.module(), {Array(DType::i64, {3}, {0, 1024, 0}), graph.fed()[1]});
    }));
  }
}

TEST(BlockProduct, TiedFloat16WeightsAreHeldOnce) {
  Random random(5);
  TestGraph graph;
  const TensorId table = graph.weights(random.array({1024, 64}, -1, 1, DType::f16));
  const TensorId rows = graph.op("Gather", {table, graph.feed(Array(DType::i64, {2}, {1023, 7}))});
  graph.output(graph.op("MatMul", {rows, graph.transpose(table, {1, 0})}));
  graph.expect_as_plain({}, 1e-3);
  const Session session(std::make_shared<Model>(graph.module(), Options()), {});
  EXPECT_NEAR(static_cast<double>(session.weight_bytes()), 1024 * 64 * 2, 256);
}

}  // namespace
}  // namespace skiff::testing
