// Threads that are not there: workers that get no core, and all that a forked child has lost.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "platform/fork.h"
#include "runtime/schedule/weight_store.h"
#include "test/faults/shortage.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

constexpr double kWorthAllThreads = 1e8;

// Ends the process where a test would hang.
struct Watchdog {
  Watchdog() { alarm(60); }
  ~Watchdog() { alarm(0); }
};

// Returns once each of the pool's threads has been inside one job at the same time.
std::vector<pthread_t> gather(const ThreadPool& pool) {
  std::vector<pthread_t> threads(static_cast<size_t>(pool.threads()));
  std::atomic<size_t> arrived{0};
  pool.for_each(threads.size(), kWorthAllThreads, [&](size_t, size_t thread) {
    threads[thread] = pthread_self();
    ++arrived;
    while (arrived < threads.size()) usleep(100);
  });
  return threads;
}

bool visits_each_item_once(const ThreadPool& pool) {
  std::vector<int> visits(37);
  pool.for_each(visits.size(), kWorthAllThreads, [&](size_t index, size_t) { ++visits[index]; });
  return visits == std::vector<int>(37, 1);
}

std::atomic<bool> holds_workers{false};
std::atomic<int> held_workers{0};

void hold_worker(int /*signal*/) {
  ++held_workers;
  while (holds_workers) usleep(100);
  --held_workers;
}

TEST(AbsentWorkers, AreNotWaitedForAndComeBack) {
  const Watchdog watchdog;
  const ThreadPool pool(4);
  const std::vector<pthread_t> threads = gather(pool);
  const auto before = std::signal(SIGUSR1, hold_worker);
  holds_workers = true;
  for (int absent = 1; absent < 4; ++absent) {
    pthread_kill(threads[static_cast<size_t>(absent)], SIGUSR1);
    while (held_workers < absent) usleep(100);
    // More jobs than the pool's numbers for them can tell apart.
    for (int job = 0; job < 20'000; ++job) ASSERT_TRUE(visits_each_item_once(pool));
  }
  holds_workers = false;
  for (int job = 0; job < 1000; ++job) ASSERT_TRUE(visits_each_item_once(pool));
  EXPECT_EQ(gather(pool), threads);
  std::signal(SIGUSR1, before);
}

bool holds_in_a_child(FunctionRef<bool()> check) {
  const pid_t child = fork();
  if (child == 0) {
    const Watchdog watchdog;
    try {
      _exit(check() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Fork, APoolGetsItsWorkersAgainInEachGeneration) {
  auto pool = std::make_unique<ThreadPool>(3);
  const auto works = [&] { return gather(*pool).size() == 3 && visits_each_item_once(*pool); };
  const auto ends = [&] {
    pool.reset();
    return true;
  };
  // The workers are spinning in the first round, and asleep in the second.
  for (const useconds_t pause : {0, 20'000}) {
    ASSERT_TRUE(works());
    usleep(pause);
    EXPECT_TRUE(holds_in_a_child([&] { return works() && holds_in_a_child(works) && ends(); }));
    EXPECT_TRUE(holds_in_a_child(ends));
  }
  EXPECT_TRUE(works());
}

TEST(Fork, APoolRunsWithoutTheWorkersThatCannotStartAgain) {
  auto pool = std::make_unique<ThreadPool>(3);
  for (const int64_t failing : {0, 1}) {
    EXPECT_TRUE(holds_in_a_child([&] {
      plan_shortage(Shortage::one_thread, failing);
      set_watching(true);
      const bool is_right = visits_each_item_once(*pool);
      pool.reset();
      return is_right && take_failure();
    }));
  }
}

TEST(Fork, SessionsGiveTheirResultsInTheChild) {
  const Client client{};
  for (const std::string& name : small_model_names()) {
    SmallModel small = small_model(name);
    small.settings["threads"] = "2";
    const Handle<skiff_model> model = client.load(small.file, small.settings);
    const std::string expected = client.play(client.open(model).get(), small);
    Handle<skiff_session> session = client.open(model);
    EXPECT_TRUE(holds_in_a_child([&] {
      return client.play(session.get(), small) == expected &&
             skiff_session_destroy(session.release()) == SKIFF_OK;
    })) << name;
  }
}

// Calls `work` over and over on another thread.
class Background {
 public:
  explicit Background(std::function<void()> work)
      : thread_([this, repeated = std::move(work)] {
          while (!is_over_) repeated();
        }) {}
  ~Background() {
    is_over_ = true;
    thread_.join();
  }

 private:
  std::atomic<bool> is_over_{false};
  std::thread thread_;
};

TEST(Fork, WaitsWhileAnotherThreadPacksWeights) {
  const Watchdog watchdog;
  WeightStore store{Limits{}};
  const Key key = Key::of_bytes("key", 3);
  std::atomic<bool> is_packing{false};
  std::thread packer([&] {
    store.get(key, false, [&] {
      is_packing = true;
      usleep(50'000);
      store.find(key);  // locks again, while the fork waits
      return Blob::copy_of("packed", 6);
    });
  });
  while (!is_packing) usleep(100);
  EXPECT_TRUE(holds_in_a_child([&] { return store.find(key).size == 6; }));
  packer.join();
}

std::atomic<bool> is_making{false};

int make_slowly() {
  if (!is_making.exchange(true)) usleep(50'000);
  return 7;
}

TEST(Fork, AChildMakesWhatAnotherThreadWasMaking) {
  const int* theirs = nullptr;
  std::thread maker([&] { theirs = &made_once<make_slowly>(); });
  while (!is_making) usleep(100);
  EXPECT_TRUE(holds_in_a_child([] { return made_once<make_slowly>() == 7; }));
  const int* ours = &made_once<make_slowly>();
  maker.join();
  EXPECT_EQ(ours, theirs);
}

TEST(Fork, MayComeWhileOtherThreadsLoadAndRun) {
  const Watchdog watchdog;
  const Client client{};
  for (const char* name : {"large", "xnnpack"}) {
    SmallModel small = small_model(name);
    small.settings["threads"] = "2";
    const auto load = [&] { return client.load(small.file, small.settings); };
    const Handle<skiff_model> model = load();
    const Handle<skiff_session> running = client.open(model);
    const std::string expected = client.play(running.get(), small);
    const Background loader([&] { client.open(load()); });
    const Background opener([&] { client.play(client.open(model).get(), small); });
    const Background runner([&] { client.run(running.get()); });
    for (int turn = 0; turn < 20; ++turn) {
      ASSERT_TRUE(holds_in_a_child([&] {
        // A call that was under way never ends here, so its session stays busy.
        const skiff_status status = skiff_session_run(running.get());
        return (status == SKIFF_OK || status == SKIFF_BUSY) &&
               skiff_session_destroy(running.get()) == status &&
               client.play(client.open(model).get(), small) == expected &&
               client.play(client.open(load()).get(), small) == expected;
      })) << name;
    }
  }
}

}  // namespace
}  // namespace skiff::testing
