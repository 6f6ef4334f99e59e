#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

Options choosing(const char* kernel, int threads = 1) {
  Options options;
  options.kernels = kernel;
  options.threads = threads;
  return options;
}

TestGraph& multiply(TestGraph& g, const Array& a, const Array& b) {
  g.output(g.op("MatMul", {g.feed(a), g.weights(b)}));
  return g;
}

TEST(PairedGemm, MatchesTheReferenceOnAnyThreads) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const int64_t m = seed % 10 == 0 ? 269 : random.between(1, 22);
    const int64_t n = random.between(1, 150);
    const int64_t k = seed % 3 == 0 ? random.between(250, 530) : random.between(1, 70);
    const bool transposed = random.chance();
    g.output(g.op("MatMul",
                  {g.feed(random.array({m, k}, seed % 2 == 0 ? 0 : -1, 1)),
                   g.weights(random.array(transposed ? Shape{n, k} : Shape{k, n})),
                   random.chance() ? g.weights(random.array({n})) : kAbsent,
                   random.chance() ? g.feed(random.array({m, n})) : kAbsent},
                  {{"transpose_b", transposed},
                   {"activation", word_at("identity clamp gelu", static_cast<int>(seed % 3))},
                   {"alpha", -1.0}}));
    const Outcome alone = g.expect_as_plain(choosing("paired_gemm"));
    EXPECT_TRUE(alone.kernels.back().ends_with("/paired_gemm"));
    EXPECT_TRUE(near(g.run(choosing("paired_gemm", 3)).outputs[0], alone.outputs[0], 0));
  }
}

TEST(PairedGemm, ConvolvesPointwise) {
  Random random(1);
  TestGraph g;
  const TensorId y = g.op("Conv",
                          {g.feed(random.array({2, 7, 9, 50})),
                           g.weights(random.array({70, 50, 1, 1})), g.weights(random.array({70}))},
                          {{"data_layout", "NHWC"}});
  g.output(g.clamp(g.binary("add", y, g.feed(random.array({2, 7, 9, 70}))), 0, 6));
  EXPECT_TRUE(
      g.expect_as_plain(choosing("paired_conv", 2)).kernels.back().ends_with("/paired_conv"));
}

TEST(PairedGemm, IsAccurateWhateverTheScalesOfRowsColumnsAndDepth) {
  constexpr int64_t kSide = 64;
  Random random(1);
  const Array a = random.array({kSide, kSide});
  const Array b = random.array({kSide, kSide});
  const auto row_scale = [](int64_t row) {
    return std::pow(10.0, static_cast<double>(row % 9 * 5 - 20));
  };
  const auto column_scale = [](int64_t column) {
    return std::pow(10.0, static_cast<double>(column % 7 - 3));
  };
  for (int64_t index = 0; index < kSide * kSide; ++index) {
    const int64_t row = index / kSide;
    const int64_t column = index % kSide;
    a.set_real(index, a.real(index) * row_scale(row) * (column % 16 == 1 ? 1e6 : 1));
    b.set_real(index, b.real(index) * column_scale(column) * (row % 16 == 1 ? 1e-6 : 1));
  }
  TestGraph g;
  const Array actual = multiply(g, a, b).run(choosing("paired_gemm")).outputs[0];
  const Array expected = g.run(plain_options()).outputs[0];
  for (int64_t index = 0; index < kSide * kSide; ++index) {
    ASSERT_NEAR(actual.real(index), expected.real(index),
                1e-5 * row_scale(index / kSide) * column_scale(index % kSide))
        << index;
  }
}

TEST(PairedGemm, LeavesSparseAndWholeWeightsToTheOrdinaryProduct) {
  Random random(1);
  const Array filters(DType::f32, {64, 64});
  for (int64_t index = 0; index < filters.elements(); ++index)
    filters.set_real(index, index % 65 == 0 ? 0.7 : 1e-9);
  for (const Array& b :
       {filters, Array(DType::f32, {64, 64}, random.array({64, 64}, -9, 9, DType::i32).values())}) {
    TestGraph g;
    multiply(g, random.array({8, 64}), b);
    EXPECT_TRUE(
        near(g.run(choosing("paired_gemm")).outputs[0], g.run(choosing("gemm")).outputs[0], 0));
  }
}

TEST(PairedGemm, KeepsZeroRowsZeroAndNansInTheirRow) {
  Random random(1);
  const Array a = random.array({4, 32});
  for (int64_t index = 0; index < 32; ++index) a.set_real(index, 0);
  a.set_real(40, NAN);
  TestGraph g;
  const Array y =
      multiply(g, a, random.array({32, 16})).expect_as_plain(choosing("paired_gemm")).outputs[0];
  for (int64_t index = 0; index < 16; ++index) EXPECT_EQ(y.real(index), 0);
}

}  // namespace
}  // namespace skiff::testing
