// Uses skiff.hpp as an app does. test/python/test_bindings.py builds it, and starts it in a folder
// with the demo's files and the model with two signatures as its argument.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <skiff.hpp>
#include <utility>

namespace {

using Three = std::array<float, 3>;

void expect(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

template <class Action>
void expect_failure(skiff_status status, const char* words, Action action) {
  try {
    action();
  } catch (const skiff::Error& error) {
    const bool says_so = std::string(error.what()).find(words) != std::string::npos;
    return expect(error.status() == status && says_so, error.what());
  }
  expect(false, words);
}

template <class Range, class = void>
constexpr bool kBinds = false;
template <class Range>
constexpr bool
    kBinds<Range, decltype(std::declval<skiff::Session>().bind_input(0, std::declval<Range>()))> =
        true;
static_assert(kBinds<Three&> && kBinds<const Three&> && !kBinds<Three> && !kBinds<const Three>);

void signatures_share_state(const std::string& path) {
  const skiff::Model model(path.c_str(), {});
  expect(model.entries() == std::vector<std::string>{"add", "peek"}, "entries");
  expect(model.metadata("input_alias/add/amount") && !model.metadata("none"), "metadata");
  const std::vector<std::string> keys = model.metadata_keys();
  expect(keys.size() == 4 && keys[0] == "input_alias/add/amount", "keys");
  expect(model.input_count() == 1 && model.output_count(1) == 1 && model.input_count(2) == 0,
         "counts");
  expect(model.input_info(0).bytes == 12 && model.output_info(1, 0).dims[0] == 3, "shapes");
  expect(std::string(model.output_info(1, 0).name) == model.metadata("output_alias/peek/product"),
         "the output of another entry");
  expect_failure(SKIFF_INVALID_ARGUMENT, "no input 1", [&] { model.input_info(1); });
  skiff::Session add(model);
  skiff::Session peek(model, skiff::Options().set("entry", "peek"));
  peek.share_state(add);

  const Three amount{1, 2, 3};
  Three total{};
  add.bind_input(add.find_input("amount"), amount.data(), amount.size());
  add.bind_output(add.find_output("sum"), total.data(), total.size());
  add.run();
  add.unbind_output(0);
  const std::vector<std::byte> saved = add.save_state();
  add.run();
  expect(total == amount && add.output<float>(0)[2] == 6, "only one run wrote the buffer");
  expect(!add.input_is_state(0) && add.report().empty(), "facts");

  peek.set_input(0, Three{10, 10, 10});
  peek.run();
  expect(peek.output<float>(0)[2] == 60, "shared");
  add.restore_state(saved);
  peek.run();
  expect(peek.output<float>(0)[2] == 30, "restored");
  expect_failure(SKIFF_INVALID_ARGUMENT, "float32, not int32", [&] { peek.output<int32_t>(0); });
}

void works_in_a_lent_arena() {
  skiff::Session session(skiff::Model("model.ms"));
  expect(session.step_count() > 0 && session.step_info(0).kernel[0] != '\0', "steps");

  const std::array<uint8_t, 3> red{255, 0, 0};
  const skiff_frame frame{sizeof frame, SKIFF_PIXELS_RGB, 1, 1, red.data(), red.size()};
  std::vector<float> image(session.input_info(0).bytes / sizeof(float));
  session.frame_to_input(frame, 0, image);
  expect(image.front() > 0.999F && image.back() == 0, "a red picture");
  std::vector<uint8_t> levels(session.input_info(0).bytes);
  expect_failure(SKIFF_INVALID_ARGUMENT, "not uint8",
                 [&] { session.frame_to_input(frame, 0, levels); });
  session.bind_input(0, image);
  session.run();
  const float expected = session.output<float>(0)[0];

  alignas(64) static std::byte arena[1 << 20];
  expect_failure(SKIFF_INVALID_ARGUMENT, "aligned", [&] { session.set_arena(arena + 1, 4096); });
  session.set_arena(arena, sizeof arena);
  skiff::Session moved = std::move(session);
  moved.run();
  const skiff::View<float> scores = moved.output<float>(0);
  const void* place = scores.data();
  expect(scores[0] == expected && moved.memory_info().own_arena_bytes == 0, "the same result");
  expect(place >= std::begin(arena) && place < std::end(arena), "the result lies in the arena");
}

void letterboxes() {
  skiff::Session session(skiff::Model("model.ms"));
  const std::array<uint8_t, 2> white{255, 255};
  skiff_frame frame{sizeof frame, SKIFF_PIXELS_GREY, 2, 1, white.data(), white.size()};
  frame.fit = SKIFF_FIT_LETTERBOX;
  std::vector<float> image(session.input_info(0).bytes / sizeof(float));
  session.frame_to_input(frame, 0, image);
  expect(image[8 * 32 - 1] == 0 && image[8 * 32] > 0.999F, "eight rows of padding");
  std::array<float, 4> points{0, 0, 32, 24};
  std::array<float, 4> box = points;
  session.points_to_frame(frame, 0, points);
  session.boxes_to_frame(frame, 0, box);
  expect(points == std::array<float, 4>{0, -0.5F, 2, 1}, "points");
  expect(box == std::array<float, 4>{0, 0, 2, 1}, "a clipped box");
  Three odd{};
  expect_failure(SKIFF_INVALID_ARGUMENT, "multiple of 2",
                 [&] { session.points_to_frame(frame, 0, odd); });
}

}  // namespace

int main(int, char** argv) {
  try {
    signatures_share_state(argv[1]);
    works_in_a_lent_arena();
    letterboxes();
    expect_failure(SKIFF_IO_ERROR, "No such file", [] { skiff::Model("none.ms"); });
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
