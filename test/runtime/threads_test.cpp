// What threads may do at once. These tests say most under ThreadSanitizer.
#include <atomic>
#include <thread>

#include "platform/interruption.h"
#include "runtime/format/writer.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(work, index);
  for (std::thread& thread : threads) thread.join();
}

TEST(Threads, SessionsOfOneModelComeAndGo) {
  const Client client{};
  for (const std::string& name : small_model_names()) {
    const SmallModel small = small_model(name);
    const std::string expected =
        client.play(client.open(client.load(small.file, small.settings)).get(), small);
    const Handle<skiff_model> model = client.load(small.file, small.settings);
    on_threads(4, [&](int) {
      for (int turn = 0; turn < 5; ++turn) {
        EXPECT_TRUE(client.play(client.open(model).get(), small) == expected) << name;
      }
    });
  }
}

// The padding of a strided window follows the extents, and so do its packing and the constant.
TEST(Threads, NewShapesAddPackingsWhileOthersRunAndTheModelGoes) {
  Random random(1);
  TestGraph g;
  TensorId x = g.input("x", DType::f32, {1, kUnknownExtent, kUnknownExtent, 16});
  const TensorId extents = g.reshape(g.cast(g.op("Shape", {x}), DType::f32), {4, 1});
  for (const int64_t stride : {1, 2}) {
    x = g.op("Conv", {x, g.weights(random.array({stride == 1 ? 16 : 4, 3, 3, 16}))},
             {{"strides", stride},
              {"pad_mode", "same_upper"},
              {"data_layout", "N*C"},
              {"kernel_layout", "O*I"}});
  }
  g.output(g.op("MatMul", {x, extents}));
  const Blob file = write_module(g.module());
  std::vector<Array> inputs;
  for (int64_t side = 3; side < 27; side += 3) inputs.push_back(random.array({1, side, side, 16}));

  const Client client{};
  for (const char* kernels : {"skiff", "xnnpack"}) {
    const TemporaryFolder folder;
    // With that policy each shape has a plan of its own, and the same bits in each session.
    Settings settings{{"kernels", kernels}, {"threads", "2"}, {"policy", "reproducible"}};
    const Handle<skiff_session> alone = client.open(client.load(file, settings));
    std::vector<std::string> expected;
    for (const Array& input : inputs) {
      client.feed(alone.get(), {input});
      expected.push_back(client.run(alone.get()));
    }
    settings["cache"] = folder.path;
    Handle<skiff_model> model = client.load(file, settings);
    std::vector<Handle<skiff_session>> sessions(4);
    for (Handle<skiff_session>& session : sessions) session = client.open(model);
    on_threads(4, [&](int thread) {
      const Handle<skiff_session> session = std::move(sessions[thread]);
      if (thread == 0) model.reset();
      for (size_t turn = 0; turn < inputs.size(); ++turn) {
        const size_t index = (turn + 2 * static_cast<size_t>(thread)) % inputs.size();
        client.feed(session.get(), {inputs[index]});
        EXPECT_TRUE(client.run(session.get()) == expected[index]) << kernels << " " << index;
      }
    });
    EXPECT_EQ(folder.names().size(), 1U);
  }
}

// A session that is in the middle of a run on another thread, until the end of the test.
class RunningSession : public ::testing::Test {
 protected:
  void start() {
    client.feed(session.get(), {Array(DType::i64, {}, {1e15}), floats({1}, {0})});
    runner = std::thread([this] {
      while (outcome == SKIFF_BUSY) outcome = skiff_session_run(session.get());
      EXPECT_STREQ(skiff_last_error(), "the run was cancelled");
    });
    while (skiff_session_prepare(session.get()) == SKIFF_OK) std::this_thread::yield();
  }
  void TearDown() override {
    while (outcome == SKIFF_BUSY) skiff_session_cancel(session.get());
    runner.join();
    EXPECT_EQ(outcome, SKIFF_CANCELLED);
    client.feed(session.get(), {Array(DType::i64, {}, {0}), floats({1}, {0})});
    EXPECT_EQ(client.run(session.get()), std::string(4, '\0'));
  }

  const Client client{};
  const Blob file = counting_loop();
  const Handle<skiff_model> model =
      client.load(file, {{"max_loop_iterations", "1000000000000000"}});
  const Handle<skiff_session> session = client.open(model);
  std::atomic<skiff_status> outcome{SKIFF_BUSY};
  std::thread runner;
};

TEST_F(RunningSession, TellsEveryOtherCallThatItIsBusy) {
  start();
  skiff_session* const s = session.get();
  const Handle<skiff_session> other = client.open(model);
  float value = 0;
  size_t count = 0;
  int flag = 0;
  const void* data = nullptr;
  const char* report = nullptr;
  const skiff_tensor_info* tensor = nullptr;
  const skiff_memory_info* memory = nullptr;
  const skiff_step_info* step = nullptr;
  for (const skiff_status status : {skiff_session_run(s),
                                    skiff_session_destroy(s),
                                    skiff_session_input_info(s, 0, &tensor),
                                    skiff_session_output_info(s, 0, &tensor),
                                    skiff_session_set_input_shape(s, 0, nullptr, 0),
                                    skiff_session_set_input(s, 1, SKIFF_FLOAT32, &value, 4),
                                    skiff_session_bind_input(s, 1, SKIFF_FLOAT32, &value, 4),
                                    skiff_session_bind_output(s, 0, &value, 4),
                                    skiff_session_output_data(s, 0, &data, nullptr),
                                    skiff_session_copy_output(s, 0, &value, 4),
                                    skiff_session_output_produced(s, 0, &flag),
                                    skiff_session_report(s, &report),
                                    skiff_session_reset_state(s),
                                    skiff_session_save_state(s, nullptr, 0, &count),
                                    skiff_session_restore_state(s, &value, 4),
                                    skiff_session_share_state(s, other.get()),
                                    skiff_session_share_state(other.get(), s),
                                    skiff_session_set_arena(s, nullptr, 0),
                                    skiff_session_memory_info(s, &memory),
                                    skiff_session_step_count(s, &count),
                                    skiff_session_step_info(s, 0, &step)}) {
    EXPECT_TRUE(refused(status, "another thread", SKIFF_BUSY));
  }
  EXPECT_EQ(skiff_session_find_input(s, "x", &count), SKIFF_OK);
  EXPECT_EQ(skiff_session_prepare(other.get()), SKIFF_OK);
}

TEST_F(RunningSession, KeepsThoseThatShareItsStateBusyToo) {
  Handle<skiff_session> other = client.open(model);
  EXPECT_EQ(skiff_session_share_state(other.get(), session.get()), SKIFF_OK);
  start();
  // The runner has taken the session, and is about to take the state.
  skiff_status status = SKIFF_OK;
  while ((status = skiff_session_reset_state(other.get())) == SKIFF_OK) std::this_thread::yield();
  EXPECT_TRUE(refused(status, "shares its state", SKIFF_BUSY));
  EXPECT_EQ(skiff_session_destroy(other.release()), SKIFF_OK);
}

TEST(Threads, TwoThatFightOverASessionNeverSpoilIt) {
  const SmallModel small = small_model("xnnpack");
  const Client client{};
  const Handle<skiff_session> session = client.open(client.load(small.file, small.settings));
  client.feed(session.get(), small.rounds[0]);
  const std::string expected = client.run(session.get());
  on_threads(2, [&](int) {
    std::string output(expected.size(), '\0');
    const auto take_turn = [](ApiCall call) {
      skiff_status status = SKIFF_BUSY;
      while ((status = call()) == SKIFF_BUSY) std::this_thread::yield();
      return status;
    };
    for (int turn = 0; turn < 200; ++turn) {
      ASSERT_EQ(take_turn([&] { return skiff_session_run(session.get()); }), SKIFF_OK);
      ASSERT_EQ(take_turn([&] {
                  return skiff_session_copy_output(session.get(), 0, output.data(), output.size());
                }),
                SKIFF_OK);
      ASSERT_TRUE(output == expected);
    }
  });
}

TEST(ThreadPool, SharedOnesOfOneSizeHaveTheSameWorkers) {
  auto first = std::make_unique<ThreadPool>(3, true);
  const ThreadPool second(3, true), other_size(2, true), apart(3);
  EXPECT_EQ(first->handle(), second.handle());
  EXPECT_NE(first->handle(), other_size.handle());
  EXPECT_NE(first->handle(), apart.handle());
  first.reset();
  on_threads(3, [&](int index) {
    const ThreadPool own(3, true);
    std::vector<int> visits(500);
    for (int job = 0; job < 50; ++job) {
      (index == 0 ? second : own).for_ranges(500, 1e9, [&](size_t begin, size_t end, size_t) {
        for (size_t at = begin; at < end; ++at) ++visits[at];
      });
    }
    EXPECT_EQ(visits, std::vector<int>(500, 50));
  });
}

TEST(ThreadPool, CutsALongJobIntoSlicesAndStopsWhenInterrupted) {
  for (const int threads : {1, 3}) {
    const ThreadPool pool(threads);
    std::vector<int> visits(1000);
    std::atomic<int> slices{0};
    int last_slice = INT32_MAX;
    const auto stop = [&] { require_argument(slices < last_slice, "stopped"); };
    const Interruptible::Check check(stop);
    const Interruptible interruptible(&check);
    const auto job = [&] {
      slices = 0;
      pool.for_ranges(visits.size(), 90 * kWorkPerSlice, [&](size_t begin, size_t end, size_t) {
        ++slices;
        for (size_t index = begin; index < end; ++index) ++visits[index];
      });
    };
    job();
    EXPECT_EQ(visits, std::vector<int>(1000, 1));
    EXPECT_GT(slices, 80);
    last_slice = 10;
    EXPECT_TRUE(fails_with("stopped", job));
    EXPECT_LT(slices, 10 + threads);
  }
}

}  // namespace
}  // namespace skiff::testing
