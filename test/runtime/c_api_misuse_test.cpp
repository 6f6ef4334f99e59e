// Every function of skiff.h, with what a careless caller passes.
#include <cstring>
#include <fstream>

#include "test/support/client.h"

namespace skiff::testing {
namespace {

// Stands for a pointer to any type.
struct Pointer {
  template <class T>
  operator T*() const {
    return static_cast<T*>(address);
  }
  void* address;
};

class Misuse : public ::testing::Test {
 protected:
  void SetUp() override { expected = client.play(session, small); }
  // The session is none the worse.
  void TearDown() override {
    EXPECT_EQ(skiff_session_reset_state(session), SKIFF_OK);
    EXPECT_TRUE(client.play(session, small) == expected);
  }

  // Each of these calls has `p` for one pointer to a type that needs alignment.
  std::vector<skiff_status> with_typed(Pointer p) {
    const skiff_frame frame = grey_frame();
    return {skiff_options_create(p),
            skiff_options_set(p, "threads", "1"),
            skiff_options_set_int(p, "threads", 1),
            skiff_model_load_file("model.ms", nullptr, p),
            skiff_model_load_memory(small.file.data, small.file.size, nullptr, p),
            skiff_model_load_descriptor(0, 0, 0, nullptr, p),
            skiff_session_create(p, nullptr, room),
            skiff_session_create(model.get(), nullptr, p),
            skiff_session_cancel(p),
            skiff_session_find_input(p, "frame", room),
            skiff_session_find_input(session, "frame", p),
            skiff_session_find_output(p, "longer", room),
            skiff_session_find_output(session, "longer", p),
            skiff_session_input_info(session, 0, p),
            skiff_session_output_info(session, 0, p),
            skiff_session_set_input_shape(session, 0, p, 2),
            skiff_session_output_data(session, 0, p, nullptr),
            skiff_session_output_produced(session, 0, p),
            skiff_session_report(session, p),
            skiff_session_input_is_state(p, 0, room),
            skiff_session_input_is_state(session, 0, p),
            skiff_session_save_state(session, nullptr, 0, p),
            skiff_session_share_state(session, p),
            skiff_session_memory_info(session, p),
            skiff_session_plan_info(session, p),
            skiff_session_step_count(session, p),
            skiff_session_step_info(session, 0, p),
            skiff_model_input_info(p, 0, 0, room),
            skiff_model_input_info(model.get(), 0, 0, p),
            skiff_model_output_info(p, 0, 0, room),
            skiff_model_output_info(model.get(), 0, 0, p),
            skiff_points_to_frame(p, &picture, room, 1),
            skiff_points_to_frame(&frame, p, room, 1),
            skiff_points_to_frame(&frame, &picture, p, 1),
            skiff_boxes_to_frame(&frame, &picture, p, 1),
            skiff_frame_to_input(p, &picture, room, 16),
            skiff_frame_to_input(&frame, p, room, 16)};
  }

  // Each call that takes a session for itself, and an index where it has one.
  std::vector<skiff_status> by_index(skiff_session* s, size_t index) {
    return {skiff_session_input_info(s, index, room),
            skiff_session_output_info(s, index, room),
            skiff_session_set_input_shape(s, index, kDims, 2),
            skiff_session_set_input(s, index, SKIFF_FLOAT32, room, 8),
            skiff_session_bind_input(s, index, SKIFF_FLOAT32, room, 8),
            skiff_session_bind_output(s, index, room, 64),
            skiff_session_output_data(s, index, room, nullptr),
            skiff_session_copy_output(s, index, room, 64),
            skiff_session_output_produced(s, index, room),
            skiff_session_input_is_state(s, index, room),
            skiff_session_step_info(s, index, room)};
  }

  skiff_frame grey_frame() const {
    return {sizeof(skiff_frame), SKIFF_PIXELS_GREY, 2, 2, kDims, 4};
  }

  static void expect_all_invalid(const std::vector<skiff_status>& statuses) {
    for (size_t index = 0; index < statuses.size(); ++index) {
      EXPECT_EQ(statuses[index], SKIFF_INVALID_ARGUMENT) << "call " << index;
    }
  }

  static constexpr int64_t kDims[] = {2, 2, 1};
  const skiff_tensor_info picture{"picture", SKIFF_FLOAT32, 3, kDims, nullptr, 16};
  const Array memory{DType::u8, {256}};
  const Pointer room{memory.data};
  const SmallModel small = small_model("state");
  const Client client{};
  const Handle<skiff_model> model = client.load(small.file);
  const Handle<skiff_session> owned = client.open(model);
  skiff_session* const session = owned.get();
  std::string expected;
};

TEST_F(Misuse, NullPointers) {
  expect_all_invalid(with_typed({nullptr}));
  expect_all_invalid(by_index(nullptr, 0));
  const Handle<skiff_options> options = client.options({});
  const skiff_frame frame = grey_frame();
  skiff_model* loaded = model.get();
  skiff_session* created = session;
  expect_all_invalid({skiff_set_isa(nullptr),
                      skiff_options_set(options.get(), nullptr, "1"),
                      skiff_options_set(options.get(), "threads", nullptr),
                      skiff_options_set_int(options.get(), nullptr, 1),
                      skiff_model_load_file(nullptr, nullptr, room),
                      skiff_model_load_memory(nullptr, 8, nullptr, &loaded),
                      skiff_session_create(nullptr, nullptr, &created),
                      skiff_session_prepare(nullptr),
                      skiff_session_run(nullptr),
                      skiff_session_find_input(session, nullptr, room),
                      skiff_session_find_output(session, nullptr, room),
                      skiff_session_set_input(session, 0, SKIFF_FLOAT32, nullptr, 8),
                      skiff_session_bind_input(session, 0, SKIFF_FLOAT32, nullptr, 8),
                      skiff_session_copy_output(session, 0, nullptr, 64),
                      skiff_session_report(nullptr, room),
                      skiff_session_reset_state(nullptr),
                      skiff_session_truncate_caches(nullptr, 0),
                      skiff_session_save_state(nullptr, nullptr, 0, room),
                      skiff_session_restore_state(nullptr, room, 8),
                      skiff_session_restore_state(session, nullptr, 8),
                      skiff_session_share_state(nullptr, session),
                      skiff_session_set_arena(nullptr, nullptr, 0),
                      skiff_session_memory_info(nullptr, room),
                      skiff_session_plan_info(nullptr, room),
                      skiff_session_step_count(nullptr, room),
                      skiff_frame_to_input(&frame, &picture, nullptr, 16)});
  EXPECT_EQ(loaded, nullptr);
  EXPECT_EQ(created, nullptr);

  skiff_options_destroy(nullptr);
  skiff_model_destroy(nullptr);
  EXPECT_EQ(skiff_session_destroy(nullptr), SKIFF_OK);
  EXPECT_EQ(skiff_session_input_count(nullptr), 0U);
  EXPECT_EQ(skiff_session_output_count(nullptr), 0U);
  EXPECT_EQ(skiff_model_entry_count(nullptr), 0U);
  EXPECT_EQ(skiff_model_input_count(nullptr, 0), 0U);
  EXPECT_EQ(skiff_model_output_count(nullptr, 0), 0U);
  EXPECT_EQ(skiff_model_metadata_count(nullptr), 0U);
  EXPECT_EQ(skiff_model_metadata_key(nullptr, 0), nullptr);
  EXPECT_EQ(skiff_model_entry_name(nullptr, 0), nullptr);
  EXPECT_EQ(skiff_model_metadata(nullptr, "key"), nullptr);
  EXPECT_EQ(skiff_model_metadata(model.get(), nullptr), nullptr);
}

TEST_F(Misuse, MisalignedPointers) {
  const Pointer odd{memory.address(1)};
  expect_all_invalid(with_typed(odd));
  expect_all_invalid(by_index(odd, 0));
  EXPECT_TRUE(refused(skiff_session_output_data(session, 0, room, odd), "not aligned"));
  EXPECT_TRUE(refused(skiff_session_create(model.get(), odd, room), "not aligned"));
  EXPECT_TRUE(refused(skiff_model_load_file("model.ms", odd, room), "not aligned"));
  EXPECT_TRUE(refused(skiff_session_set_arena(session, memory.address(16), 128), "aligned"));
}

TEST_F(Misuse, IndicesAndEnumsOutOfRange) {
  for (const size_t index : {size_t{100}, SIZE_MAX}) expect_all_invalid(by_index(session, index));
  EXPECT_EQ(skiff_model_entry_name(model.get(), SIZE_MAX), nullptr);
  for (const int value : {-1, 7, 99, 256, INT32_MAX}) {
    const auto type = static_cast<skiff_type>(value);
    EXPECT_EQ(skiff_type_size(type), 0U) << value;
    EXPECT_STREQ(skiff_type_name(type), skiff_type_name(SKIFF_UNKNOWN_TYPE));
    EXPECT_TRUE(refused(skiff_session_set_input(session, 0, type, room, 8), "takes")) << value;
  }
  EXPECT_STREQ(skiff_status_name(static_cast<skiff_status>(-1)), "unknown");
  EXPECT_TRUE(refused(skiff_set_isa("sse9"), "unknown instruction set"));
  EXPECT_STRNE(skiff_isa(), "");
  EXPECT_STREQ(skiff_version(), SKIFF_VERSION_STRING);
  EXPECT_TRUE(refused(skiff_session_set_input_shape(session, 0, kDims, SIZE_MAX), "rank"));
  const int64_t huge[] = {2, INT64_MAX};
  EXPECT_TRUE(refused(skiff_session_set_input_shape(session, 1, huge, 2), "too large",
                      SKIFF_LIMIT_EXCEEDED));
}

TEST_F(Misuse, ShortBuffers) {
  const std::string saved = client.saved_state(session);
  const skiff_frame frame = grey_frame();
  skiff_frame cut = frame;
  cut.pixels_bytes = 3;
  expect_all_invalid({skiff_session_copy_output(session, 1, room, 7),
                      skiff_session_set_input(session, 0, SKIFF_FLOAT32, room, 7),
                      skiff_session_bind_input(session, 0, SKIFF_FLOAT32, room, 0),
                      skiff_session_save_state(session, memory.address(64), 8, room),
                      skiff_session_restore_state(session, saved.data(), saved.size() - 1),
                      skiff_session_set_arena(session, room, 0),
                      skiff_frame_to_input(&frame, &picture, room, 15),
                      skiff_frame_to_input(&cut, &picture, room, 16)});
  EXPECT_TRUE(refused(skiff_session_set_arena(session, room, 8), "needs", SKIFF_LIMIT_EXCEEDED));
  EXPECT_EQ(skiff_session_bind_output(session, 1, room, 7), SKIFF_OK);
  EXPECT_TRUE(refused(skiff_session_run(session), "needs 8 bytes"));
  EXPECT_EQ(skiff_session_bind_output(session, 1, memory.address(8), SIZE_MAX), SKIFF_OK);
  EXPECT_EQ(skiff_session_bind_output(session, 2, memory.address(12), 8), SKIFF_OK);
  EXPECT_TRUE(refused(skiff_session_run(session), "overlap"));
  for (const size_t index : {1, 2}) skiff_session_bind_output(session, index, nullptr, 0);
  for (size_t size = 0; size < 64; ++size) {
    EXPECT_EQ(skiff_model_load_memory(small.file.data, size, nullptr, room), SKIFF_INVALID_MODEL);
  }
}

TEST_F(Misuse, AnInfoThatTheLibraryDidNotMake) {
  const skiff_frame frame = grey_frame();
  EXPECT_EQ(skiff_frame_to_input(&frame, &picture, memory.address(1), 16), SKIFF_OK);
  std::vector<skiff_tensor_info> infos(4, picture);
  infos[0].dims = nullptr;
  infos[1].rank = -1;
  infos[2].bytes = 4;
  infos[3].name = nullptr;
  for (const skiff_tensor_info& info : infos) {
    EXPECT_EQ(skiff_frame_to_input(&frame, &info, room, 16), SKIFF_INVALID_ARGUMENT);
  }
}

TEST_F(Misuse, CallsOutOfOrder) {
  const SmallModel open = small_model("floats");
  const Handle<skiff_session> fresh = client.open(client.load(open.file));
  skiff_session* const s = fresh.get();
  expect_all_invalid({skiff_session_prepare(s), skiff_session_run(s),
                      skiff_session_set_input(s, 0, SKIFF_FLOAT32, room, 128),
                      skiff_session_bind_input(s, 0, SKIFF_FLOAT32, room, 128),
                      skiff_session_memory_info(s, room), skiff_session_step_count(s, room),
                      skiff_session_step_info(s, 0, room), skiff_session_share_state(s, session)});
  const auto expect_no_results = [&] {
    expect_all_invalid({skiff_session_output_data(s, 0, room, nullptr),
                        skiff_session_copy_output(s, 0, room, 256),
                        skiff_session_output_produced(s, 0, room)});
  };
  expect_no_results();
  // These have nothing to do yet.
  for (const skiff_status status :
       {skiff_session_cancel(s), skiff_session_reset_state(s), skiff_session_report(s, room),
        skiff_session_output_info(s, 0, room), skiff_session_share_state(s, s),
        skiff_session_set_arena(s, nullptr, 0)}) {
    EXPECT_EQ(status, SKIFF_OK);
  }
  client.play(s, open);
  client.feed(s, open.rounds[0]);
  expect_no_results();
}

// A buffer of elements, a model and a saved state may lie anywhere.
TEST(Unaligned, BuffersGiveTheSameResults) {
  const auto shifted = [](const void* data, size_t bytes) {
    const Array copy(DType::u8, {static_cast<int64_t>(bytes) + 1});
    std::memcpy(copy.data, data, bytes);
    return copy;
  };
  const Client client{};
  for (const std::string& name : small_model_names()) {
    SCOPED_TRACE(name);
    const SmallModel small = small_model(name);
    const Handle<skiff_session> usual = client.open(client.load(small.file, small.settings));
    client.feed(usual.get(), small.rounds[0]);
    const std::string expected = client.run(usual.get());
    EXPECT_NE(client.kernels(usual.get()).find(small.kernel), std::string::npos)
        << client.kernels(usual.get());

    const Array file = shifted(small.file.data, small.file.size);
    const Handle<skiff_session> session =
        client.open(client.load(Blob().slice(file.data, small.file.size), small.settings));
    client.feed(session.get(), small.rounds[0]);
    const Array& first = small.rounds[0][0];
    const Array input = shifted(first.data, first.bytes());
    const Array output(DType::u8, {(static_cast<int64_t>(expected.size()) + 4096) | 1});
    EXPECT_EQ(skiff_session_bind_input(session.get(), 0, static_cast<skiff_type>(first.type),
                                       input.data, first.bytes()),
              SKIFF_OK);
    EXPECT_EQ(skiff_session_bind_output(session.get(), 0, output.data, output.bytes()), SKIFF_OK);
    EXPECT_TRUE(client.run(session.get()) == expected);
    EXPECT_EQ(std::memcmp(output.data, expected.data(), 4), 0);

    const std::string saved = client.saved_state(session.get());
    EXPECT_EQ(skiff_session_restore_state(session.get(), shifted(saved.data(), saved.size()).data,
                                          saved.size()),
              SKIFF_OK);
  }
}

TEST(CApiTests, LeaveNoFunctionOut) {
  const auto content = [](const char* relative) {
    std::string all;
    std::getline(std::ifstream(source_path(relative)), all, '\0');
    return all;
  };
  const std::string header = content("runtime/include/skiff.h");
  const std::string tests = content("test/runtime/c_api_misuse_test.cpp") + "skiff_last_error(";
  int count = 0;
  for (size_t at = 0; (at = header.find("\nSKIFF_API ", at + 1)) != std::string::npos; ++count) {
    const size_t end = header.find('(', at) + 1;
    const size_t begin = header.rfind(' ', end - 1) + 1;
    const std::string name = header.substr(begin, end - begin);
    EXPECT_NE(tests.find(name), std::string::npos) << name;
  }
  EXPECT_GT(count, 40);
}

}  // namespace
}  // namespace skiff::testing
