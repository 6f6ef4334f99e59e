#include "test/support/conditional_graph.h"

namespace skiff::testing {
namespace {

using Values = std::vector<double>;

Values step(Session& session, size_t input, const Array& value) {
  session.set_input(input, value);
  session.run();
  return *results_of(session)[0];
}

std::vector<std::byte> saved(const Session& session) {
  std::vector<std::byte> bytes(session.saved_state_bytes());
  session.save_state(bytes.data());
  return bytes;
}

Options tied(Options options = {}) {
  options.state = {{"after", "before"}};
  return options;
}

// A running sum, whose run fails on a negative frame.
std::shared_ptr<Model> running_sum(const Shape& declared) {
  TestGraph g;
  const TensorId before = g.input("before", DType::f32, declared);
  const TensorId frame = g.input("frame", DType::f32, declared);
  const TensorId after = g.binary("add", before, frame);
  g[after].name = "after";
  g.output(after);
  g.op_n("AssertEqual", {g.binary("add", before, g.unary("abs", frame)), after}, 0);
  return std::make_shared<Model>(g.module(), Options());
}

TEST(TiedState, StartsAsZerosAndCanBeSetSavedRestoredAndReset) {
  const auto model = running_sum({2});
  Session session(model, tied());
  EXPECT_EQ(step(session, 1, floats({2}, {1, 2})), (Values{1, 2}));
  const std::vector<std::byte> bytes = saved(session);
  EXPECT_EQ(step(session, 1, floats({2}, {1, 2})), (Values{2, 4}));
  Session other(model, tied());
  other.restore_state(bytes);
  EXPECT_EQ(step(other, 1, floats({2}, {10, 10})), (Values{11, 12}));
  EXPECT_EQ(step(session, 1, floats({2}, {0, 0})), (Values{2, 4}));
  session.reset_state();
  EXPECT_EQ(step(session, 1, floats({2}, {3, 3})), (Values{3, 3}));
  const Array start = floats({2}, {5, 6});
  session.bind_input(0, start);
  session.run();
  EXPECT_EQ(step(session, 1, floats({2}, {1, 1})), (Values{9, 10}));
  EXPECT_EQ(start.values(), (Values{5, 6}));
}

TEST(TiedState, SurvivesAFailedRunAndADamagedRestore) {
  Session session(running_sum({1}), tied());
  step(session, 1, floats({1}, {4}));
  EXPECT_TRUE(fails_with("AssertEqual", [&] { step(session, 1, floats({1}, {-1})); }));
  const std::vector<std::byte> bytes = saved(session);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(fails_with("damaged", [&] { session.restore_state({bytes.data(), size}); }));
  }
  for (size_t index = 0; index + sizeof(float) < bytes.size(); ++index) {
    std::vector<std::byte> damaged = bytes;
    damaged[index] ^= std::byte{0x42};
    EXPECT_THROW(session.restore_state(damaged), Error) << index;
  }
  EXPECT_EQ(step(session, 1, floats({1}, {1})), Values{5});
}

TEST(TiedState, TakesTheBatchOfTheOtherInputs) {
  Session session(running_sum({kUnknownExtent, 1}), tied());
  step(session, 1, floats({2, 1}, {1, 2}));
  EXPECT_EQ(step(session, 1, floats({2, 1}, {1, 2})), (Values{2, 4}));
  EXPECT_EQ(step(session, 1, floats({3, 1}, {1, 2, 3})), (Values{1, 2, 3}));
}

TEST(TiedState, IsNoCacheForHavingOnceBeenBroadcast) {
  Session session(running_sum({kUnknownExtent}), tied());
  session.set_input(0, floats({1}, {1}));
  session.set_input(1, floats({4}, {1, 2, 3, 4}));
  session.prepare();
  session.set_input(0, floats({2}, {1, 2}));
  EXPECT_EQ(step(session, 1, floats({2}, {3, 4})), (Values{4, 6}));
  session.reset_state();
  EXPECT_EQ(step(session, 1, floats({2}, {3, 4})), (Values{3, 4}));
}

TEST(TiedState, BadTiesAreRefused) {
  Options options;
  options.state = {{"after", "nothing"}};
  EXPECT_TRUE(fails_with("input \"nothing\"", [&] { Session(running_sum({1}), options); }));
  TestGraph g;
  const TensorId before = g.input("before", DType::f32, {2});
  for (const TensorId id : {g.cast(before, DType::i32), g.concat({before, before}, 0)})
    g.output(id);
  for (const size_t index : {0, 1}) {
    Module module = g.module();
    module.entries[0][module.entries[0].outputs[index]].name = "after";
    EXPECT_TRUE(fails_with(index == 0 ? "cannot feed" : "would become [4]",
                           [&] { Session(std::make_shared<Model>(module, Options()), tied()); }));
  }
}

TEST(TiedState, StaysWhereItsOutputIsNotProduced) {
  ConditionalGraph g;
  const TensorId before = g.input("before", DType::f32, {1});
  const TensorId wakes = g.test("case", {1}, g.input("flag", DType::f32, {1}))[0];
  const TensorId after = g.binary("add", g.mark(before, wakes), g.scalar(1));
  g[after].name = "after";
  g.output(before);
  g.output(after);
  Session session(std::make_shared<Model>(g.module(), Options()), tied());
  Values seen;
  for (const double flag : {1, 0, 0, 1, 1})
    seen.push_back(step(session, 1, floats({1}, {flag}))[0]);
  EXPECT_EQ(seen, (Values{0, 1, 1, 1, 2}));
}

// Two rows that grow by a column; the output is their sums, with the last `window` columns kept.
std::shared_ptr<Model> history(int64_t window = 0) {
  TestGraph g;
  const TensorId before = g.input("before", DType::f32, {2, kUnknownExtent});
  const TensorId all = g.concat({before, g.input("frame", DType::f32, {2, 1})}, 1);
  const TensorId after = window == 0 ? all : g.slice(all, 1, -window, kMaxExtent);
  g[after].name = "after";
  g.output(g.reduce("sum", after, {1}, false));
  g.output(after);
  return std::make_shared<Model>(g.module(), Options());
}

TEST(GrowingState, FailsWhenFullAndThenGoesOn) {
  Options options = tied();
  options.largest_shapes["before"] = {2, 5};
  Session session(history(), options);
  std::vector<std::byte> at_three;
  for (double count = 1; count <= 5; ++count) {
    EXPECT_EQ(step(session, 1, floats({2, 1}, {1, 10})), (Values{count, 10 * count}));
    if (count == 3) at_three = saved(session);
  }
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(fails_with("the cache \"before\" is full", [&] { session.run(); }));
  }
  session.restore_state(at_three);
  EXPECT_EQ(step(session, 1, floats({2, 1}, {2, 20})), (Values{5, 50}));
  EXPECT_EQ(results_of(session)[1], (Values{1, 1, 1, 2, 10, 10, 10, 20}));
  session.reset_state();
  EXPECT_EQ(step(session, 1, floats({2, 1}, {2, 20})), (Values{2, 20}));
}

TEST(GrowingState, CanBeCutBackButNotLengthened) {
  Session fixed(running_sum({2}), tied());
  EXPECT_TRUE(fails_with("no cache", [&] { fixed.truncate_caches(1); }));
  // With a window it is copied in each run, and without one it grows in place.
  for (const int64_t window : {0, 100}) {
    Session session(history(window), tied());
    EXPECT_TRUE(fails_with("length of 0", [&] { session.truncate_caches(1); }));
    for (const double value : {1, 2, 4, 8}) step(session, 1, floats({2, 1}, {value, -value}));
    const int64_t compiles = session.compiles();
    EXPECT_TRUE(fails_with("length of 4", [&] { session.truncate_caches(5); }));
    EXPECT_TRUE(fails_with("length of -1", [&] { session.truncate_caches(-1); }));
    session.truncate_caches(2);
    EXPECT_EQ(step(session, 1, floats({2, 1}, {16, 32})), (Values{19, 29}));
    session.truncate_caches(0);
    EXPECT_EQ(step(session, 1, floats({2, 1}, {5, 6})), (Values{5, 6}));
    EXPECT_EQ(session.compiles(), compiles);
  }
}

TEST(GrowingState, OnePlanServesEveryLength) {
  Options bounded = tied();
  bounded.largest_shapes["before"] = {2, 600};
  for (const Options& options : {tied(), bounded}) {
    Session session(history(), options);
    for (int count = 1; count <= 600; ++count) step(session, 1, floats({2, 1}, {1, 10}));
    EXPECT_EQ(session.compiles(), 1);
  }
}

TEST(GrowingState, WithoutADeclaredLengthItFindsRoom) {
  Session session(history(), tied());
  for (double count = 1; count <= 600; ++count) {
    ASSERT_EQ(step(session, 1, floats({2, 1}, {1, count})),
              (Values{count, count * (count + 1) / 2}));
  }
}

TEST(GrowingState, IsEmptyAfterAResetThoughTheCallerHasTrimmedIt) {
  Session session(history(), tied());
  for (int count = 0; count < 3; ++count) step(session, 1, floats({2, 1}, {1, 10}));
  session.set_input(0, floats({2, 2}, {1, 2, 3, 4}));
  EXPECT_EQ(step(session, 1, floats({2, 1}, {1, 10})), (Values{4, 17}));
  session.reset_state();
  EXPECT_EQ(*session.input_shape(0), Shape({2, 0}));
}

TEST(GrowingState, IsNotMistakenForAReshapeThatLooksTheSameWhenFull) {
  for (const Shape& target : {Shape{2, 4, -1}, Shape{-1, 4, 4}}) {
    TestGraph g;
    const TensorId before = g.input("before", DType::f32, {2, kUnknownExtent, 4});
    const TensorId after = g.concat({before, g.input("frame", DType::f32, {2, 2, 4})}, 1);
    g[after].name = "after";
    g.output(g.op("Shape", {g.reshape(after, target)}));
    g.output(after);
    Options options = tied();
    options.largest_shapes["before"] = {2, 4, 4};
    Session session(std::make_shared<Model>(g.module(), Options()), options);
    session.set_input(0, Array(DType::f32, {2, 0, 4}));
    EXPECT_EQ(step(session, 1, Array(DType::f32, {2, 2, 4})),
              (target[0] == 2 ? Values{2, 4, 2} : Values{1, 4, 4}));
  }
}

TEST(GrowingState, MayBeASlidingWindow) {
  Session session(history(3), tied());
  Values sums;
  for (const double value : {1, 2, 4, 8, 16})
    sums.push_back(step(session, 1, floats({2, 1}, {0, value}))[1]);
  EXPECT_EQ(sums, (Values{1, 3, 7, 14, 28}));
}

TEST(StoredValues, AreSharedBetweenEntriesAndTheLastWriterWins) {
  Module module;
  for (const int64_t length : {1, 3}) {
    TestGraph g;
    const TensorId x = g.input("x", DType::f32, {length});
    g.output(g.op("PersistentInput", {g.weights(floats({1}, {-1}))}, {{"share_key", 7}}));
    g.output(g.op("PersistentOutputStorage", {x}, {{"share_key", 7}}));
    g.output(g.op("PersistentOutputStorage", {x}));
    module.entries.push_back(g.module().entries[0]);
    module.entries.back().name = text("entry", length);
  }
  const auto model = std::make_shared<Model>(module, Options());
  Options options;
  Session first(model, options);
  Session apart(model, options);
  options.entry = "entry3";
  Session second(model, options);
  second.share_storage(first);

  EXPECT_EQ(step(first, 0, floats({1}, {5})), Values{-1});
  EXPECT_EQ(step(second, 0, floats({3}, {6, 7, 8})), Values{5});
  EXPECT_EQ(results_of(first), (Results{Values{-1}, Values{6}, Values{5}}));
  const std::vector<std::byte> bytes = saved(first);
  EXPECT_EQ(step(first, 0, floats({1}, {9})), Values{6});
  EXPECT_EQ(results_of(second)[1], (Values{9, 7, 8}));
  EXPECT_EQ(step(apart, 0, floats({1}, {0})), Values{-1});
  apart.restore_state(bytes);
  EXPECT_EQ(step(apart, 0, floats({1}, {0})), Values{6});
  second.reset_state();
  EXPECT_EQ(step(first, 0, floats({1}, {0})), Values{-1});
}

TEST(StoredValues, OfAnotherModelAreRefusedAndTheResultsStay) {
  const auto model_with = [](int64_t key) {
    TestGraph g;
    g.output(
        g.op("PersistentOutputStorage", {g.input("x", DType::f32, {1})}, {{"share_key", key}}));
    return std::make_shared<Model>(g.module(), Options());
  };
  Session session(model_with(1), Options());
  Session other(model_with(2), Options());
  step(session, 0, floats({1}, {5}));
  step(other, 0, floats({1}, {6}));
  EXPECT_TRUE(fails_with("not a saved state", [&] { session.restore_state(saved(other)); }));
  EXPECT_EQ(results_of(session)[0], Values{5});
}

}  // namespace
}  // namespace skiff::testing
