// Each limit at its edge, and cancellation.
#include <atomic>
#include <thread>

#include "runtime/format/writer.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

void throw_status(ApiCall call) {
  const skiff_status status = call();
  if (status != SKIFF_OK) throw Error(static_cast<Status>(status), skiff_last_error());
}

const Client kClient{throw_status};

// From the load to the last run.
Status outcome(SmallModel model, const std::string& limit, size_t value) {
  model.settings[limit] = text(value);
  try {
    kClient.play(kClient.open(kClient.load(model.file, model.settings)).get(), model);
  } catch (const Error& error) {
    return error.status();
  }
  return Status::ok;
}

void expect_edge(const SmallModel& model, const std::string& limit, size_t need) {
  EXPECT_EQ(outcome(model, limit, need), Status::ok) << limit;
  EXPECT_EQ(outcome(model, limit, need - 1), Status::limit_exceeded) << limit;
}

SmallModel model_of(const TestGraph& g) { return {write_module(g.module()), {}, "", {g.fed()}}; }

TEST(Limits, EachHoldsAtItsEdge) {
  TestGraph g;
  const TensorId x = g.unary("abs", g.unary("neg", g.feed(Array(DType::f32, {10, 1}))));
  g.output(g.op("Expand", {x, g.integers(Shape{2, 10, 50})}));
  const SmallModel model = model_of(g);
  expect_edge(model, "max_file_bytes", model.file.size);
  expect_edge(model, "max_nodes", 3);
  expect_edge(model, "max_rank", 3);
  expect_edge(model, "max_tensor_bytes", 4000);
  expect_edge(model, "max_arena_bytes", g.run().arena_bytes);
  expect_edge(small_model("control"), "max_loop_iterations", 5);
  expect_edge(small_model("control"), "max_nesting_depth", 1);
}

TEST(Limits, HoldForAnInputThatTheModelLeavesOpen) {
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {});
  g[x].has_shape = false;
  g.output(g.op("Shape", {x}));
  const SmallModel model{write_module(g.module()), {}, "", {{Array(DType::f32, {5, 5, 2})}}};
  expect_edge(model, "max_rank", 3);
  expect_edge(model, "max_tensor_bytes", 200);
}

TEST(Limits, ABudgetDoesNotLiftThatOfTheArena) {
  TestGraph g;
  g.output(g.unary("neg", g.feed(Array(DType::f32, {1000}))));
  Module module = g.module();
  module.memory_budget = 1 << 30;
  SmallModel model{write_module(module), {}, "", {g.fed()}};
  expect_edge(model, "max_arena_bytes", g.run().arena_bytes);
  model.settings["memory_budget"] = "2GiB";
  expect_edge(model, "max_arena_bytes", g.run().arena_bytes);
}

TEST(Limits, ThatOfTheArenaHoldsForTheStateToo) {
  for (const bool shared : {false, true}) {
    TestGraph g;
    const TensorId x = g.feed(Array(DType::f32, {1000}));
    for (int key = 0; key < 50; ++key) {
      g.op_n("PersistentOutputStorage", {x}, 0, {{"share_key", shared ? key : -1}});
    }
    g.output(g.unary("neg", x));
    EXPECT_EQ(outcome(model_of(g), "max_arena_bytes", 199'000), Status::limit_exceeded);
    EXPECT_EQ(outcome(model_of(g), "max_arena_bytes", 1 << 20), Status::ok);
  }
}

TEST(Limits, ThatOfTheWeightsHoldsForAllPackingsAndForXnnpacksTables) {
  TestGraph g;
  const TensorId x = g.feed(Array(DType::f32, {8, 64}));
  for (const unsigned seed : {1, 2})
    g.output(g.op("MatMul", {x, g.weights(Random(seed).array({64, 192}))}));
  SmallModel products = model_of(g);
  products.settings["kernels"] = "skiff";
  constexpr size_t kEach = 64 * 192 * sizeof(float);
  EXPECT_EQ(outcome(products, "max_weight_bytes", 2 * kEach - 1), Status::limit_exceeded);
  EXPECT_EQ(outcome(products, "max_weight_bytes", 3 * kEach), Status::ok);

  TestGraph image;
  image.output(image.op("Conv", {image.feed(Array(DType::f32, {1, 8, 64, 64})),
                                 image.weights(Array(DType::f32, {8, 8, 3, 3}))}));
  SmallModel convolution = model_of(image);
  convolution.settings["kernels"] = "xnnpack";
  EXPECT_EQ(outcome(convolution, "max_weight_bytes", 50'000), Status::limit_exceeded);
  EXPECT_EQ(outcome(convolution, "max_weight_bytes", 500'000), Status::ok);
}

TEST(Limits, WhatIsTooMuchToFoldIsComputedInTheRun) {
  TestGraph g;
  const TensorId constant = g.unary("tanh", g.weights(Random(1).array({1000})));
  g.output(g.binary("add", g.feed(Array(DType::f32, {1000})), constant));
  const SmallModel model = model_of(g);
  for (const size_t work : {3999, 4000}) {
    const Handle<skiff_session> session = kClient.open(
        kClient.load(model.file, {{"max_fold_work", text(work)}, {"optimize", "off"}}));
    kClient.play(session.get(), model);
    EXPECT_EQ(kClient.kernels(session.get()).find("unary") != std::string::npos, work < 4000);
  }
}

TEST(Limits, LargeWeightsRaiseOnlyTheDefaultLimitOnFolding) {
  constexpr int64_t kDefault = int64_t{1} << 36, kBytes = 1 << 22, kCopies = 512;
  const Constant shared(Buffer::zeroed(kBytes));
  TestGraph g;
  for (int copy = 0; copy < kCopies; ++copy) g.output(g.constant(DType::u8, {kBytes}, shared));
  const auto limit_for = [&](const Options& options) {
    return Model(g.module(), options).options().limits.most_fold_work();
  };
  EXPECT_EQ(limit_for({}), 64 * kBytes * kCopies);
  EXPECT_EQ(limit_for({.limits = {.fold_work = kDefault}}), kDefault);
}

TEST(Cancel, EndsAPrepareThatFoldsForLong) {
  TestGraph g;
  const TensorId ones = g.op("Expand", {g.scalar(1), g.integers(Shape{3000, 3000})});
  const TensorId sum = g.reduce("sum", g.op("MatMul", {ones, ones}), {0, 1}, false);
  g.output(g.binary("add", g.input("x", DType::f32, {kUnknownExtent}), sum));
  const Blob file = write_module(g.module());
  const Handle<skiff_session> session = kClient.open(kClient.load(file));
  kClient.feed(session.get(), {floats({1}, {0})});
  for (const auto call : {skiff_session_prepare, skiff_session_run}) {
    std::atomic<skiff_status> status{SKIFF_BUSY};
    std::thread preparer([&] { status = call(session.get()); });
    while (status == SKIFF_BUSY) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      skiff_session_cancel(session.get());
    }
    preparer.join();
    EXPECT_EQ(status, SKIFF_CANCELLED);
  }
}

TEST(Cancel, AndTheDeadlineDoNotOutlastTheirRun) {
  const Blob file = counting_loop();
  const Handle<skiff_session> session = kClient.open(
      kClient.load(file, {{"max_loop_iterations", "1000000000000000"}, {"deadline_ms", "200"}}));
  kClient.feed(session.get(), {Array(DType::i64, {}, {1e15}), floats({1}, {0})});
  EXPECT_TRUE(refused(skiff_session_run(session.get()), "deadline", SKIFF_CANCELLED));
  skiff_session_cancel(session.get());
  kClient.feed(session.get(), {Array(DType::i64, {}, {1}), floats({1}, {0})});
  EXPECT_EQ(skiff_session_run(session.get()), SKIFF_OK);
}

}  // namespace
}  // namespace skiff::testing
