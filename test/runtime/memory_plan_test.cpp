// The buffer rules, the order of nodes and the offsets.
#include <algorithm>
#include <cstring>

#include "runtime/memory/offsets.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

constexpr int64_t kCount = 1024;
constexpr size_t kBytes = kCount * sizeof(float);

// Without passes, so that the plan is that of the nodes as written.
Outcome planned(const TestGraph& g) {
  Options options;
  options.optimize = false;
  return g.expect_as_plain(options);
}

double tensors_in(const Outcome& outcome) {
  return static_cast<double>(outcome.arena_bytes - kSlack) / kBytes;
}

bool has_step(const Outcome& outcome, std::string_view op) {
  return std::find(outcome.ops.begin(), outcome.ops.end(), op) != outcome.ops.end();
}

struct BufferRules : ::testing::Test {
  TensorId flip(TensorId id) { return g.slice(id, 0, -1, INT32_MIN, -1); }  // never in place

  TestGraph g;
  TensorId x = g.feed(Random(1).array({kCount}));
};

TEST_F(BufferRules, ViewsCostNoStep) {
  const TensorId square = g.reshape(g.unary("exp", x), {32, 32});
  g.output(g.op("Flatten", {g.squeeze(g.unsqueeze(square, {0}), {0})}));
  const Outcome outcome = planned(g);
  EXPECT_EQ(outcome.ops, std::vector<std::string>{"Unary"});
  EXPECT_EQ(tensors_in(outcome), 2);
}

TEST_F(BufferRules, AChainWorksInPlaceButSparesTheInput) {
  g.output(g.unary("tanh", g.reshape(g.unary("abs", g.unary("neg", x)), {32, 32})));
  EXPECT_EQ(tensors_in(planned(g)), 2);
}

TEST_F(BufferRules, AnInputUsedTwiceIsNotOverwritten) {
  const TensorId y = g.unary("neg", x);
  g.output(g.binary("add", y, g.reshape(y, {1, kCount})));
  EXPECT_EQ(tensors_in(planned(g)), 3);
}

TEST_F(BufferRules, AnOutputIsNotOverwritten) {
  const TensorId y = g.unary("neg", x);
  g.output(y);
  g.output(g.unary("abs", y));
  EXPECT_EQ(tensors_in(planned(g)), 3);
}

TEST_F(BufferRules, AnInputReadForItsShapeDoesNotStayAlive) {
  const TensorId y = flip(x);
  g.output(g.op("Reshape", {flip(flip(y)), g.op("Shape", {y})}));
  EXPECT_EQ(tensors_in(planned(g)), 3);
}

TEST_F(BufferRules, AnUnreadOptionalOutputGetsNoStorage) {
  g.output(g.op_n("Pool", {g.reshape(x, {1, 32, 32, 1})}, 2,
                  {{"kernel", 1}, {"data_layout", "N*C"}})[0]);
  EXPECT_LT(tensors_in(planned(g)), 3);
}

TEST_F(BufferRules, ContiguousSlicesAreViews) {
  const TensorId rows = g.reshape(g.unary("exp", x), {1, 4, kCount / 4});
  const std::vector<TensorId> halves = g.op_n("Split", {rows}, 2, {{"axis", 1}});
  g.output(g.binary("mul", g.unary("tanh", halves[0]), halves[1]));
  g.output(g.unary("neg", g.slice(x, 0, 3, 10)));
  EXPECT_FALSE(has_step(planned(g), "Slice"));
}

TEST_F(BufferRules, ASliceDoesNotKeepALargeTensorAlive) {
  const TensorId first = g.slice(flip(x), 0, 0, 1);
  g.output(g.binary("add", flip(flip(x)), first));
  EXPECT_LT(tensors_in(planned(g)), 3.1);
}

TEST_F(BufferRules, PartsAreWrittenIntoTheirConcatenation) {
  const TensorId inner = g.concat({g.unary("neg", x), g.unary("abs", x)}, 0);
  g.output(g.unary("tanh", g.concat({g.unary("exp", x), inner}, 0)));
  const Outcome outcome = planned(g);
  EXPECT_FALSE(has_step(outcome, "Concat"));
  EXPECT_EQ(tensors_in(outcome), 4);
}

TEST(NodeOrder, FinishesABranchBeforeItStartsTheNext) {
  TestGraph g;
  const TensorId x = g.feed(Random(1).array({1, 32}));
  std::vector<TensorId> branches;
  for (unsigned seed = 0; seed < 8; ++seed) {
    branches.push_back(g.binary("max", x, g.weights(Random(seed).array({32, 32}))));
  }
  for (TensorId& id : branches) id = g.reduce("sum", id, {0}, false);
  g.output(g.concat(branches, 0));
  EXPECT_GT(tensors_in(planned(g)), 8);
  EXPECT_LT(tensors_in(g.expect_as_plain()), 2);
}

// Vectors that are cut, joined, viewed and overwritten in every way. The harness binds inputs and
// outputs to guarded buffers; the second run leaves them in an arena that is full of NaN.
TEST(Reuse, ChangesNoResult) {
  size_t steps_saved = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    Random random(seed);
    TestGraph g;
    std::vector<std::pair<TensorId, int64_t>> made{{g.feed(random.array({48})), 48}};
    const auto any = [&] {
      const int64_t last = std::ssize(made) - 1;
      return made[static_cast<size_t>(
          random.between(random.chance() ? 0 : std::max<int64_t>(last - 2, 0), last))];
    };
    for (int64_t left = random.between(3, 30); left > 0; --left) {
      const auto [x, length] = any();
      const auto [y, other_length] = any();
      const int64_t begin = random.between(0, length - 1);
      const int64_t end = random.between(begin + 1, length);
      switch (random.between(0, 5)) {
        case 0: made.emplace_back(g.slice(x, 0, begin, end), end - begin); break;
        case 1: made.emplace_back(g.concat({x, y}, 0), length + other_length); break;
        case 2: made.emplace_back(g.squeeze(g.unsqueeze(x, {0}), {0}), length); break;
        case 3: {
          const int64_t common = std::min(length, other_length);
          const TensorId a = length == common ? x : g.slice(x, 0, length - common, length);
          const TensorId b = other_length == common ? y : g.slice(y, 0, 0, common);
          made.emplace_back(g.binary("sub", a, b), common);
          break;
        }
        default: made.emplace_back(g.binary("add", x, g.scalar(static_cast<double>(left))), length);
      }
    }
    g.output(made.back().first);
    while (random.chance(0.7)) g.output(g.unary("neg", any().first));
    while (random.chance(0.3)) g.output(any().first);

    Options options;
    options.optimize = seed % 2 == 0;
    const Outcome bound = g.run(options);
    Session session(std::make_shared<Model>(g.module(), options), options);
    const Buffer arena(session.plan()->memory().arena_bytes);
    std::memset(arena.data(), 0xff, arena.size());
    session.use_arena(arena.data(), arena.size());
    session.set_input(0, g.fed()[0]);
    session.run();
    options.reuse_memory = false;
    const Outcome apart = g.run(options);
    for (size_t index = 0; index < apart.outputs.size(); ++index) {
      ASSERT_TRUE(near(bound.outputs[index], apart.outputs[index], 0)) << "seed " << seed;
      ASSERT_TRUE(near(session.output(index), apart.outputs[index], 0)) << "seed " << seed;
    }
    steps_saved += apart.ops.size() - bound.ops.size();
  }
  EXPECT_GT(steps_saved, 200U);
}

void expect_apart(const std::vector<Block>& blocks, size_t arena) {
  for (const Block& a : blocks) {
    ASSERT_EQ(a.offset % kAlignment, 0U);
    ASSERT_LE(a.offset + a.size, arena);
    for (const Block* b = blocks.data(); b != &a; ++b) {
      if (std::max(a.offset, b->offset) >= std::min(a.offset + a.size, b->offset + b->size))
        continue;
      for (int node = std::max(a.first, b->first); node <= std::min(a.last, b->last); ++node) {
        const auto covers = [&](Span idle) { return idle.first <= node && node <= idle.last; };
        ASSERT_TRUE(std::any_of(a.idle.begin(), a.idle.end(), covers) ||
                    std::any_of(b->idle.begin(), b->idle.end(), covers));
      }
    }
  }
}

TEST(Offsets, KeepLiveBlocksApart) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    Random random(seed);
    // The first is large enough to meet the bounds on the search.
    std::vector<Block> blocks(seed == 0 ? 1500 : static_cast<size_t>(random.between(0, 50)));
    for (Block& block : blocks) {
      block.size = static_cast<size_t>(random.between(0, 5000));
      block.first = static_cast<int>(random.between(0, 30));
      block.last = block.first + static_cast<int>(random.between(0, 12));
      if (block.last - block.first > 4 && random.chance())
        block.idle = {{block.first + 1, block.last - 2}};
    }
    const size_t arena = assign_offsets(blocks);
    expect_apart(blocks, arena);
    EXPECT_GE(arena, find_peak(blocks).bytes);
  }
}

TEST(Offsets, AChainMeetsItsLowerBound) {
  Random random(1);
  std::vector<Block> blocks{{6400, 0, 2000}};
  for (int node = 0; node < 2000; ++node) {
    blocks.push_back({64 * static_cast<size_t>(random.between(1, 1000)), node, node + 1});
  }
  const size_t arena = assign_offsets(blocks);
  expect_apart(blocks, arena);
  EXPECT_LE(arena, find_peak(blocks).bytes * 101 / 100);
}

}  // namespace
}  // namespace skiff::testing
