// Whose arena a session works in, and how long it keeps it.
#include <cstring>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// y = 2 (x + offset), for x of any length.
std::shared_ptr<const Model> doubling(double offset, uint32_t shift_factor = 0) {
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {kUnknownExtent});
  const TensorId sum = g.binary("add", x, g.scalar(offset));
  g.output(g.binary("add", sum, sum));
  Module module = g.module();
  module.shift_factor = shift_factor;
  return std::make_shared<Model>(module, Options{});
}

size_t arena_after(Session& session, int64_t length) {
  session.set_input(0, Array(DType::f32, {length}));
  session.run();
  return session.own_arena_bytes();
}

TEST(Arena, SessionsThatTakeTurnsShareOne) {
  Session first(doubling(1), {});
  Session second(doubling(10), {});
  first.set_input(0, floats({2}, {1, 2}));
  first.prepare();
  const Array arena(DType::u8, {1024});
  first.use_arena(arena.data, arena.bytes());
  second.use_arena(arena.data, arena.bytes());
  second.set_input(0, floats({3}, {3, 4, 5}));
  for (int turn = 0; turn < 2; ++turn) {
    std::memset(arena.data, 0xff, arena.bytes());
    first.run();
    EXPECT_TRUE(near(first.output(0), floats({2}, {4, 6})));
    second.run();
    EXPECT_TRUE(near(second.output(0), floats({3}, {26, 28, 30})));
  }
  const auto* result = second.output(0).as<std::byte>();
  EXPECT_TRUE(result >= arena.address(0) && result < arena.address(1024));
  EXPECT_EQ(first.own_arena_bytes() + second.own_arena_bytes(), 0U);

  first.use_arena(nullptr, 0);
  first.run();
  std::memset(arena.data, 0xff, arena.bytes());
  EXPECT_TRUE(near(first.output(0), floats({2}, {4, 6})));
}

TEST(Arena, TheReportedSizeIsEnoughAndNoLess) {
  Session session(doubling(1), {});
  arena_after(session, 1000);
  const size_t need = session.plan()->memory().arena_bytes;
  const Array arena(DType::u8, {static_cast<int64_t>(need)});
  EXPECT_TRUE(fails_with("aligned", [&] { session.use_arena(arena.address(1), need); }));
  EXPECT_TRUE(fails_with(text("needs ", need), [&] { session.use_arena(arena.data, need - 1); }));
  session.run();
  EXPECT_EQ(session.own_arena_bytes(), need);
  session.use_arena(arena.data, need);
  session.run();
  EXPECT_EQ(session.output(0).real(999), 2);
  EXPECT_TRUE(fails_with("the model needs", [&] { arena_after(session, 2000); }));
}

TEST(Arena, ShrinksAsTheShiftFactorSays) {
  Session keeping(doubling(1, 0), {});
  const size_t large = arena_after(keeping, 100'000);
  EXPECT_EQ(arena_after(keeping, 10), large);
  Session shrinking(doubling(1, 2), {});
  arena_after(shrinking, 100'000);
  EXPECT_EQ(arena_after(shrinking, 26'000), large);
  EXPECT_LT(arena_after(shrinking, 24'000), large / 4);

  // Having grown back, it outlasts a few small shapes, but not many.
  const size_t again = arena_after(shrinking, 100'000);
  for (int64_t length = 1; length <= 64; ++length) EXPECT_EQ(arena_after(shrinking, length), again);
  EXPECT_LT(arena_after(shrinking, 65), large / 4);
}

TEST(Arena, OneServesEveryShapeUpToTheLargest) {
  Options options;
  options.largest_shapes["x"] = {5000};
  Session session(doubling(1, 1), options);
  const size_t size = session.plan()->memory().arena_bytes;
  for (const int64_t length : {1, 5000, 70, 4999}) EXPECT_EQ(arena_after(session, length), size);
  EXPECT_TRUE(
      fails_with("beyond its declared largest shape [5000]", [&] { arena_after(session, 5001); }));
  options.largest_shapes["z"] = {1};
  EXPECT_TRUE(fails_with("not an input", [&] { const Session other(doubling(1), options); }));
}

TEST(Weights, SessionsAndShapesShareOneCopy) {
  TestGraph g;
  const Array weights = Random(1).array({256, 512});
  g.output(g.op("MatMul", {g.input("x", DType::f32, {kUnknownExtent, 256}), g.weights(weights)}));
  const auto model = std::make_shared<Model>(g.module(), Options{});
  std::vector<std::unique_ptr<Session>> sessions;
  std::vector<Blob> held;
  for (int64_t rows = 2; rows < 10; ++rows) {
    Session& session = *sessions.emplace_back(std::make_unique<Session>(model, Options{}));
    session.set_input_shape(0, {rows, 256});
    session.prepare();
    session.plan()->collect_weights(held);
  }
  const size_t total = distinct_bytes(held);
  EXPECT_GE(total, weights.bytes());
  EXPECT_LT(total, weights.bytes() * 5 / 4);
}

}  // namespace
}  // namespace skiff::testing
