// The float kernels that slide no window.
#include <cmath>
#include <limits>

#include "kernels/float_elementwise.h"
#include "platform/cpu.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

Shape random_shape(Random& random, int rank) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(random.one_of({1, 2, 3, 4, 5, 9}));
  shape[static_cast<int>(random.between(0, rank - 1))] = random.one_of({7, 16, 37, 70});
  return shape;
}

void expect_on_kernel(const TestGraph& g, std::string_view kernel, int threads = 1) {
  Options options;
  options.kernels = kernel;
  options.threads = threads;
  const std::string used = g.expect_as_plain(options).kernels.back();
  EXPECT_NE(used.find(kernel), std::string::npos) << used;
  EXPECT_FALSE(used.starts_with("reference/")) << used;
}

TEST(Unary, EachElementIsCloseToTheReference) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> values{0, 0.5, 1.5, 2.5, 1e-20, 1e-6, 87, 88.5, 100, 1e9, std::nan("")};
#ifndef __arm__  // whose NEON always flushes denormals
  values.insert(values.end(), {1e-38, 1e-40, 1.5e-45});
#endif
  Random random(1);
  for (int i = 0; i < 1000; ++i) values.push_back(std::exp(random.real(-6, 3)));
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  values.push_back(kInfinity);
  for (int kind = 1; has_fast_kernel(static_cast<UnaryKind>(kind)); ++kind) {
    const std::string_view word = word_at(kUnaryWords, kind);
    TestGraph g;
    g.output(g.unary(word, g.feed(floats({static_cast<int64_t>(values.size())}, values))));
    const Outcome fast = g.run();
    ASSERT_TRUE(fast.kernels[0].ends_with("/unary") && !fast.kernels[0].starts_with("reference"));
    const std::vector<double> actual = fast.outputs[0].values();
    const std::vector<double> expected = g.run(plain_options()).outputs[0].values();
    for (size_t i = 0; i < values.size(); ++i) {
      if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
      ASSERT_NEAR(actual[i], expected[i], 4e-7 + 1e-6 * std::abs(expected[i]))
          << word << " of " << values[i];
    }
  }
}

TEST(Unary, SineAndCosineTakeAnyAngle) {
  Random random(13);
  std::vector<double> angles;
  for (int i = 0; i < 20000; ++i) {
    const double size = i % 2 == 0 ? std::exp(random.real(-3, i % 10 == 0 ? 88 : 12))
                                   : static_cast<double>(random.between(1, 22000)) * M_PI / 2;
    angles.push_back(static_cast<float>(random.chance() ? size : -size));
  }
  for (const bool is_sine : {true, false}) {
    TestGraph g;
    g.output(g.unary(is_sine ? "sin" : "cos", g.feed(floats({std::ssize(angles)}, angles))));
    const std::vector<double> actual = g.run().outputs[0].values();
    for (size_t i = 0; i < angles.size(); ++i) {
      const double expected = is_sine ? std::sin(angles[i]) : std::cos(angles[i]);
      ASSERT_NEAR(actual[i], expected, 1e-12 + 3e-7 * std::abs(expected)) << angles[i];
      ASSERT_LE(std::abs(actual[i]), 1) << angles[i];
    }
  }
}

TEST(Unary, SigmoidEndsAtZero) {
  TestGraph g;
  g.output(g.unary("sigmoid", g.feed(floats({4}, {-104, -1e4, -1e30, -INFINITY}))));
  EXPECT_EQ(g.run().outputs[0].values(), std::vector<double>(4));
}

TEST(Binary, MaxAndMinOfTwoZerosAreTheSecond) {
  if (includes(active_isa(), Isa::neon)) GTEST_SKIP() << "NEON's instructions put -0 below +0";
  for (const DType type : {DType::f32, DType::f64}) {
    for (const std::string_view kind : {"max", "min"}) {
      const Array a(type, {37}), b(type, {37});
      for (int64_t i = 0; i < a.elements(); ++i) (i % 2 == 0 ? a : b).set_real(i, -0.0);
      TestGraph g;
      g.output(g.binary(kind, g.feed(a), g.feed(b)));
      for (const Options& options : {Options{}, plain_options()}) {
        const Array y = g.run(options).outputs[0];
        for (int64_t i = 0; i < y.elements(); ++i)
          ASSERT_EQ(std::signbit(y.real(i)), std::signbit(b.real(i))) << kind << " " << i;
      }
    }
  }
}

TEST(Binary, BroadcastsLikeTheReference) {
  Random random(2);
  for (int round = 0; round < 160; ++round) {
    const Shape full = round < 8 ? Shape{3, 90, 170}
                                 : random_shape(random, static_cast<int>(random.between(1, 4)));
    TestGraph g;
    const auto operand = [&] {
      Shape shape = full.slice(random.chance(0.7) ? 0 : full.rank() - 1, full.rank());
      for (int64_t& extent : shape) extent = random.chance(0.3) ? 1 : extent;
      return g.feed(random.array(shape));
    };
    const TensorId a = operand();
    const TensorId y = g.binary(word_at(kBinaryWords, round % 8), a, operand());
    g.output(random.chance() ? g.unary("tanh", y) : y);
    expect_on_kernel(g, "binary", 2);
  }
}

TEST(Formula, AChainIsOneStep) {
  Random random(11);
  TestGraph g;
  const TensorId x = g.feed(random.array({3, 50, 70}));
  const TensorId scaled = g.binary("mul", x, g.feed(random.array({70})));
  const TensorId gate = g.unary("exp", g.binary("sub", g.scalar(0.5), scaled));
  g.output(g.unary("abs", g.binary("add", g.binary("max", gate, scaled), x)));
  const Outcome outcome = g.expect_as_plain();
  EXPECT_EQ(outcome.ops, std::vector<std::string>{"Formula"});
  EXPECT_FALSE(outcome.kernels[0].starts_with("reference/"));
}

TEST(Formula, AnyTreeMatchesTheReference) {
  Random random(12);
  for (int round = 0; round < 200; ++round) {
    Shape full = random_shape(random, static_cast<int>(random.between(1, 4)));
    if (round < 12) full = round % 2 == 0 ? Shape{1, 50, 40, 21} : Shape{3, 5000};
    TestGraph g;
    std::vector<TensorId> made{g.feed(random.array(full))};
    const auto other = [&] {
      if (random.chance(0.4)) return made[random.between(0, std::ssize(made) - 1)];
      if (random.chance(0.3)) return g.scalar(random.real(-1, 1));
      Shape shape = full.slice(random.chance(0.6) ? 0 : full.rank() - 1, full.rank());
      for (int64_t& extent : shape) extent = random.chance(0.2) ? 1 : extent;
      return g.feed(random.array(shape));
    };
    for (int64_t left = random.one_of({2, 4, 8, 24}); left > 0; --left) {
      TensorId a = made.back();
      TensorId b = other();
      if (random.chance()) std::swap(a, b);
      const auto pick = static_cast<int>(random.between(0, 3));
      const TensorId y = g.binary(word_at("add sub mul max", pick), a, b);
      made.push_back(random.chance() ? g.unary(word_at("tanh abs sigmoid tanh", pick), y) : y);
      if (random.chance(0.05)) g.output(y);
    }
    g.output(made.back());
    Options options;
    options.threads = 1 + round % 3;
    if (round % 10 == 9) options.kernels = "reference";
    SCOPED_TRACE(round);
    g.expect_as_plain(options);
  }
}

TEST(MatMul, MatchesTheReference) {
  Random random(3);
  for (int round = 0; round < 150; ++round) {
    const bool on_xnnpack = round % 5 == 0;
    const int64_t m = random.one_of({1, 2, 5, 6, 7, 13, 25, 50, round < 4 ? 300 : 3});
    const int64_t n = m == 1 ? random.one_of({5, 64, 72, 256, 600})
                             : random.one_of({1, 4, 8, 15, 16, 24, 40, 65, 80});
    const int64_t k = random.one_of({1, 3, 4, 18, 64, 390});
    const bool transpose_a = !on_xnnpack && random.chance(0.2);
    const bool transpose_b = random.chance();
    Shape a = random.chance(0.3) ? Shape{2, 1} : Shape();
    Shape b = !on_xnnpack && random.chance(0.2) ? Shape{3} : Shape();
    a.append(transpose_a ? Shape{k, m} : Shape{m, k});
    b.append(transpose_b ? Shape{n, k} : Shape{k, n});
    TestGraph g;
    const TensorId left = g.feed(random.array(a));
    const TensorId right =
        on_xnnpack || random.chance() ? g.weights(random.array(b)) : g.feed(random.array(b));
    TensorId y =
        g.op("MatMul", {left, right, random.chance() ? g.weights(random.array({n})) : kAbsent},
             {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
    if (a.rank() == 2 && b.rank() == 2 && random.chance()) {
      y = g.binary("add", y, g.unary("neg", g.feed(random.array({m, n}))));
    }
    g.output(random.chance() ? g.unary("gelu", y) : g.clamp(y, -1, 100));
    SCOPED_TRACE(text(a, " by ", b));
    expect_on_kernel(g, on_xnnpack ? "xnnpack" : "gemm", static_cast<int>(random.between(1, 4)));
  }
}

TEST(Reduce, MatchesTheReference) {
  Random random(4);
  for (int round = 0; round < 120; ++round) {
    const Shape shape = round < 6 ? Shape{2, 40, 30, 70} : random_shape(random, 4);
    const Array x = random.array(shape, -1, 2);
    if (random.chance(0.2)) x.set_real(random.between(0, x.elements() - 1), std::nan(""));
    const auto first = static_cast<int>(random.between(0, 3));
    const Shape axes =
        identity_order(4).slice(first, static_cast<int>(random.between(first + 1, 4)));
    TestGraph g;
    g.output(g.reduce(word_at("sum mean max min sum_square l2", round % 6), g.feed(x), axes, true));
    expect_on_kernel(g, "reduce", 2);
  }
}

TEST(Resize, NearestRepeatsRowsAndColumnsOfPlanes) {
  Random random(1);
  for (const int64_t width : {5, 8, 19, 40}) {
    for (const int64_t wider : {width + 9, 2 * width, 2 * width + 1, 5 * width}) {
      TestGraph g;
      g.output(g.op("Resize", {g.feed(random.array({1, 3, 4, width})), kAbsent,
                               g.integers(Shape{1, 3, 9, wider})}));
      EXPECT_TRUE(g.expect_as_plain({}, 0).kernels.front().ends_with("/resize"));
    }
  }
}

TEST(Resize, MatchesTheReference) {
  Random random(5);
  for (int round = 0; round < 90; ++round) {
    const Shape shape = random_shape(random, 4);
    const Shape axes = random.chance(0.7) ? Shape{1, 2} : Shape{2, 3};
    TestGraph g;
    const TensorId sizes = g.integers(Shape{random.between(10, 20), random.between(1, 20)});
    g.output(g.op("Resize", {g.feed(random.array(shape)), kAbsent, sizes, g.integers(axes)},
                  {{"mode", word_at("nearest linear cubic", round % 3)},
                   {"antialias", round % 3 != 0 && random.chance(0.3)}}));
    expect_on_kernel(g, "resize", 2);
  }
}

TEST(Transpose, MatchesTheReference) {
  Random random(6);
  for (int round = 0; round < 40; ++round) {
    const Shape shape{random.between(1, 3), random.one_of({4, 5, 19, 200}),
                      random.one_of({4, 7, 32, 210})};
    TestGraph g;
    g.output(g.transpose(g.feed(random.array(shape)), {0, 2, 1}));
    expect_on_kernel(g, "transpose", 2);
  }
}

}  // namespace
}  // namespace skiff::testing
