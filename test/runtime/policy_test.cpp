// Kernel choice, and the cache that keeps packed weights and tuning results.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "platform/file.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

namespace fs = std::filesystem;

void add_convolution(TestGraph& graph, unsigned weight_seed = 1) {
  const TensorId x = graph.feed(Random(0).array({1, 12, 12, 32}));
  const TensorId weights = graph.weights(Random(weight_seed).array({32, 32, 3, 3}));
  graph.output(graph.op("Conv", {x, weights}, {{"data_layout", "N*C"}}));
}

Options own_kernels() {
  Options options;
  options.kernels = "skiff";
  return options;
}

TEST(Policy, AWorkspaceLimitRulesOutKernelsWithMoreScratch) {
  TestGraph graph;
  add_convolution(graph);
  Options options = own_kernels();
  EXPECT_NE(graph.run(options).kernels[0].find("winograd"), std::string::npos);
  options.workspace_limit = 0;
  EXPECT_EQ(graph.expect_as_plain(options).kernels[0], "xnnpack/conv");
}

TEST(Policy, ANodesOwnPolicyOverrulesTheModels) {
  TestGraph graph;
  add_convolution(graph);
  graph.begin_node("frugal", Policy{Policy::heuristic, 0});
  add_convolution(graph);
  const Outcome outcome = graph.run(own_kernels());
  EXPECT_NE(outcome.kernels[0], "xnnpack/conv");
  EXPECT_EQ(outcome.kernels[1], "xnnpack/conv");
}

TEST(Policy, OptimizedRefusesToFallBackToTheNaiveKernel) {
  TestGraph graph;
  Random random(1);
  graph.output(
      graph.op("MatMul", {graph.feed(random.array({4, 8})), graph.feed(random.array({8, 4}))}));
  Options options;
  options.workspace_limit = 0;
  EXPECT_EQ(graph.run(options).kernels[0], "reference/mat_mul");
  options.policy_flags = Policy::heuristic | Policy::optimized;
  EXPECT_TRUE(fails_with("bytes of workspace, and the limit is 0", [&] { graph.run(options); }));
}

TEST(Policy, ProfilePassesOverAKernelWhoseWeightsAreAboveTheLimit) {
  TestGraph graph;
  add_convolution(graph);
  // Winograd's weights are at least 16 / 9 of these 36 KiB, and XNNPACK's tables take 12 KiB.
  const Options options{.limits = {.weight_bytes = 60 << 10}, .policy_flags = Policy::profile};
  EXPECT_EQ(graph.expect_as_plain(options).kernels[0].find("winograd"), std::string::npos);
}

class Cache : public ::testing::Test {
 protected:
  Cache() {
    const char* name = ::testing::UnitTest::GetInstance()->current_test_info()->name();
    options.cache_directory = text(::testing::TempDir(), "skiff-", getpid(), "-", name);
    add_convolution(graph);
  }
  ~Cache() override { fs::remove_all(options.cache_directory); }

  std::vector<fs::path> files() const {
    return {fs::directory_iterator(options.cache_directory), fs::directory_iterator()};
  }
  // Every write makes a new file, so a second link to the old one tells whether there was one.
  bool run_rewrites(const fs::path& file) {
    const fs::path link = file.string() + ".link";
    fs::create_hard_link(file, link);
    graph.expect_as_plain(options);
    const bool rewritten = !fs::equivalent(file, link);
    fs::remove(link);
    return rewritten;
  }

  TestGraph graph;
  Options options;
};

TEST_F(Cache, ASecondLoadPacksNothing) {
  graph.run(options);
  ASSERT_EQ(files().size(), 1U);
  EXPECT_FALSE(run_rewrites(files()[0]));
}

TEST_F(Cache, OtherWeightsAreAMiss) {
  graph.run(options);
  TestGraph retrained;
  add_convolution(retrained, 2);
  retrained.expect_as_plain(options);
  EXPECT_EQ(files().size(), 2U);
}

TEST_F(Cache, ADamagedFileIsAMissAndIsRepaired) {
  graph.run(options);
  const std::string path = files()[0].string();
  const Blob mapped = map_file(path);
  for (const size_t position : {size_t{0}, size_t{17}, size_t{50}, mapped.size / 2}) {
    const Buffer damaged(mapped.size);
    std::memcpy(damaged.data(), mapped.data, mapped.size);
    damaged.data()[position] ^= std::byte{0x40};
    write_file(path, damaged);
    EXPECT_TRUE(run_rewrites(path)) << position;
    write_file(path, mapped.slice(mapped.data, position));
    EXPECT_TRUE(run_rewrites(path)) << position;
  }
}

TEST_F(Cache, ProfileTimesOnceForEachThreadCountAndNeverTogetherWithHeuristic) {
  graph.run(options);
  const fs::path file = files()[0];
  options.policy_flags = Policy::heuristic | Policy::profile;
  EXPECT_FALSE(run_rewrites(file));
  options.policy_flags = Policy::profile;
  EXPECT_TRUE(run_rewrites(file));
  EXPECT_FALSE(run_rewrites(file));
  options.threads = 2;
  EXPECT_TRUE(run_rewrites(file));
}

TEST_F(Cache, TimesAgainUnderOtherLimits) {
  options.policy_flags = Policy::profile;
  graph.run(options);
  for (int64_t* limit : {&options.limits.arena_bytes, &options.limits.weight_bytes}) {
    EXPECT_FALSE(run_rewrites(files()[0]));
    *limit = 1 << 24;
    EXPECT_TRUE(run_rewrites(files()[0]));
  }
}

TEST_F(Cache, TheTimingThatAFileAsksForKeepsToTheLimits) {
  const auto size_after = [&](int64_t fold_work) {
    Module module = graph.module();
    module.policy.flags = Policy::profile;
    options.limits.fold_work = fold_work;
    run(module, graph.fed(), options);
    return fs::file_size(files()[0]);
  };
  const uintmax_t untimed = size_after(1 << 20);
  EXPECT_GT(size_after(1 << 30), untimed);
}

// It finds the weights packed, and gives XNNPACK zeros in their place.
TEST(Sharing, ASecondSessionOnXnnpackGivesTheSameBits) {
  Random random(3);
  TestGraph g;
  const auto weights = [&](const Shape& shape) { return g.weights(random.array(shape)); };
  const TensorId x = g.feed(random.array({1, 8, 9, 9}));
  for (const int64_t side : {1, 3}) {
    for (const int64_t groups : {1, 2, 8}) {
      const Attributes attributes{{"groups", groups}, {"strides", {side / 2 + 1, side / 2 + 1}}};
      for (const char* op : {"Conv", "ConvTranspose"})
        g.output(g.op(op, {x, weights({8, 8 / groups, side, side}), weights({8})}, attributes));
    }
  }
  const auto real = [&](TensorId id) { return g.op("Dequantize", {id, g.scalar(0.01)}); };
  const TensorId bytes = real(g.feed(random.array({1, 8, 9, 9}, -100, 100, DType::i8)));
  for (const int64_t groups : {1, 8}) {
    const TensorId filter = g.weights(random.array({8, 8 / groups, 3, 3}, -100, 100, DType::i8));
    const TensorId y = g.op("Conv", {bytes, real(filter)}, {{"groups", groups}});
    g.output(g.op("Quantize", {y, g.scalar(0.05), g.scalar(0, DType::i8)}));
  }
  const Options options{.kernels = "xnnpack"};
  const auto model = std::make_shared<Model>(g.module(), options);
  Session first(model, options), second(model, options);
  const Outcome expected = run(first, g.fed()), actual = run(second, g.fed());
  EXPECT_EQ(std::count(actual.kernels.begin(), actual.kernels.end(), "xnnpack/qc8_conv"), 2);
  for (size_t index = 0; index < expected.outputs.size(); ++index)
    EXPECT_EQ(actual.outputs[index].values(), expected.outputs[index].values()) << index;
}

TEST(Sharing, AConstantCannotSpellTheKeyOfARecipe) {
  const struct {
    Key source;
    uint64_t method;
  } recipe{{1, 2}, 3};
  EXPECT_NE(recipe.source.with(recipe.method), Key::of_bytes(&recipe, sizeof recipe));
}

}  // namespace
}  // namespace skiff::testing
