// Registered operators through the C API. test/python has what needs the importers.
#include <atomic>

#include "runtime/format/writer.h"
#include "skiff_operator.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

// Custom(x, left out, weights) with the attribute gain = 3, on float32 [rows, 2].
Module module_with(const std::function<void(TestGraph&, Node&)>& edit = {}) {
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {-1, 2});
  const TensorId y = g.tensor("y");
  Node node{"mine", "Custom", {x, kAbsent, g.weights(floats({2}, {10, 20})), g.integer(3)}, {y}};
  node.attributes = {{"operator", "test::Op"},
                     {"keys", std::string_view("gain\0", 5)},
                     {"kinds", 0},
                     {"counts", -1}};
  if (edit) edit(g, node);
  g.add(node);
  g.output(y);
  return g.module();
}

struct Counts {
  std::atomic<int> created{0}, destroyed{0}, released{0}, runs{0};
};

skiff_status same_shape(skiff_node* node, void* /*user*/) {
  const skiff_tensor_info& x = *skiff_node_input(node, 0);
  return skiff_node_set_output(node, 0, x.type, x.dims, static_cast<size_t>(x.rank));
}

// y = gain * x + weights. Its state is a copy of the weights.
class CustomOperators : public ::testing::Test {
 protected:
  CustomOperators() {
    op_.release = [](void* user) { ++static_cast<Counts*>(user)->released; };
    op_.infer = same_shape;
    op_.create = [](skiff_node* node, void* user, void** state) {
      EXPECT_EQ(skiff_node_input_count(node), 3U);
      EXPECT_EQ(skiff_node_input(node, 1), nullptr);
      EXPECT_EQ(skiff_node_output_data(node, 0), nullptr);
      EXPECT_STREQ(skiff_node_name(node), "mine");
      const auto* weights = static_cast<const float*>(skiff_node_input_data(node, 2));
      *state = new float[2]{weights[0], weights[1]};
      ++static_cast<Counts*>(user)->created;
      return SKIFF_OK;
    };
    op_.destroy = [](void* user, void* state) {
      delete[] static_cast<float*>(state);
      ++static_cast<Counts*>(user)->destroyed;
    };
    op_.run = [](skiff_node* node, void* user, void* state) {
      const auto gain = static_cast<float>(skiff_node_integer(node, "gain", 0));
      const auto* x = static_cast<const float*>(skiff_node_input_data(node, 0));
      auto* y = static_cast<float*>(skiff_node_output_data(node, 0));
      for (size_t at = 0; at < skiff_node_output(node, 0)->bytes / sizeof *y; ++at)
        y[at] = gain * x[at] + static_cast<float*>(state)[at % 2];
      ++static_cast<Counts*>(user)->runs;
      return SKIFF_OK;
    };
  }

  skiff_status open(const Module& module = module_with(), const Settings& settings = {}) {
    const Handle<skiff_options> options = Client().options(settings);
    skiff_status status = skiff_options_add_operator(options.get(), &op_);
    const Blob& file = files_.emplace_back(write_module(module));
    skiff_model* model = nullptr;
    skiff_session* session = nullptr;
    if (status == SKIFF_OK)
      status = skiff_model_load_memory(file.data, file.size, options.get(), &model);
    if (status == SKIFF_OK) status = skiff_session_create(model, nullptr, &session);
    skiff_model_destroy(model);
    session_.reset(session);
    return status;
  }

  skiff_status run(int64_t rows = 2) {
    Client().feed(session_.get(), {Random(1).array({rows, 2})});
    return skiff_session_run(session_.get());
  }
  skiff_status open_and_run(const Module& module = module_with(), const Settings& settings = {}) {
    const skiff_status status = open(module, settings);
    return status != SKIFF_OK ? status : run();
  }

  void expect_result(int64_t rows) {
    ASSERT_EQ(run(rows), SKIFF_OK) << skiff_last_error();
    const Array x = Random(1).array({rows, 2}), y(DType::f32, {rows, 2});
    ASSERT_EQ(skiff_session_copy_output(session_.get(), 0, y.data, y.bytes()), SKIFF_OK);
    for (int64_t at = 0; at < 2 * rows; ++at)
      EXPECT_NEAR(y.real(at), 3 * x.real(at) + (at % 2 == 0 ? 10 : 20), 1e-5);
  }

  Counts counts_;
  skiff_operator op_{sizeof op_, "test", "Op", &counts_};
  std::vector<Blob> files_;
  Handle<skiff_session> session_;
};

TEST_F(CustomOperators, FollowShapesInOnePlanAndReleaseAll) {
  ASSERT_EQ(open(module_with(), {{"max_shape", "x=50x2"}}), SKIFF_OK) << skiff_last_error();
  EXPECT_EQ(counts_.runs, 0);
  for (const int64_t rows : {3, 50, 0, 1, 17}) expect_result(rows);
  EXPECT_EQ(counts_.runs, 4);
  EXPECT_EQ(counts_.created, 1);
  EXPECT_EQ(counts_.released, 0);
  const skiff_step_info* step = nullptr;
  ASSERT_EQ(skiff_session_step_info(session_.get(), 0, &step), SKIFF_OK);
  EXPECT_STREQ(step->op, "Custom");
  EXPECT_STREQ(step->kernel, "custom/test::Op");
  session_.reset();
  EXPECT_EQ(counts_.destroyed, 1);
  EXPECT_EQ(counts_.released, 1);
}

TEST_F(CustomOperators, AreNotFolded) {
  const auto with_constant = [](TestGraph& g, Node& node) {
    node.inputs[0] = g.weights(Random(1).array({2, 2}));
  };
  ASSERT_EQ(open(module_with(with_constant)), SKIFF_OK);
  for (int round = 0; round < 3; ++round) expect_result(2);
  EXPECT_EQ(counts_.runs, 3);
}

// Or a small file could have one large tensor copied for each of very many operands.
TEST_F(CustomOperators, ShareWhatIsLargeInATensor) {
  const auto repeat = [](TestGraph& g, Node& node) {
    const TensorId derived = g.transpose(g.weights(Random(1).array({32, 32})), {1, 0});
    const TensorId quantized = g.weights(Array(DType::i8, {2}));
    g[quantized].name.assign(1 << 16, 'q');
    g[quantized].quantization = {{0.5F, 2}, {0, 0}, 0};
    node.inputs.insert(node.inputs.begin() + 1, {derived, derived, quantized, quantized});
  };
  op_.create = nullptr;
  op_.run = [](skiff_node* node, void*, void*) {
    EXPECT_EQ(skiff_node_input_data(node, 1), skiff_node_input_data(node, 2));
    const skiff_tensor_info& quantized = *skiff_node_input(node, 3);
    EXPECT_EQ(quantized.scale_count, 2U);
    EXPECT_EQ(quantized.scales, skiff_node_input(node, 4)->scales);
    EXPECT_EQ(std::string_view(quantized.name).size(), 1024U);
    return SKIFF_OK;
  };
  EXPECT_EQ(open_and_run(module_with(repeat)), SKIFF_OK) << skiff_last_error();
}

TEST_F(CustomOperators, HaveScratchInTheArenaAndTheSessionsThreads) {
  constexpr size_t kEach = 1 << 16;
  op_.scratch_size = [](skiff_node* node, void*, void*, size_t* bytes) {
    *bytes = skiff_node_thread_count(node) * kEach;
    return SKIFF_OK;
  };
  op_.run = [](skiff_node* node, void*, void*) {
    auto* const scratch = static_cast<size_t*>(skiff_node_scratch(node));
    EXPECT_TRUE(is_aligned(scratch, 64));
    std::fill_n(scratch, 3 * kEach / sizeof(size_t), 0);
    const auto add = [](void* sums, size_t index, size_t thread) {
      static_cast<size_t*>(sums)[thread] += index;
      return SKIFF_OK;
    };
    const skiff_status status = skiff_node_parallel_for(node, 1000, add, scratch);
    EXPECT_EQ(scratch[0] + scratch[1] + scratch[2], 499500U);
    return status;
  };
  ASSERT_EQ(open_and_run(module_with(), {{"threads", "3"}}), SKIFF_OK) << skiff_last_error();
  const skiff_memory_info* memory = nullptr;
  ASSERT_EQ(skiff_session_memory_info(session_.get(), &memory), SKIFF_OK);
  EXPECT_GT(memory->arena_bytes, 3 * kEach);
  EXPECT_LT(memory->arena_bytes, 4 * kEach);
  EXPECT_EQ(open_and_run(module_with(), {{"memory_budget", "32KiB"}}), SKIFF_LIMIT_EXCEEDED);
  op_.scratch_size = [](skiff_node*, void*, void*, size_t* bytes) {
    *bytes = SIZE_MAX;
    return SKIFF_OK;
  };
  EXPECT_TRUE(refused(open_and_run(), "bytes of scratch", SKIFF_LIMIT_EXCEEDED));
}

TEST_F(CustomOperators, MustBeRegisteredAndWellFormed) {
  op_.name = "Other";
  EXPECT_TRUE(refused(open(), "not registered: \"test::Op\"", SKIFF_UNSUPPORTED));
  EXPECT_EQ(counts_.released, 1);
  op_.run = nullptr;
  EXPECT_TRUE(refused(open(), "no run function"));
  op_.name = nullptr;
  EXPECT_TRUE(refused(open(), "needs a name"));
  op_.struct_size = 8;
  EXPECT_TRUE(refused(open(), "struct_size"));
  EXPECT_EQ(counts_.released, 1);
}

TEST_F(CustomOperators, FailWithTheirOwnMessages) {
  const auto works = op_.run;
  op_.run = [](skiff_node* node, void* user, void*) {
    if (++static_cast<Counts*>(user)->runs == 1) return skiff_node_fail(node, "the card is hot");
    return SKIFF_OK;
  };
  EXPECT_TRUE(refused(open_and_run(), R"("mine" (Custom): operator "test::Op": the card is hot)",
                      SKIFF_RUN_FAILED));
  EXPECT_EQ(run(), SKIFF_OK);

  op_.run = [](skiff_node*, void*, void*) { return SKIFF_IO_ERROR; };
  EXPECT_TRUE(refused(open_and_run(), "returned the status io_error", SKIFF_IO_ERROR));
  op_.run = [](skiff_node* node, void*, void*) {
    static_cast<void>(same_shape(node, nullptr));
    return SKIFF_OK;
  };
  EXPECT_TRUE(refused(open_and_run(), "only the shape rule", SKIFF_RUN_FAILED));
  op_.run = [](skiff_node* node, void*, void*) {
    const auto nest = [](void* own, size_t, size_t) {
      const auto nothing = [](void*, size_t, size_t) { return SKIFF_OK; };
      return skiff_node_parallel_for(static_cast<skiff_node*>(own), 2, nothing, nullptr);
    };
    return skiff_node_parallel_for(node, 100, nest, node);
  };
  EXPECT_TRUE(refused(open_and_run(module_with(), {{"threads", "2"}}), "a task cannot start",
                      SKIFF_RUN_FAILED));

  op_.run = works;
  op_.create = [](skiff_node* node, void*, void**) { return skiff_node_fail(node, "no device"); };
  EXPECT_NE(open_and_run(), SKIFF_OK);
  EXPECT_NE(std::string(skiff_last_error()).find("no device"), std::string::npos);
  session_.reset();
  EXPECT_EQ(counts_.destroyed, counts_.created);
}

TEST_F(CustomOperators, EndAtTheDeadline) {
  op_.run = [](skiff_node* node, void*, void*) {
    const auto wait = [](void* own, size_t, size_t) {
      while (skiff_node_check_cancel(static_cast<skiff_node*>(own)) == SKIFF_OK) continue;
      return SKIFF_CANCELLED;
    };
    return skiff_node_parallel_for(node, 4, wait, node);
  };
  EXPECT_TRUE(refused(open_and_run(module_with(), {{"threads", "2"}, {"deadline_ms", "200"}}),
                      "deadline", SKIFF_CANCELLED));
}

TEST_F(CustomOperators, AreRefusedWrongShapes) {
  static struct Output {
    size_t index;
    skiff_type type;
    std::vector<int64_t> dims;
  } given;
  op_.infer = [](skiff_node* node, void*) {
    skiff_node_set_output(node, given.index, given.type, given.dims.data(), given.dims.size());
    return SKIFF_OK;
  };
  const auto declare = [](TestGraph& g, Node& node) {
    g[node.output()] = {"y", DType::f32, {-1, 2}, true};
  };
  const std::pair<Output, const char*> cases[] = {
      {{0, SKIFF_FLOAT32, {-1, 2}}, "negative extent -1"},
      {{0, SKIFF_FLOAT32, std::vector<int64_t>(13, 1)}, "cannot have 13 axes"},
      {{1, SKIFF_FLOAT32, {2, 2}}, "output 1 is set, but the node has only 1"},
      {{0, SKIFF_FLOAT32, {2, 3}}, "set to [2,3], but the file declares"},
      {{0, SKIFF_INT8, {2, 2}}, "set to int8, but the file declares float32"},
      {{0, static_cast<skiff_type>(99), {2, 2}}, "cannot have the type 99"},
      {{0, SKIFF_FLOAT32, {INT64_MAX, 2}}, "test::Op"}};
  for (const auto& [output, words] : cases) {
    given = output;
    EXPECT_NE(open_and_run(module_with(declare)), SKIFF_OK);
    EXPECT_NE(std::string(skiff_last_error()).find(words), std::string::npos) << skiff_last_error();
  }
  op_.infer = nullptr;
  EXPECT_TRUE(refused(open_and_run(), "no shape rule sets output 0", SKIFF_INVALID_MODEL));
  EXPECT_EQ(counts_.runs, 0);
}

TEST_F(CustomOperators, AreRefusedDamagedAttributes) {
  const Attribute damages[] = {{"counts", 5}, {"counts", -2},   {"counts", {1, 1}},
                               {"kinds", 1},  {"keys", "gain"}, {"kinds", 2}};
  for (const Attribute& damage : damages) {
    const auto edit = [&](TestGraph& g, Node& node) {
      node.attributes.set(damage);
      node.inputs[3] = g.integer(-1);
    };
    EXPECT_TRUE(refused(open_and_run(module_with(edit)), "damaged", SKIFF_INVALID_MODEL));
  }
  for (const TensorId id : {kAbsent, 0}) {
    const auto edit = [&](TestGraph&, Node& node) { node.inputs[3] = id; };
    EXPECT_TRUE(refused(open_and_run(module_with(edit)), "damaged", SKIFF_INVALID_MODEL));
  }
}

}  // namespace
}  // namespace skiff::testing
