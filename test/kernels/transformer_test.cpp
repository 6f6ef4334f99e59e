// The fast softmax, normalization and attention against their reference kernels.
#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

void expect_kernel(const TestGraph& g, const std::string& name, int threads) {
  Options options;
  options.threads = threads;
  options.optimize = false;
  options.kernels = "skiff";
  const std::string kernel = g.expect_as_plain(options).kernels.back();
  EXPECT_EQ(kernel.substr(kernel.find('/') + 1), name);
  EXPECT_FALSE(kernel.starts_with("reference/"));
}

TEST(SoftmaxKernel, MatchesAlongEveryAxis) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const Shape shape{random.between(1, 70), random.between(2, 20),
                      random.one_of({1, 2, 7, 13, 33})};
    const Array x = random.array(shape, -30, 30);
    if (random.chance()) x.set_real(random.between(0, x.elements() - 1), -INFINITY);
    g.output(
        g.op("Softmax", {g.feed(x)}, {{"axis", random.between(0, 2)}, {"log", random.chance()}}));
    expect_kernel(g, "softmax", 1);
  }
}

TEST(SoftmaxKernel, SumsLongRowsOnThreads) {
  for (const int axis : {0, 1}) {
    TestGraph g;
    const Shape shape = axis == 0 ? Shape{30000, 3} : Shape{3, 30000};
    g.output(g.op("Softmax", {g.feed(Random(1).array(shape))}, {{"axis", axis}}));
    expect_kernel(g, "softmax", 2);
  }
}

TEST(NormalizeKernel, MatchesOverTrailingAxes) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const Shape shape{random.between(1, 9), random.between(1, 9), random.between(2, 150)};
    const auto axis = static_cast<int>(random.between(1, 2));
    const auto maybe = [&](const Shape& of) {
      return random.chance(0.7) ? g.feed(random.array(of)) : kAbsent;
    };
    g.output(g.op("Normalize",
                  {g.feed(random.array(shape, 3, 7)), maybe(shape.slice(axis, 3)),
                   maybe(shape.slice(axis, 3)), maybe(shape)},
                  {{"from_axis", axis}, {"kind", random.chance() ? "rms" : "standard"}}));
    expect_kernel(g, "normalize_rows", 1);
  }
}

TEST(NormalizeKernel, MatchesForGroupsInBothLayouts) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const int64_t groups = random.between(1, 5);
    const int64_t channels = groups * random.between(1, 6);
    const int64_t pixels = seed < 2 ? 6000 : random.between(2, 300);
    const bool last = seed % 2 == 0;
    const Array x =
        random.array(last ? Shape{2, pixels, channels} : Shape{2, channels, pixels}, 3, 7);
    g.output(
        g.op("Normalize",
             {g.feed(x), g.weights(random.array({channels})), g.weights(random.array({channels}))},
             {{"channel_axis", last ? -1 : 1}, {"groups", groups}}));
    expect_kernel(g, last ? "normalize_columns" : "normalize_rows", 2);
  }
}

TEST(AttentionKernel, MatchesWithEveryOption) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const int64_t batch = random.between(1, 2);
    const int64_t kv_heads = random.between(1, 2);
    const int64_t heads = kv_heads * random.one_of({1, 1, 3});
    const int64_t queries = random.one_of({1, 2, 3, 7, 16, 17, 29, 70});
    const int64_t keys = random.chance(0.2) ? random.between(130, 290) : random.between(1, 50);
    const int64_t depth = random.one_of({1, 5, 16, 19});
    const bool heads_first = random.chance();
    const auto operand = [&](int64_t count, int64_t rows, int64_t columns) {
      return g.feed(random.array(
          {batch, heads_first ? count : rows, heads_first ? rows : count, columns}, -2, 2));
    };
    std::vector<TensorId> inputs{operand(heads, queries, depth), operand(kv_heads, keys, depth),
                                 operand(kv_heads, keys, random.one_of({3, 8, 24, 32, 70})),
                                 kAbsent, kAbsent};
    Shape mask{batch, heads, queries, keys};
    for (int64_t& extent : mask) extent = random.chance(0.3) ? 1 : extent;
    if (random.chance(0.4)) {
      inputs[3] = g.feed(random.array(mask, -3, 3));
    } else if (random.chance()) {
      inputs[3] = g.binary("less", g.feed(random.array(mask)), g.scalar(0.3));
    }
    if (random.chance(0.3)) {
      inputs[4] = g.feed(random.array({batch}, 0, static_cast<double>(keys), DType::i32));
    }
    const auto causal = static_cast<int>(random.between(0, 3));
    g.output(
        g.op("Attention", inputs,
             {{"layout", heads_first ? "BHSD" : "BSHD"},
              {"causal", word_at("none top_left bottom_right last_key", causal)},
              {"window", causal != 0 && random.chance() ? random.between(1, 20) : 0},
              {"softcap", random.chance(0.2) ? 1.5 : 0.0},
              {"undefined_rows", word_at("nan zero_if_masked zero", static_cast<int>(seed % 3))}}));
    expect_kernel(g, "attention", static_cast<int>(random.between(1, 3)));
  }
}

TEST(AttentionKernel, NeverReadsTheSpareRoomOfACache) {
  for (const int64_t queries : {1, 9}) {
    Random random(1);
    TestGraph g;
    const Array cache = random.array({1, 1, 40, 8});
    for (int64_t index = int64_t{21} * 8; index < cache.elements(); ++index)
      cache.set_real(index, NAN);
    const TensorId stored = g.feed(cache);
    const TensorId q = g.feed(random.array({1, 2, queries, 8}));
    const TensorId used = g.slice(stored, 2, 0, 21);
    g.output(g.op("Attention", {q, stored, stored, kAbsent, g.integer(21)},
                  {{"causal", "bottom_right"}}));
    g.output(g.op("Attention", {q, used, used}, {{"causal", "bottom_right"}}));
    const Outcome outcome = g.run();
    EXPECT_TRUE(near(outcome.outputs[0], outcome.outputs[1]));
  }
}

}  // namespace
}  // namespace skiff::testing
