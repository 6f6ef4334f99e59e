// One plan for many shapes, and extents that a run counts. The expected values come from a new
// session for each shape, without passes or fast kernels.
#include <set>

#include "test/support/open_models.h"

namespace skiff::testing {
namespace {

std::shared_ptr<const Model> model_of(Module module, const Options& options = {}) {
  return std::make_shared<const Model>(std::move(module), options);
}

void expect_as_plain(Session& session, const std::vector<Array>& inputs) {
  const Array expected = run(session.module(), inputs, plain_options()).outputs[0];
  EXPECT_TRUE(near(run(session, inputs).outputs[0], expected, 1e-4)) << text(inputs[0].shape);
}

std::vector<Array> sentences(Random& random, int64_t batch, int64_t length) {
  return {random.array({batch, length, 32}), random.array({batch, length}, -3, 0)};
}

// Rows for counting_network(), of which it keeps the first `kept`.
Array rows(int64_t all, int64_t kept) {
  const Array x = Random(4).array({all, 4}, 0.1, 1);
  for (int64_t row = kept; row < all; ++row) x.set_real(4 * row, -1);
  return x;
}

TEST(ChangingShapes, PicturesOfAnySizeNeedTwoPlans) {
  Random random(1);
  Session session(model_of(pyramid_network()), {});
  for (int turn = 0; turn < 30; ++turn)
    expect_as_plain(session, {random.array({1, 3, random.between(turn < 2 ? 8 : 1, 24),
                                            random.between(turn < 2 ? 8 : 1, 24)})});
  EXPECT_EQ(session.compiles(), 2);
}

TEST(ChangingShapes, KeepEveryFusionOfAFixedShape) {
  Random random(2);
  const auto same_steps = [&](const Module& module, const std::vector<Array>& first,
                              const std::vector<Array>& second) {
    Session session(model_of(module), {});
    run(session, first);
    std::vector<std::string> kernels = run(session, second).kernels;
    // A slice of the table of positions, which a fixed length folds.
    if (kernels.front().ends_with("/copy")) kernels.erase(kernels.begin());
    EXPECT_EQ(kernels, run(module, second).kernels);
    EXPECT_FALSE(session.plan()->symbols().open_symbols().empty());
  };
  same_steps(encoder_network(), sentences(random, 2, 5), sentences(random, 3, 9));
  same_steps(pyramid_network(), {random.array({1, 3, 8, 8})}, {random.array({1, 3, 20, 30})});
}

TEST(ChangingShapes, AThousandShapesCompileAFewTimes) {
  Random random(3);
  Session session(model_of(encoder_network()), {});
  for (int turn = 0; turn < 1000; ++turn) {
    const std::vector<Array> inputs =
        sentences(random, random.between(1, 3), random.between(1, 60));
    if (turn % 25 == 0) expect_as_plain(session, inputs);
    run(session, inputs);
  }
  EXPECT_LE(session.compiles(), 5);
}

TEST(ChangingShapes, InputsThatBreakAGuardAreNamedAndCostNoPlan) {
  Random random(4);
  Session session(model_of(encoder_network()), {});
  for (const int64_t length : {4, 7}) run(session, sentences(random, 2, length));
  EXPECT_TRUE(fails_with("\"x\" [2,513,32]", [&] { run(session, sentences(random, 2, 513)); }));
  EXPECT_TRUE(fails_with("\"mask\" [2,5]", [&] {
    run(session, {random.array({2, 6, 32}), random.array({2, 5})});
  }));
  expect_as_plain(session, sentences(random, 2, 512));
  EXPECT_EQ(session.compiles(), 2);
}

TEST(ChangingShapes, ReproducibleResultsDoNotDependOnEarlierShapes) {
  Random random(5);
  Options options;
  options.policy_flags = Policy::heuristic | Policy::reproducible;
  const auto model = model_of(pyramid_network(), options);
  Session used(model, options), fresh(model, options);
  for (const int64_t side : {40, 3}) run(used, {random.array({1, 3, side, side})});
  const Array picture = random.array({1, 3, 36, 36});
  EXPECT_EQ(run(used, {picture}).outputs[0].values(), run(fresh, {picture}).outputs[0].values());
}

TEST(ChangingShapes, PreparedOnlyRefusesWhatWasNotPrepared) {
  Random random(6);
  Options options;
  options.prepared_only = true;
  Session session(model_of(encoder_network()), options);
  const auto run_unprepared = [&](int64_t length) {
    const std::vector<Array> inputs = sentences(random, 2, length);
    for (size_t index = 0; index < inputs.size(); ++index) session.bind_input(index, inputs[index]);
    session.run();
  };
  run(session, sentences(random, 2, 4));
  EXPECT_TRUE(fails_with("would have to compile", [&] { run_unprepared(9); }));
  run(session, sentences(random, 2, 30));
  run_unprepared(9);
  EXPECT_TRUE(fails_with("would have to enlarge its arena", [&] { run_unprepared(90); }));
  run_unprepared(30);
}

TEST(ChangingShapes, PreparedOnlyTakesAnEmptyBatchUnderABoundOfTwo) {
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {kUnknownExtent, 4});
  g.output(g.binary("add", x, x));
  const Array none(DType::f32, {0, 4}), one(DType::f32, {1, 4});
  for (const int64_t bound : {1, 2}) {
    Options options;
    options.prepared_only = true;
    options.largest_shapes["x"] = {bound, 4};
    Session session(model_of(g.module()), options);
    const auto run_unprepared = [&](const Array& input) {
      session.bind_input(0, input);
      session.run();
    };
    run(session, {one});
    if (bound == 1) {
      EXPECT_TRUE(fails_with("would have to compile", [&] { run_unprepared(none); }));
    } else {
      run_unprepared(none);
    }
    run_unprepared(one);
  }
}

TEST(CountedExtents, MemoryFollowsTheCountWhereTheLargestIsDear) {
  Options options;
  options.memory_budget = 2 << 20;
  Session session(model_of(counting_network()), options);
  for (const int64_t kept : {3, 0, 1, 100, 7}) {
    const Array x = rows(20'000, kept);
    session.set_input(0, x);
    session.run();
    EXPECT_TRUE(near(session.output(0),
                     run(session.module(), {rows(101, kept)}, plain_options()).outputs[0], 1e-4));
  }
  EXPECT_EQ(session.compiles(), 1);
  EXPECT_LE(session.own_arena_bytes(), size_t{2} << 20);
}

TEST(CountedExtents, ARunBeyondTheBudgetOrTheBoundNamesItsCount) {
  Options budgeted, bounded;
  budgeted.memory_budget = 1 << 20;
  bounded.largest_extents["kept"] = 50;
  for (const Options& options : {budgeted, bounded}) {
    Session session(model_of(counting_network()), options);
    session.set_input(0, rows(1000, 900));
    EXPECT_TRUE(fails_with("\"kept\"", [&] { session.run(); }));
    EXPECT_TRUE(fails_with("an extent of 900", [&] { session.run(); }));
    const Array x = rows(1000, 50);
    session.set_input(0, x);
    session.run();
    EXPECT_TRUE(
        near(session.output(0), run(session.module(), {x}, plain_options()).outputs[0], 1e-4));
  }
  bounded.largest_extents["absent"] = 1;
  EXPECT_TRUE(fails_with("\"absent\"",
                         [&] { const Session session(model_of(counting_network()), bounded); }));
}

// Repeats a random number as often as it says.
TEST(CountedExtents, AnOutputWithoutALargestExtentIsFoundBeforeTheRunOnRequest) {
  TestGraph g;
  const TensorId drawn =
      g.op("Random", {g.integers(Shape{1})}, {{"scale", 500.0}, {"offset", 1.0}});
  g.output(g.op("Expand", {drawn, g.cast(drawn, DType::i64)}));
  Options options;
  options.seed = 1;
  Session session(model_of(g.module()), options);
  std::set<int64_t> lengths;
  for (int turn = 0; turn < 5; ++turn) {
    session.bind_output(0, nullptr, 0);
    EXPECT_EQ(session.output_layout(0).shape, Shape{kUnknownExtent});
    session.prepare();
    session.find_output_extents();
    const Shape found = session.output_layout(0).shape;
    session.run();
    EXPECT_EQ(session.output(0).shape, found);
    EXPECT_EQ(session.output(0).integer(found[0] - 1), found[0]);
    lengths.insert(found[0]);
  }
  EXPECT_GT(lengths.size(), 1U);
  EXPECT_EQ(session.compiles(), 1);
}

}  // namespace
}  // namespace skiff::testing
