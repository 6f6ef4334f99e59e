// skiff_operator.hpp. This file sees the public headers alone, whose names the library's share.
#include <gtest/gtest.h>

#include "skiff_operator.hpp"

namespace skiff::testing {
std::string source_path(std::string_view relative);
}

namespace {

using skiff::CustomNode;

// The file computes Relu(Scale(x)) on float32 [rows, 4], with a factor of 2.5.
std::vector<float> run_with(skiff::CustomOperator op) {
  op.infer = [](const CustomNode& node) { node.set_output(0, node.input_info(0)); };
  skiff::Options options;
  options.set("threads", 2);
  skiff::add_operator(options, "com.example", "Scale", std::move(op));
  const skiff::Model model(skiff::testing::source_path("test/data/custom/scale.ms"));
  skiff::Session session(model, options);
  const std::vector<float> x{1, -2, 3, 4};
  session.set_input_shape(0, {1, 4});
  session.set_input(0, x);
  session.run();
  const skiff::View<float> y = session.output<float>(0);
  return {y.begin(), y.end()};
}

std::string failure_of(std::function<void(const CustomNode&)> run) {
  try {
    run_with({.run = std::move(run)});
  } catch (const skiff::Error& error) {
    EXPECT_EQ(error.status(), SKIFF_RUN_FAILED);
    const std::string message = error.what();
    return message.substr(0, message.find(", with input"));
  }
  return "";
}

TEST(CustomWrapper, OwnsClosuresAndState) {
  const auto factor = std::make_shared<float>();
  skiff::CustomOperator op;
  op.create = [factor](const CustomNode& node) {
    *factor = static_cast<float>(node.real("factor", 1));
    EXPECT_EQ(node.string("absent", "none"), "none");
    EXPECT_EQ(node.input<float>(0).size(), 0U);
    return factor;
  };
  op.scratch_size = [](const CustomNode& node) { return node.input_info(0).bytes; };
  op.run = [](const CustomNode& node) {
    const skiff::View<float> x = node.input<float>(0);
    node.parallel_for(x.size(), [&](size_t index, size_t /*thread*/) {
      node.scratch<float>()[index] = x[index] * node.state<float>();
    });
    std::copy_n(node.scratch<float>(), x.size(), node.output<float>(0));
  };
  EXPECT_EQ(run_with(std::move(op)), (std::vector<float>{2.5, 0, 7.5, 10}));
  EXPECT_EQ(factor.use_count(), 1);
}

TEST(CustomWrapper, TurnsExceptionsIntoErrors) {
  const std::string place = R"(node "scale" (Custom): operator "com.example::Scale": )";
  const auto fail = [](size_t, size_t) { throw std::runtime_error("too hot"); };
  EXPECT_EQ(failure_of([&](const CustomNode&) { fail(0, 0); }), place + "too hot");
  EXPECT_EQ(failure_of([&](const CustomNode& node) { node.parallel_for(9, fail); }),
            place + "too hot");
  EXPECT_EQ(failure_of([](const CustomNode&) { throw 7; }),
            place + "it threw an unknown exception");
  EXPECT_EQ(failure_of([](const CustomNode& node) { node.input<int8_t>(0); }),
            place + "input 0 is float32, not int8");
  EXPECT_EQ(failure_of([](const CustomNode& node) { node.input<float>(1); }),
            place + "input 1 is missing");
  EXPECT_EQ(failure_of([](const CustomNode& node) { node.integer("factor", 0); }),
            place + "attribute \"factor\" is not one integer");
}

}  // namespace
