// Threads take their work as they come to it.
#include "kernels/tiling.h"

#include <atomic>
#include <thread>

#include "test/support/harness.h"

#ifdef __linux__
#include "test/support/core_choice.h"
#endif

namespace skiff::testing {
namespace {

TEST(Tiling, CoversEveryElementOnceAndNeverSharesASlot) {
  Random random(1);
  const auto size = [&](int64_t most) { return static_cast<size_t>(random.between(1, most)); };
  for (int round = 0; round < 300; ++round) {
    const ThreadPool pool(static_cast<int>(random.one_of({1, 2, 3, 4, 6})));
    const ProductGrid grid{.images = size(3),
                           .rows = size(random.chance() ? 9 : 700),
                           .row_granule = random.chance() ? 0 : size(30),
                           .columns = size(900),
                           .panel_columns = 16};
    const size_t panels = (grid.columns + 15) / 16;
    const auto work =
        static_cast<double>(random.one_of({1000, 400'000, 90'000'000, 40'000'000'000}));
    std::vector<std::atomic<int>> visits(grid.images * grid.rows * panels);
    std::vector<std::atomic<bool>> is_in_use(static_cast<size_t>(pool.threads_for(work)));
    for_tiles(pool, grid, work, [&](const Tile& tile, size_t slot) {
      EXPECT_FALSE(is_in_use.at(slot).exchange(true));
      EXPECT_TRUE(tile.first_row < tile.last_row && tile.first_panel < tile.last_panel);
      EXPECT_EQ(tile.first_row % std::max<size_t>(grid.row_granule, 1), 0U);
      for (size_t row = tile.first_row; row < tile.last_row; ++row) {
        for (size_t panel = tile.first_panel; panel < tile.last_panel; ++panel)
          ++visits.at((tile.image * grid.rows + row) * panels + panel);
      }
      is_in_use[slot] = false;
    });
    ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), std::ssize(visits)) << round;
  }
}

// If the others did not take its part, the stalled thread would wait for good.
TEST(Tiling, AStalledThreadKeepsOnlyWhatItHasBegun) {
  constexpr size_t kCount = 240;
  const ThreadPool pool(2);
  std::atomic<size_t> done{0}, kept{0};
  pool.for_ranges(kCount, 1e9, [&](size_t begin, size_t end, size_t) {
    if (size_t none = 0; kept.compare_exchange_strong(none, end - begin)) {
      for (int waits = 0; done + kept < kCount && waits < 30'000; ++waits)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      EXPECT_EQ(done + kept, kCount);
    }
    done += end - begin;
  });
  EXPECT_LE(kept, kCount / 6);
}

#ifdef __linux__
// On one core, the first thread to run takes most of the others' pieces.
TEST(Tiling, AChainGivesTheSameBitsWhoeverTakesItsPieces) {
  Random random(2);
  TestGraph graph;
  TensorId y = graph.feed(random.array({2, 96, 200, 4}));
  const auto convolve = [&](const Shape& weights, int64_t groups, int64_t stride) {
    y = graph.op("Conv", {y, graph.weights(random.array(weights))},
                 {{"data_layout", "N*C"},
                  {"pad_mode", "same_upper"},
                  {"groups", groups},
                  {"strides", stride}});
  };
  convolve({64, 4, 1, 1}, 1, 1);
  convolve({64, 1, 3, 3}, 64, 1);
  convolve({64, 1, 3, 3}, 64, 2);
  convolve({4, 64, 1, 1}, 1, 1);
  graph.output(y);
  const Outcome expected = graph.run({.threads = 1});

  const CoreChoice cores;
  cores.move_to(0);
  for (const int threads : {2, 3}) {
    const Outcome outcome = graph.run({.threads = threads});
    EXPECT_EQ(outcome.ops[0], "Stream");
    EXPECT_TRUE(near(outcome.outputs[0], expected.outputs[0], 0));
  }
}
#endif

}  // namespace
}  // namespace skiff::testing
