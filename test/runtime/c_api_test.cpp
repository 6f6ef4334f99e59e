#include <cstdio>
#include <utility>

#include "platform/file.h"
#include "platform/system_files.h"
#include "runtime/api/named_options.h"
#include "runtime/format/writer.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

#define EXPECT_OK(call) EXPECT_EQ(call, SKIFF_OK) << skiff_last_error()

// y = x + x, for x of [batch, 3].
Blob doubling_model() {
  Module module;
  Graph& graph = module.entries.emplace_back();
  GraphBuilder builder(graph);
  builder.begin_node("double");
  const TensorId x = builder.input("x", DType::f32, {kUnknownExtent, 3});
  graph.outputs.push_back(builder.binary("add", x, x));
  graph[x].extent_names = {"batch", ""};
  graph[graph.outputs[0]].name = "y";
  graph.name = "main";
  module.metadata["author"] = "me";
  return write_module(module);
}

class CApi : public ::testing::Test {
 protected:
  void SetUp() override { open(doubling_model()); }
  void TearDown() override { close(); }

  void open(Blob file, const skiff_options* options = nullptr) {
    close();
    bytes = std::move(file);
    EXPECT_OK(skiff_model_load_memory(bytes.data, bytes.size, options, &model));
    EXPECT_OK(skiff_session_create(model, nullptr, &session));
  }
  void close() {
    skiff_model_destroy(std::exchange(model, nullptr));
    EXPECT_OK(skiff_session_destroy(std::exchange(session, nullptr)));
  }

  void set_batch(int64_t batch) {
    const int64_t dims[] = {batch, 3};
    EXPECT_OK(skiff_session_set_input_shape(session, 0, dims, 2));
  }
  std::vector<float> run() {
    EXPECT_OK(skiff_session_run(session));
    const void* data = nullptr;
    size_t size = 0;
    EXPECT_OK(skiff_session_output_data(session, 0, &data, &size));
    const auto* values = static_cast<const float*>(data);
    return {values, values + size / sizeof(float)};
  }

  Blob bytes;
  skiff_model* model = nullptr;
  skiff_session* session = nullptr;
  float input[3] = {1, 2, 3};
};

TEST_F(CApi, DescribesTheModelAsFarAsItIsKnown) {
  EXPECT_EQ(skiff_model_entry_count(model), 1U);
  EXPECT_STREQ(skiff_model_entry_name(model, 0), "main");
  EXPECT_EQ(skiff_model_entry_name(model, 1), nullptr);
  EXPECT_STREQ(skiff_model_metadata(model, "author"), "me");
  EXPECT_EQ(skiff_model_metadata(model, "other"), nullptr);

  const skiff_tensor_info* info = nullptr;
  EXPECT_OK(skiff_session_input_info(session, 0, &info));
  EXPECT_STREQ(info->name, "x");
  EXPECT_EQ(Shape(std::span(info->dims, info->rank)), Shape({-1, 3}));
  EXPECT_STREQ(info->dim_names[0], "batch");
  EXPECT_EQ(info->bytes, 0U);

  set_batch(4);
  EXPECT_OK(skiff_session_prepare(session));
  EXPECT_OK(skiff_session_output_info(session, 0, &info));
  EXPECT_EQ(info->type, SKIFF_FLOAT32);
  EXPECT_EQ(Shape(std::span(info->dims, info->rank)), Shape({4, 3}));
  EXPECT_EQ(info->bytes, 48U);
  const skiff_memory_info* memory = nullptr;
  EXPECT_OK(skiff_session_memory_info(session, &memory));
  EXPECT_GE(memory->arena_bytes, 96U);
}

TEST_F(CApi, ListsAModelWithoutASession) {
  EXPECT_OK(skiff_session_destroy(std::exchange(session, nullptr)));
  EXPECT_EQ(skiff_model_metadata_count(model), 1U);
  EXPECT_STREQ(skiff_model_metadata_key(model, 0), "author");
  EXPECT_EQ(skiff_model_metadata_key(model, 1), nullptr);
  EXPECT_EQ(skiff_model_input_count(model, 0), 1U);
  EXPECT_EQ(skiff_model_output_count(model, 0), 1U);
  EXPECT_EQ(skiff_model_input_count(model, 1), 0U);

  const skiff_tensor_info *x = nullptr, *y = nullptr, *again = nullptr;
  EXPECT_OK(skiff_model_input_info(model, 0, 0, &x));
  EXPECT_OK(skiff_model_output_info(model, 0, 0, &y));
  EXPECT_OK(skiff_model_input_info(model, 0, 0, &again));
  EXPECT_EQ(again, x);
  EXPECT_STREQ(x->name, "x");
  EXPECT_EQ(x->type, SKIFF_FLOAT32);
  EXPECT_EQ(Shape(std::span(x->dims, x->rank)), Shape({-1, 3}));
  EXPECT_STREQ(x->dim_names[0], "batch");
  EXPECT_EQ(x->bytes, 0U);
  EXPECT_STREQ(y->name, "y");
  EXPECT_EQ(y->rank, -1);
  EXPECT_TRUE(refused(skiff_model_input_info(model, 1, 0, &again), "entry 1 of the model has no"));
  EXPECT_TRUE(refused(skiff_model_output_info(model, 0, 1, &again), "no output 1"));
  EXPECT_EQ(again, nullptr);
}

TEST_F(CApi, CopiesOrBindsBuffers) {
  skiff_model_destroy(std::exchange(model, nullptr));
  set_batch(1);
  EXPECT_OK(skiff_session_set_input(session, 0, SKIFF_FLOAT32, input, sizeof input));
  input[0] = 10;
  EXPECT_EQ(run(), (std::vector<float>{2, 4, 6}));

  float output[3] = {};
  EXPECT_OK(skiff_session_bind_input(session, 0, SKIFF_FLOAT32, input, sizeof input));
  EXPECT_OK(skiff_session_bind_output(session, 0, output, sizeof output));
  input[1] = 20;
  EXPECT_EQ(run(), (std::vector<float>{20, 40, 6}));
  EXPECT_EQ(output[1], 40);

  EXPECT_OK(skiff_session_bind_output(session, 0, nullptr, 0));
  input[1] = 30;
  run();
  EXPECT_EQ(output[1], 40);
  EXPECT_OK(skiff_session_copy_output(session, 0, output, sizeof output));
  EXPECT_EQ(output[1], 60);
}

TEST_F(CApi, RefusesCallsOutOfOrderAndStaysUsable) {
  const void* data = nullptr;
  size_t count = 0;
  float output[2];
  EXPECT_TRUE(refused(skiff_session_run(session), "needs a shape"));
  EXPECT_TRUE(refused(skiff_session_set_input(session, 0, SKIFF_FLOAT32, input, 12), "a shape"));
  EXPECT_TRUE(refused(skiff_session_step_count(session, &count), "not prepared"));
  EXPECT_TRUE(refused(skiff_session_output_data(session, 0, &data, nullptr), "no result"));
  set_batch(1);
  EXPECT_TRUE(refused(skiff_session_run(session), "has not been set"));
  EXPECT_TRUE(refused(skiff_session_output_data(session, 0, &data, nullptr), "no result"));
  EXPECT_TRUE(refused(skiff_session_set_input(session, 0, SKIFF_FLOAT32, input, 8), "not 8"));
  EXPECT_TRUE(refused(skiff_session_set_input(session, 0, SKIFF_INT32, input, 12), "is int32"));
  EXPECT_TRUE(refused(skiff_session_bind_input(session, 0, skiff_type(99), input, 12), "takes"));
  EXPECT_TRUE(
      refused(skiff_session_bind_input(session, 1, SKIFF_FLOAT32, input, 12), "no input 1"));
  EXPECT_TRUE(refused(skiff_session_find_output(session, "x", &count), "it has \"y\""));
  const int64_t dims[20] = {-1, 3};
  EXPECT_TRUE(refused(skiff_session_set_input_shape(session, 0, dims, 2), "[-1,3]"));
  EXPECT_TRUE(refused(skiff_session_set_input_shape(session, 0, dims, 20), "rank of 20"));

  EXPECT_OK(skiff_session_set_input(session, 0, SKIFF_FLOAT32, input, sizeof input));
  EXPECT_OK(skiff_session_bind_output(session, 0, output, sizeof output));
  EXPECT_TRUE(refused(skiff_session_run(session), "needs 12 bytes"));
  EXPECT_OK(skiff_session_bind_output(session, 0, nullptr, 0));
  EXPECT_EQ(run(), (std::vector<float>{2, 4, 6}));
  EXPECT_TRUE(refused(skiff_session_copy_output(session, 0, output, sizeof output), "has 12"));
}

TEST_F(CApi, LoadsFromTheMiddleOfAFile) {
  constexpr size_t kOffset = 75001;  // beyond Windows's unit of mapping
  const TemporaryFolder folder;
  const Blob parts[] = {Buffer::zeroed(kOffset), bytes, Buffer::zeroed(100)};
  write_file(folder.path + "/archive", parts);
  const os::Descriptor archive(os::open_to_read(folder.path + "/archive"));
  const int descriptor = archive.number();
  close();
  EXPECT_TRUE(refused(skiff_model_load_descriptor(descriptor, kOffset, 1 << 20, nullptr, &model),
                      "outside a file"));
  EXPECT_EQ(skiff_model_load_descriptor(descriptor, 0, 0, nullptr, &model), SKIFF_INVALID_MODEL);
  EXPECT_EQ(skiff_model_load_descriptor(-1, 0, 0, nullptr, &model), SKIFF_IO_ERROR);
  EXPECT_OK(skiff_model_load_descriptor(descriptor, kOffset, bytes.size, nullptr, &model));
  std::vector<char> all(2 * kOffset);
  EXPECT_EQ(os::read_next(descriptor, all.data(), all.size()), kOffset + bytes.size + 100)
      << "the caller's position has moved";
  EXPECT_OK(skiff_session_create(model, nullptr, &session));
  set_batch(1);
  EXPECT_OK(skiff_session_set_input(session, 0, SKIFF_FLOAT32, input, sizeof input));
  EXPECT_EQ(run(), (std::vector<float>{2, 4, 6}));
}

TEST_F(CApi, SessionsInheritTheModelsOptions) {
  skiff_options* options = nullptr;
  EXPECT_OK(skiff_options_create(&options));
  EXPECT_OK(skiff_options_set(options, "kernels", "reference"));
  EXPECT_OK(skiff_options_set_int(options, "time_steps", 1));
  EXPECT_TRUE(refused(skiff_options_set_int(options, "threads", -2), "option \"threads\""));
  open(doubling_model(), options);
  skiff_options_destroy(options);
  EXPECT_OK(skiff_session_destroy(session));
  const auto create = [&](const Settings& settings) {
    return skiff_session_create(model, Client().options(settings).get(), &session);
  };
  for (const char* name : {"max_nodes", "policy", "workspace_limit", "cache"})
    EXPECT_TRUE(refused(create({{name, "2"}}), "when the model is loaded"));
  EXPECT_OK(create({{"threads", "2"}, {"precision", "float32"}, {"policy", "heuristic"}}));

  set_batch(10000);
  const std::vector<float> many(30000);
  EXPECT_OK(skiff_session_bind_input(session, 0, SKIFF_FLOAT32, many.data(), 120000));
  run();
  const skiff_step_info* step = nullptr;
  EXPECT_OK(skiff_session_step_info(session, 0, &step));
  EXPECT_STREQ(step->name, "double");
  EXPECT_STREQ(step->kernel, "reference/binary");
  EXPECT_GT(step->seconds, 0);
  EXPECT_TRUE(refused(skiff_session_step_info(session, 1, &step), "no step 1"));
}

uint32_t policy(const char* value) {
  Options options;
  set_option(options, "policy", value);
  return options.policy_flags.value_or(0);
}

TEST(NamedOptions, ReadsPoliciesAsWordsAndNumbers) {
  EXPECT_EQ(policy("HEURISTIC"), 1U);
  EXPECT_EQ(policy("profile,optimized"), 10U);
  EXPECT_EQ(policy("PROFILE_HEURISTIC"), 3U);
  EXPECT_EQ(policy("reproducible"), 5U);
  EXPECT_EQ(policy("6"), 6U);
  const uint32_t flags_of_v0[] = {1, 5, 2, 6, 3};
  for (int v0 = 0; v0 < 5; ++v0) EXPECT_EQ(policy(text("v0:", v0).c_str()), flags_of_v0[v0]);
  for (const char* bad : {"", "0", "4", "16", "v0:5", "profile,,optimized", "quick"}) {
    EXPECT_TRUE(fails_with("option \"policy\"", [&] { policy(bad); })) << bad;
  }
}

TEST(NamedOptions, ReadsSizesShapesAndPairs) {
  Options options;
  set_option(options, "memory_budget", "2MiB");
  set_option(options, "workspace_limit", "18446744073709551615");
  set_option(options, "max_tensor_bytes", "3k");
  set_option(options, "max_shape", "a=b=1x512");
  set_option(options, "state", "next=previous");
  EXPECT_EQ(options.memory_budget, 2U << 20);
  EXPECT_EQ(options.workspace_limit, UINT64_MAX);
  EXPECT_EQ(options.limits.tensor_bytes, 3072);
  EXPECT_EQ(options.largest_shapes.at("a=b"), Shape({1, 512}));
  EXPECT_EQ(options.state.at("next"), "previous");
  for (const char* bad : {"", "-1", "1.5M", "2MB", "99999999999G"}) {
    EXPECT_TRUE(fails_with("memory_budget", [&] { set_option(options, "memory_budget", bad); }));
  }
  EXPECT_EQ(options.memory_budget, 2U << 20);
}

TEST(NamedOptions, TheLastValueCountsInASessionsOptionsToo) {
  const OptionValues values{{"precision", "bfloat16"}, {"precision", "float32"}, {"threads", "2"}};
  TestGraph g;
  g.output(g.input("x", DType::f32, {1}));
  EXPECT_EQ(session_options(Model(g.module(), {}), values).threads, 2);
}

TEST(NamedOptions, KeepOnlyTheLastValueOfEach) {
  OptionValues values;
  for (const std::string number : {"1", "2", "3"}) {
    add_value(values, "threads", number);
    for (const char* input : {"a=", "b="}) add_value(values, "max_shape", input + number);
  }
  EXPECT_EQ(values, (OptionValues{{"threads", "3"}, {"max_shape", "a=3"}, {"max_shape", "b=3"}}));
}

TEST(NamedOptions, KnowsTheKernels) {
  Options options;
  set_option(options, "kernels", "conv_gemm");
  EXPECT_TRUE(fails_with("refrence", [&] { set_option(options, "kernels", "refrence"); }));
  EXPECT_EQ(options.kernels, "conv_gemm");
}

}  // namespace
}  // namespace skiff::testing
