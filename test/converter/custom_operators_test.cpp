// ONNX and TFLite files with custom operators, converted and then run as an app runs them.
#include "converter/convert.h"
#include "converter/custom_nodes.h"
#include "converter/open_model.h"
#include "test/converter/allocations.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

// y = x * factor, by rows and by way of the scratch.
skiff_operator scale_operator(const char* domain) {
  skiff_operator op{sizeof op, domain, "Scale"};
  op.infer = [](skiff_node* node, void*) {
    const skiff_tensor_info& x = *skiff_node_input(node, 0);
    return skiff_node_set_output(node, 0, x.type, x.dims, static_cast<size_t>(x.rank));
  };
  op.scratch_size = [](skiff_node* node, void*, void*, size_t* bytes) {
    *bytes = skiff_node_input(node, 0)->bytes;
    return SKIFF_OK;
  };
  op.run = [](skiff_node* node, void*, void*) {
    const auto scale_row = [](void* context, size_t row, size_t /*thread*/) {
      auto* const own = static_cast<skiff_node*>(context);
      const auto width = static_cast<size_t>(skiff_node_input(own, 0)->dims[1]);
      const auto factor = static_cast<float>(skiff_node_real(own, "factor", 1));
      const auto* x = static_cast<const float*>(skiff_node_input_data(own, 0));
      auto* const copy = static_cast<float*>(skiff_node_scratch(own));
      auto* const y = static_cast<float*>(skiff_node_output_data(own, 0));
      for (size_t at = row * width; at < (row + 1) * width; ++at) {
        copy[at] = x[at];
        y[at] = copy[at] * factor;
      }
      return SKIFF_OK;
    };
    const auto rows = static_cast<size_t>(skiff_node_input(node, 0)->dims[0]);
    return skiff_node_parallel_for(node, rows, scale_row, node);
  };
  return op;
}

// Each file computes Relu(Scale(x)) on float32 [rows, 4], with a factor of 2.5.
void expect_runs_without_allocating(const std::string& path, const char* domain) {
  const Client client;
  const Handle<skiff_options> options = client.options({{"threads", "2"}, {"max_shape", "x=9x4"}});
  const skiff_operator op = scale_operator(domain);
  ASSERT_EQ(skiff_options_add_operator(options.get(), &op), SKIFF_OK);
  skiff_session* session = nullptr;
  ASSERT_EQ(skiff_session_create(client.load(path).get(), options.get(), &session), SKIFF_OK)
      << skiff_last_error();
  const Handle<skiff_session> owner(session);

  const Array x = Random(1).array({9, 4});
  const size_t before = allocations;
  for (int run = 0; run < 50; ++run) {
    const int64_t dims[] = {run * 7 % 10, 4};
    const auto count = static_cast<size_t>(dims[0] * 4);
    float y[36];
    ASSERT_EQ(skiff_session_set_input_shape(session, 0, dims, 2), SKIFF_OK);
    ASSERT_EQ(skiff_session_bind_input(session, 0, SKIFF_FLOAT32, x.data, count * 4), SKIFF_OK);
    ASSERT_EQ(skiff_session_run(session), SKIFF_OK) << skiff_last_error();
    ASSERT_EQ(skiff_session_copy_output(session, 0, y, sizeof y), SKIFF_OK);
    for (size_t at = 0; at < count; ++at) ASSERT_EQ(y[at], std::max(x.as<float>()[at] * 2.5F, 0.F));
  }
  EXPECT_EQ(allocations - before, 0U);
#ifdef SKIFF_COUNTS_ALLOCATIONS
  EXPECT_GT(before, 0U);
#endif
}

void expect_converts_and_runs(const char* file, const char* domain) {
  const TemporaryFolder folder;
  const std::string source = source_path(text("test/data/custom/", file));
  const std::string target = folder.path + "/model.ms";
  Options options;
  EXPECT_TRUE(fails_with("docs/custom-operators.md", [&] { convert(source, target, options); }));
  options.operators = {stand_in(operator_name(domain, "Scale"))};
  convert(source, target, options);
  expect_runs_without_allocating(target, domain);
}

TEST(CustomFiles, OnnxRunsWithoutAllocating) {
  expect_converts_and_runs("scale.onnx", "com.example");
}

TEST(CustomFiles, TfliteRunsWithoutAllocating) { expect_converts_and_runs("scale.tflite", ""); }

TEST(CustomFiles, StandInsGuessOnlyWhereAsked) {
  const Module module = import_model(source_path("test/data/custom/scale.ms"), {});
  const Array x = Random(1).array({3, 4});
  Options strict, guessing;
  add_stand_ins(module, strict.operators);
  add_stand_ins(module, guessing.operators, OpenExtents::guess);
  EXPECT_TRUE(fails_with("does not declare", [&] { run(module, {x}, strict); }));
  EXPECT_TRUE(near(run(module, {x}, guessing).outputs[0], Array(DType::f32, {3, 4})));
}

TEST(CustomFiles, TheStoredFormKeepsRunning) {
  expect_runs_without_allocating(source_path("test/data/custom/scale.ms"), "com.example");
}

}  // namespace
}  // namespace skiff::testing
