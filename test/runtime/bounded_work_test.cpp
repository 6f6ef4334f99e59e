// Small graphs that ask for a great deal of work or memory, and work that must not be left out.
#include <algorithm>

#include "runtime/schedule/budget.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Values = std::vector<double>;
using Body = std::shared_ptr<const Graph>;

TensorId constant_ones(GraphBuilder& g, const Shape& shape) {
  return g.op("Expand", {g.scalar(1), g.integers(shape)});
}

bool has_step(const TestGraph& g, std::string_view op, const Options& options = {}) {
  Session session(std::make_shared<Model>(g.module(), options), options);
  session.prepare();
  const std::vector<Step>& steps = session.plan()->steps();
  return std::any_of(steps.begin(), steps.end(),
                     [&](const Step& step) { return step.node->op == op; });
}

// Applies `step` to one carried value, `trips` times.
TensorId loop(GraphBuilder& outer, int64_t trips, TensorId start,
              const std::function<TensorId(GraphBuilder&, TensorId)>& step) {
  Graph body;
  GraphBuilder g(body);
  g.input("", DType::i64, {});
  const TensorId goes_on = g.input("", DType::boolean, {});
  const TensorId next = step(g, g.input("", DType::f32, {}));
  body.outputs = {goes_on, next};
  return outer.op("Loop", {outer.integer(trips), outer.scalar(1, DType::boolean), start},
                  {{"body", Body(std::make_shared<Graph>(body))}, {"carried", 1}});
}

TensorId increment(GraphBuilder& g, TensorId x) { return g.binary("add", x, g.scalar(1)); }

TEST(BoundedWork, ATransposedConvolutionSkipsTheTapsThatMissAnOutput) {
  constexpr int64_t kStride = 1 << 18;
  TestGraph g;
  const TensorId y =
      g.op("ConvTranspose", {g.feed(floats({1, 1, 2}, {2, 3})), constant_ones(g, {1, 1, kStride})},
           {{"strides", kStride}});
  g.output(g.reduce("sum", y, {}, false));
  EXPECT_EQ(g.run(plain_options()).outputs[0].values(), Values{5 * kStride});
}

TEST(BoundedWork, AnEmptyTensorCannotHaveHugeExtents) {
  const auto reshape = [](const Shape& shape) {
    TestGraph g;
    g.output(g.reshape(g.feed(Array(DType::f32, {0})), shape));
    return g.run().outputs[0].shape;
  };
  EXPECT_EQ(reshape({0, 3, 4096, 4096}), (Shape{0, 3, 4096, 4096}));
  EXPECT_TRUE(fails_with("though it is empty", [&] { reshape({1 << 30, 1 << 30, 0}); }));
}

TEST(BoundedWork, FoldingCountsWhatIsReadAndCompared) {
  Options options;
  options.limits.fold_work = 1 << 20;
  const std::pair<const char*, TensorId (*)(TestGraph&)> cases[] = {
      {"Reduce",
       [](TestGraph& g) { return g.reduce("sum", constant_ones(g, {200'000}), {}, false); }},
      {"Pool",
       [](TestGraph& g) {
         return g.op("Pool", {constant_ones(g, {1, 1, 4096})}, {{"kernel", 4096}, {"pads", 2048}});
       }},
      {"NonMaxSuppression",
       [](TestGraph& g) {
         return g.op("NonMaxSuppression", {constant_ones(g, {1, 4096, 4}),
                                           constant_ones(g, {1, 1, 4096}), g.integer(4096)});
       }},
  };
  for (const auto& [op, write] : cases) {
    TestGraph g;
    g.output(write(g));
    EXPECT_TRUE(has_step(g, op, options)) << op;
  }
}

TEST(BoundedWork, FoldingLeavesLargeScratchToTheArena) {
  TestGraph g;
  g.output(g.op("DFT", {constant_ones(g, {1, 1, 1}), g.integer(1 << 12)}));
  Options options;
  EXPECT_FALSE(has_step(g, "DFT", options));
  options.limits.tensor_bytes = 1 << 16;
  EXPECT_TRUE(has_step(g, "DFT", options));
}

TEST(BoundedWork, AConstantIsNotComputedWithoutEnd) {
  TestGraph g;
  const TensorId large = constant_ones(g, {100'000});
  for (int64_t index = 0; index < 100; ++index) g.output(g.slice(large, 0, index, index + 1));
  Options options;
  options.limits.fold_work = 1 << 20;
  EXPECT_TRUE(fails_with("again and again", [&] { g.run(options); }));
}

TEST(BoundedWork, LoopBodiesShareTheLimitOnFolding) {
  TestGraph g;
  TensorId x = g.feed(floats({}, {0}));
  for (int index = 0; index < 2; ++index) {
    x = loop(g, 3, x, [](GraphBuilder& body, TensorId sum) {
      return body.binary("add", sum, body.reduce("sum", constant_ones(body, {1000}), {}, false));
    });
  }
  g.output(x);
  Options options;
  options.limits.fold_work = 10'000;  // one body takes 8,000
  Session session(std::make_shared<Model>(g.module(), options), options);
  EXPECT_EQ(run(session, g.fed()).outputs[0].values(), Values{6000});
  std::vector<size_t> steps;
  for (const Step& step : session.plan()->steps()) {
    if (step.session_op != nullptr) steps.push_back(step.session_op->nested_plan()->steps().size());
  }
  ASSERT_EQ(steps.size(), 2U);
  EXPECT_LT(steps[0], steps[1]);
}

TEST(BoundedWork, NestedLoopsShareTheLimitOnIterations) {
  TestGraph g;
  g.output(loop(g, 10, g.feed(floats({}, {0})),
                [](GraphBuilder& body, TensorId x) { return loop(body, 9, x, increment); }));
  Options options;
  options.limits.loop_iterations = 100;
  Session session(std::make_shared<Model>(g.module(), options), options);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(run(session, g.fed()).outputs[0].values(), Values{90});
  }
  options.limits.loop_iterations = 99;
  EXPECT_TRUE(fails_with("limit of 99 iterations", [&] { g.run(options); }));
}

TEST(BoundedWork, UnrollingCountsWhatABodyHoldsBesideNodes) {
  TestGraph g;
  g.output(loop(g, 1000, g.scalar(0), [](GraphBuilder& body, TensorId x) {
    body.graph().tensors.resize(2000);
    return increment(body, x);
  }));
  Options options;
  options.limits.nodes = 40'000;
  EXPECT_TRUE(fails_with("too many nodes", [&] { g.run(options); }));
}

TEST(BoundedWork, ALongNameIsNotRepeatedInFull) {
  TestGraph g;
  g.begin_node(std::string(1 << 20, 'n'));
  for (const TensorId part :
       g.op_n("Split", {g.feed(Array(DType::f32, {4, 4}))}, 4, {{"axis", 1}})) {
    g.output(part);
  }
  Session session(std::make_shared<Model>(g.module(), Options()), {});
  session.prepare();
  EXPECT_EQ(session.plan()->steps().at(0).node->name, std::string(1024, 'n'));
}

TEST(BoundedWork, ALongNameIsNotCopiedToAllThatStandsForItsTensor) {
  TestGraph g;
  TensorId x = g.input(std::string(1 << 16, 'n'), DType::f32, {4});
  for (int index = 0; index < 100; ++index) x = g.binary("mul", x, g.scalar(1));
  g.output(x);
  const Session session(std::make_shared<Model>(g.module(), Options()), {});
  size_t bytes = 0;
  for (const Tensor& tensor : session.plan()->graph().tensors) bytes += tensor.name.capacity();
  EXPECT_LT(bytes, 4U << 16);
}

TEST(BoundedWork, ATensorThatIsConcatenatedOftenIsTransposedOnce) {
  TestGraph g;
  std::vector<TensorId> parts(500, g.feed(Random(1).array({1, 2, 3, 3})));
  parts[0] = g.transpose(g.feed(Random(2).array({1, 3, 3, 2})), {0, 3, 1, 2});
  g.output(g.concat(parts, 1));
  EXPECT_LT(g.expect_as_plain().ops.size(), 10U);
}

TEST(BoundedWork, WhatPassesWorkOutCountsAsFolding) {
  Options options;
  options.limits.fold_work = 1000;
  TestGraph picks;
  const TensorId image = picks.feed(Array(DType::f32, {1, 4, 4, 64}));
  picks.output(picks.concat({image, picks.slice(image, 3, 0, 8)}, 3));
  EXPECT_TRUE(has_step(picks, "Channels"));
  EXPECT_FALSE(has_step(picks, "Channels", options));

  TestGraph product;
  const auto real = [&](TensorId id) { return product.op("Dequantize", {id, product.scalar(2)}); };
  product.output(product.op("MatMul", {real(product.feed(Array(DType::u8, {1, 1}))),
                                       real(product.weights(Array(DType::i8, {1, 64})))}));
  EXPECT_TRUE(has_step(product, "IntegerMatMul"));
  EXPECT_FALSE(has_step(product, "IntegerMatMul", options));
}

TEST(BoundedWork, WeightsThatStayUnfoldedAreNotPacked) {
  Random random(1);
  TestGraph g;
  const TensorId x = g.feed(random.array({1, 4, 4, 64}));
  const TensorId y =
      g.op("Conv", {g.concat({g.unary("neg", x), x}, 3), g.weights(random.array({64, 1, 1, 128}))},
           {{"data_layout", "N*C"}, {"kernel_layout", "O*I"}});
  g.output(g.binary("div", y, g.scalar(3)));
  for (int64_t work = 0; work < 400'000; work += 8000)
    g.expect_as_plain({.limits = {.fold_work = work}});
}

// Fails unless `x` is 1.
void check_is_one(GraphBuilder& g, TensorId x) { g.op_n("AssertEqual", {g.scalar(1), x}, 0); }

// An If whose else branch does nothing. Its outputs, if any, are `x` again.
void branch(GraphBuilder& outer, TensorId condition, TensorId x, size_t outputs,
            const std::function<void(GraphBuilder&, TensorId)>& then) {
  Graph bodies[2];
  for (Graph& body : bodies) {
    GraphBuilder g(body);
    body.outputs.assign(outputs, g.input("", DType::f32, {}));
    if (&body == bodies) then(g, body.inputs[0]);
  }
  outer.op_n("If", {condition, x}, outputs,
             {{"then_branch", Body(std::make_shared<Graph>(bodies[0]))},
              {"else_branch", Body(std::make_shared<Graph>(bodies[1]))}});
}

void run_with(double condition, double x,
              const std::function<void(TestGraph&, TensorId, TensorId)>& write) {
  TestGraph g;
  const TensorId flag = g.feed(Array(DType::boolean, {}, {condition}));
  write(g, flag, g.feed(floats({}, {x})));
  g.output(g.scalar(0));
  g.run();
}

TEST(UnreadControlFlow, AnIfKeepsItsChecks) {
  for (const size_t outputs : {0, 1}) {
    const auto write = [&](TestGraph& g, TensorId flag, TensorId x) {
      branch(g, flag, x, outputs, check_is_one);
    };
    EXPECT_NO_THROW(run_with(1, 1, write));
    EXPECT_NO_THROW(run_with(0, 2, write));
    EXPECT_TRUE(fails_with("is 2, but should be 1", [&] { run_with(1, 2, write); }));
  }
}

TEST(UnreadControlFlow, ALoopKeepsItsChecks) {
  const auto write = [](TestGraph& g, TensorId, TensorId x) {
    loop(g, 2, x, [](GraphBuilder& body, TensorId value) {
      check_is_one(body, value);
      return body.binary("mul", value, value);
    });
  };
  EXPECT_NO_THROW(run_with(0, 1, write));
  EXPECT_TRUE(fails_with("is 2, but should be 1", [&] { run_with(0, 2, write); }));
}

TEST(UnreadControlFlow, ACheckOfConstantsStaysUnderItsOuterBranch) {
  const auto write = [](TestGraph& g, TensorId flag, TensorId x) {
    branch(g, flag, x, 0, [](GraphBuilder& outer, TensorId value) {
      branch(outer, outer.scalar(1, DType::boolean), value, 0,
             [](GraphBuilder& inner, TensorId) { check_is_one(inner, inner.scalar(2)); });
    });
  };
  EXPECT_NO_THROW(run_with(0, 1, write));
  EXPECT_TRUE(fails_with("is 2, but should be 1", [&] { run_with(1, 1, write); }));
}

TEST(UnreadControlFlow, WithoutChecksItIsDropped) {
  TestGraph g;
  const TensorId x = g.feed(floats({}, {0}));
  loop(g, 2, x, increment);
  g.output(increment(g, x));
  EXPECT_FALSE(has_step(g, "RunLoop"));
}

// Nothing here can be chained, so every target of the search gives the same plan.
TEST(BoundedWork, ABudgetThatCannotBeMetMakesFewPlans) {
  TestGraph g;
  g.output(g.unary("tanh", g.unary("exp", g.feed(Array(DType::f32, {1000})))));
  const Options options;
  Session session(std::make_shared<Model>(g.module(), options), options);
  session.prepare();
  WeightStore weights(options.limits);
  const ThreadPool pool;
  const RunControl control;
  const PlanContext context{options, {}, weights, pool, control};
  int plans = 0;
  const auto make = [&](Graph graph) {
    ++plans;
    return std::make_unique<Plan>(std::move(graph), context);
  };
  EXPECT_TRUE(fails_with("the budget is 3999", [&] {
    plan_within({3999, "memory_budget"}, session.plan()->graph(), context, make);
  }));
  EXPECT_LE(plans, 5);
}

}  // namespace
}  // namespace skiff::testing
