// Steps long enough to be cut into slices. One slice would take minutes under an emulator or a
// sanitizer, where this program is not built.
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// Each is one step, which would run for minutes or hours. No clock judges: the test just has to
// end.
struct LongStep {
  const char* name;
  const char* kernels;
  TensorId (*build)(TestGraph&);
};

TensorId zeros(TestGraph& g, const Shape& shape, DType type = DType::f32) {
  return g.feed(Array(type, shape));
}

Attributes padded(int64_t pad) { return {{"pads", {pad, pad, pad, pad}}, {"data_layout", "N*C"}}; }

TensorId convolve(TestGraph& g, const Shape& input, const Shape& weights, int64_t pad) {
  return g.op("Conv", {zeros(g, input), g.weights(Array(DType::f32, weights))},
              padded(pad).set({"kernel_layout", "O*I"}));
}

TensorId long_convolution(TestGraph& g) {
  return convolve(g, {1, 3000, 3000, 2}, {16, 256, 256, 2}, 0);
}

template <DType Type>
TensorId long_pooling(TestGraph& g) {
  return g.op("Pool", {zeros(g, {1, 1, 1 << 21, 1}, Type)},
              padded(0).set({"kernel", {1, 1 << 20}}).set({"kind", "max"}));
}

// The boxes lie on one another, but have no area, so each is compared with all before it.
TensorId long_suppression(TestGraph& g) {
  const TensorId boxes =
      g.binary("add", zeros(g, {1, 1 << 19, 4}), g.weights(floats({4}, {0, 0, 0, 1})));
  return g.op("NonMaxSuppression", {boxes, zeros(g, {1, 1, 1 << 19}), g.integer(1 << 19)});
}

TensorId long_attention(TestGraph& g) {
  const TensorId x = zeros(g, {1, 1, 1 << 19, 16});
  return g.op("Attention", {x, x, x});
}

TensorId long_integer_convolution(TestGraph& g) {
  const TensorId weights = g.weights(Array(DType::u8, {32, 2, 256, 256}));
  return g.op("ConvInteger", {zeros(g, {1, 2, 2000, 2000}, DType::u8), weights});
}

const LongStep kLongSteps[] = {
    {"convolution", "", long_convolution},
    {"convolution_too_long_for_xnnpack", "xnnpack", long_convolution},
    {"depthwise_row", "",
     [](TestGraph& g) {
       return convolve(g, {1, 1, 1 << 21, 1}, {1, 1, 1 << 20, 1}, 0);
     }},
    {"reference_convolution", "reference", long_convolution},
    {"integer_convolution", "", long_integer_convolution},
    {"reference_integer_convolution", "reference", long_integer_convolution},
    {"pooling_row", "", long_pooling<DType::f32>},
    {"byte_pooling_row", "", long_pooling<DType::u8>},
    {"transposed_convolution_of_one_pixel", "",
     [](TestGraph& g) {
       return g.op("ConvTranspose",
                   {zeros(g, {1, 1, 1, 1}), g.weights(Array(DType::f32, {1, 1, 4000, 4000}))});
     }},
    {"resize_of_long_rows", "",
     [](TestGraph& g) {
       return g.op("Resize",
                   {zeros(g, {1, 1, 2, 1 << 22}), kAbsent, g.integers(Shape{1, 1, 1 << 22, 1})},
                   {{"mode", "linear"}});
     }},
    {"resize_of_one_element", "",
     [](TestGraph& g) {
       return g.op("Resize",
                   {zeros(g, Shape::filled(12, 2)), kAbsent, g.integers(Shape::filled(12, 1))},
                   {{"mode", "cubic"}, {"antialias", true}});
     }},
    {"grid_sample", "",
     [](TestGraph& g) {
       return g.op("GridSample", {zeros(g, {1, 4096, 4, 4, 4}), zeros(g, {1, 32, 32, 32, 3})},
                   {{"mode", "cubic"}, {"padding_mode", "border"}});
     }},
    {"linear_attention_of_one_token", "",
     [](TestGraph& g) {
       const TensorId keys = zeros(g, {1, 1, 4096});
       return g.op("LinearAttention", {zeros(g, {1, 1, 4096 * 8192}), keys, keys},
                   {{"query_heads", 8192}, {"key_heads", 1}});
     }},
    {"attention", "", long_attention},
    {"reference_attention", "reference", long_attention},
    {"reference_product", "reference",
     [](TestGraph& g) {
       const TensorId x = zeros(g, {4096, 4096});
       return g.op("MatMul", {x, x});
     }},
    {"reference_recurrence", "reference",
     [](TestGraph& g) {
       return g.op("RNN",
                   {zeros(g, {1 << 16, 1, 1}), zeros(g, {1, 1024, 1}), zeros(g, {1, 1024, 1024})});
     }},
    {"roi_align", "",
     [](TestGraph& g) {
       const TensorId boxes =
           g.binary("add", zeros(g, {4096, 4}), g.weights(floats({4}, {0, 0, 256, 256})));
       return g.op("RoiAlign",
                   {zeros(g, {1, 64, 256, 256}), boxes, g.feed(Array(DType::i64, {4096}))},
                   {{"output_extents", {1, 1}}});
     }},
    {"suppression", "", long_suppression},
    {"reference_suppression", "reference", long_suppression},
};

class Deadline : public ::testing::TestWithParam<LongStep> {};

TEST_P(Deadline, EndsALongStep) {
  TestGraph g;
  g.output(GetParam().build(g));
  const Options options{.threads = 2, .deadline_ms = 20, .kernels = GetParam().kernels};
  Session session(std::make_shared<Model>(g.module(), options), options);
  for (size_t index = 0; index < g.fed().size(); ++index) session.bind_input(index, g.fed()[index]);
  EXPECT_TRUE(fails_with("deadline", [&] { session.run(); }));
}

INSTANTIATE_TEST_SUITE_P(Kernels, Deadline, ::testing::ValuesIn(kLongSteps),
                         [](const auto& each) { return std::string(each.param.name); });

// With this dilation the image is one row of tiles, which the thread pool does not cut.
TEST(Winograd, StopsWithinARowOfTiles) {
  constexpr int64_t kDilation = 32, kSide = 6 * kDilation, kChannels = 256;
  const Shape image{1, kSide, kSide, kChannels};
  TestGraph g;
  g.output(g.op("Conv",
                {zeros(g, image), g.weights(Array(DType::f32, {kChannels, 3, 3, kChannels}))},
                padded(kDilation).set({"kernel_layout", "O*I"}).set({"dilations", kDilation})));
  const Options options{.threads = 1, .deadline_ms = 5, .kernels = "winograd6"};
  Session session(std::make_shared<Model>(g.module(), options), options);
  const Array y(DType::f32, image);
  y.set_real(y.elements() - 1, 1);
  session.bind_input(0, g.fed()[0]);
  session.bind_output(0, y.data, y.bytes());
  session.prepare();
  ASSERT_TRUE(session.plan()->steps().front().kernel_name.ends_with("/winograd6"));
  EXPECT_TRUE(fails_with("deadline", [&] { session.run(); }));
  EXPECT_EQ(y.real(y.elements() - 1), 1);
}

// Just long enough to be cut. Each row of the result is that of `x`, times the depth.
TEST(Slices, LeaveTheResultOfAProductAsItIs) {
  constexpr int64_t kRows = 4201, kDepth = 1024;
  const Array x(DType::f32, {1, kRows, 1, kDepth});
  for (int64_t row = 0; row < kRows; ++row) {
    std::fill_n(x.as<float>() + row * kDepth, kDepth, static_cast<float>(row % 31));
  }
  const Array ones(DType::f32, {kDepth, 1, 1, kDepth});
  std::fill_n(ones.as<float>(), ones.elements(), 1);
  for (const std::string kernel : {"gemm", "conv_gemm"}) {
    TestGraph g;
    const TensorId weights = g.weights(ones);
    g.output(kernel == "conv_gemm"
                 ? g.op("Conv", {g.feed(x), weights}, padded(0).set({"kernel_layout", "O*I"}))
                 : g.op("MatMul", {g.reshape(g.feed(x), {kRows, kDepth}),
                                   g.reshape(weights, {kDepth, kDepth})}));
    const Outcome outcome = g.run({.kernels = kernel});
    EXPECT_TRUE(outcome.kernels.front().ends_with("/" + kernel)) << outcome.kernels.front();
    for (int64_t index = 0; index < x.elements(); index += 7) {
      ASSERT_EQ(outcome.outputs[0].as<float>()[index], x.as<float>()[index] * kDepth) << index;
    }
  }
}

}  // namespace
}  // namespace skiff::testing
