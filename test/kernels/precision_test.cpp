#include "platform/cpu.h"

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// Values that the narrow type holds exactly.
Array representable(Random& random, const Shape& shape, DType type) {
  return floats(shape, random.array(shape, -1, 1, type).values());
}

void check_products(Precision precision, DType type, const char* suffix, double tolerance) {
  Random random(1);
  for (int round = 0; round < 30; ++round) {
    const int64_t m = random.one_of({1, 7, 50});
    const int64_t n = random.one_of({3, 16, 70});
    const int64_t k = random.one_of({2, 17, 33, round < 6 ? 531 : 64});
    const bool convolves = round % 2 == 0;
    const bool transposed = !convolves && random.chance();
    TestGraph g;
    const TensorId x =
        g.feed(representable(random, convolves ? Shape{1, m + 1, k} : Shape{m, k}, type));
    const Shape weights = convolves ? Shape{n, k, 2} : (transposed ? Shape{n, k} : Shape{k, n});
    const TensorId y = g.op(
        convolves ? "Conv" : "MatMul",
        {x, g.weights(representable(random, weights, type)), g.weights(random.array({n}))},
        convolves ? Attributes{{"data_layout", "N*C"}} : Attributes{{"transpose_b", transposed}});
    g.output(g.unary("silu", y));
    Options options;
    options.precision = precision;
    options.threads = 2;
    EXPECT_TRUE(g.expect_as_plain(options, tolerance).kernels[0].ends_with(suffix));
    EXPECT_FALSE(g.expect_as_plain().kernels[0].ends_with(suffix));
  }
}

// Products of bfloat16 values are exact in float32, so only the sums round.
TEST(Precision, Bfloat16SumsInFloat32) {
  if (!has_bfloat16_products()) GTEST_SKIP() << "needs AVX-512 BF16";
  check_products(Precision::bfloat16, DType::bf16, "_bf16", 1e-5);
}

TEST(Precision, Bfloat16ReplacesWinogradWhereWeightsDominate) {
  if (!has_bfloat16_products()) GTEST_SKIP() << "needs AVX-512 BF16";
  Random random(2);
  TestGraph g;
  const TensorId x = g.feed(representable(random, {1, 8, 8, 128}, DType::bf16));
  const TensorId weights = g.weights(representable(random, {128, 128, 3, 3}, DType::bf16));
  g.output(g.op("Conv", {x, weights}, {{"data_layout", "N*C"}}));
  Options options;
  options.precision = Precision::bfloat16;
  EXPECT_TRUE(g.expect_as_plain(options, 1e-5).kernels[0].ends_with("_bf16"));
}

// Each of up to 1,062 additions rounds by 2^-11.
TEST(Precision, Float16SumsInFloat16) {
  if (!has_float16_arithmetic()) GTEST_SKIP() << "needs ARMv8.2 half precision";
  check_products(Precision::float16, DType::f16, "_f16", 2e-2);
}

}  // namespace
}  // namespace skiff::testing
