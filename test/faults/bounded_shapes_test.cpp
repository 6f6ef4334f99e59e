// Within declared bounds, a prepared session makes no request for memory, whatever the shapes.
#include "test/faults/shortage.h"
#include "test/support/open_models.h"

namespace skiff::testing {
namespace {

// `draw` gives each input its shape.
void expect_no_allocation(const Module& module, Options options,
                          const std::function<std::vector<Shape>(Random&)>& draw) {
  Random random(1);
  const Array elements = random.array({1 << 16});
  const auto model = std::make_shared<const Model>(module, Options{});
  for (const int threads : {1, 2}) {
    options.threads = threads;
    Session session(model, options);
    const size_t arena = session.own_arena_bytes();
    for (int turn = 0; turn < 1000; ++turn) {
      const std::vector<Shape> shapes = draw(random);
      plan_shortage(Shortage::all_allocations, 0);
      set_watching(true);
      try {
        for (size_t index = 0; index < shapes.size(); ++index) {
          const TensorView input{elements.address(turn), DType::f32, shapes[index]};
          turn % 2 == 0 ? session.set_input(index, input) : session.bind_input(index, input);
        }
        session.run();
      } catch (const std::exception&) {
        set_watching(false);
      }
      set_watching(false);
      ASSERT_FALSE(take_failure()) << text(shapes[0]) << " on " << threads;
      ASSERT_TRUE(session.has_results());
    }
    EXPECT_EQ(session.compiles(), 1);
    EXPECT_EQ(session.own_arena_bytes(), arena);
  }
}

TEST(BoundedShapes, PicturesAllocateNothing) {
  Options options;
  options.largest_shapes["x"] = {1, 3, 96, 128};
  const auto draw = [](Random& random) {
    return std::vector<Shape>{{1, 3, random.between(1, 96), random.between(1, 128)}};
  };
  expect_no_allocation(pyramid_network(), options, draw);
  options.memory_budget = 1600 << 10;  // which takes chains
  expect_no_allocation(pyramid_network(), options, draw);
}

TEST(BoundedShapes, SentencesAllocateNothing) {
  Options options;
  options.largest_shapes = {{"x", {4, 128, 32}}, {"mask", {4, 128}}};
  expect_no_allocation(encoder_network(), options, [](Random& random) {
    const int64_t batch = random.between(1, 4), length = random.between(1, 128);
    return std::vector<Shape>{{batch, length, 32}, {batch, length}};
  });
}

TEST(BoundedShapes, CountsAllocateNothing) {
  Options options;
  options.largest_shapes["x"] = {200, 4};
  const auto draw = [](Random& random) { return std::vector<Shape>{{random.between(1, 200), 4}}; };
  expect_no_allocation(counting_network(), options, draw);
  options.largest_shapes["x"] = {100'000, 4};
  options.largest_extents["kept"] = 200;
  expect_no_allocation(counting_network(), options, draw);
}

}  // namespace
}  // namespace skiff::testing
