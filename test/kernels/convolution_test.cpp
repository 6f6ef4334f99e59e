#include <algorithm>
#include <cmath>

#include "kernels/xnnpack/convolution.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

struct ConvCase {
  std::string op = "Conv";
  Shape extents, kernel;
  int64_t groups = 1, inputs = 1, outputs = 1;  // channels of each group
  Attributes attributes;
};

Shape each_axis(Random& random, int rank, std::initializer_list<int64_t> choices) {
  Shape values;
  for (int axis = 0; axis < rank; ++axis) values.push_back(random.one_of(choices));
  return values;
}

// Extents of at least `smallest`, now and then wide enough for several register tiles.
ConvCase random_case(Random& random, int rank, int64_t smallest) {
  ConvCase c;
  for (int axis = 0; axis < rank; ++axis) {
    const bool wide = axis == rank - 1 && random.chance(0.4);
    c.extents.push_back(smallest + random.between(0, wide ? 30 : (rank == 3 ? 1 : 5)));
  }
  c.inputs = random.one_of({1, 2, 3, 5, 8, 17});
  c.outputs = random.one_of({1, 3, 8, 12, 16, 24, 33, 70});
  c.attributes.set({"pads", each_axis(random, 2 * rank, {0, 1, 1, 2})});
  return c;
}

Shape shape_of(const TestGraph& graph, TensorId id) {
  Module module = graph.module();
  module.entries[0].outputs = {id};
  return Session(std::make_shared<Model>(module, plain_options()), plain_options()).output(0).shape;
}

void expect_kernel_matches(Random& random, const ConvCase& c, const std::string& kernel) {
  const bool transposed = c.op == "ConvTranspose";
  const bool planes = c.op == "ConvFromPlanes";
  Shape input{random.one_of({1, 1, 2})};
  input.append(c.extents);
  input.push_back(c.groups * c.inputs);
  Shape weights{c.groups * (transposed ? c.inputs : c.outputs)};
  weights.append(c.kernel);
  weights.push_back(transposed ? c.outputs : c.inputs);
  if (planes) input = permuted(input, {0, 3, 1, 2});
  Attributes attributes = c.attributes;
  attributes.set({"groups", c.groups}).set({"data_layout", planes ? "NC*" : "N*C"});
  attributes.set({"out_layout", "N*C"}).set({"kernel_layout", transposed ? "I*O" : "O*I"});

  TestGraph g;
  const TensorId bias =
      random.chance(0.8) ? g.weights(random.array({c.groups * c.outputs})) : kAbsent;
  TensorId y =
      g.op(transposed ? c.op : "Conv",
           {g.feed(random.array(input)), g.weights(random.array(weights)), bias}, attributes);
  if (!planes && random.chance(0.4)) {
    y = g.binary("add", y, g.unary("neg", g.feed(random.array(shape_of(g, y)))));
  }
  const int64_t activation = random.between(0, 2);
  if (activation != 0) y = activation == 1 ? g.clamp(y, -0.5, 6) : g.unary("hard_swish", y);
  g.output(y);

  Options options;
  options.kernels = kernel;
  options.threads = static_cast<int>(random.one_of({1, 1, 2, 3}));
  SCOPED_TRACE(text("input ", input, ", weights ", weights, ", groups ", c.groups));
  const std::string used = g.expect_as_plain(options, 2e-5).kernels.back();
  EXPECT_NE(used.find(kernel), std::string::npos) << used;
}

void check_any_window(unsigned seed, const std::string& op, const std::string& kernel) {
  Random random(seed);
  const bool planes = op == "ConvFromPlanes";
  for (int round = 0; round < 50; ++round) {
    const auto rank =
        static_cast<int>(planes ? 2 : random.one_of({1, 2, 2, kernel == "conv_gemm" ? 3 : 2}));
    ConvCase c = random_case(random, rank, rank == 3 ? 3 : 7);
    c.op = op;
    c.kernel = rank == 3 ? each_axis(random, 3, {1, 2}) : each_axis(random, rank, {1, 2, 3, 4});
    c.attributes.set({"strides", each_axis(random, rank, {1, 1, 2, planes ? 2 : 3})});
    if (kernel != "transposed_conv") {
      c.attributes.set({"dilations", each_axis(random, rank, {1, 1, 2})});
      c.groups = planes ? 1 : random.one_of({1, 1, 1, 3});
    }
    if (planes) c.inputs = random.between(2, 4);
    if (c.groups > 1 || op == "ConvTranspose") c.outputs = c.outputs % 20 + 1;
    if (op == "ConvTranspose" && random.chance(0.3)) c.attributes.set({"pad_mode", "same_upper"});
    expect_kernel_matches(random, c, kernel);
  }
}

TEST(Convolution, AsMatrixProduct) { check_any_window(1, "Conv", "conv_gemm"); }
TEST(Convolution, FromPlanes) { check_any_window(2, "ConvFromPlanes", "conv_from_planes"); }
TEST(Convolution, Transposed) { check_any_window(3, "ConvTranspose", "transposed_conv"); }
TEST(Convolution, OnXnnpack) { check_any_window(4, "Conv", "xnnpack"); }
TEST(Convolution, TransposedOnXnnpack) { check_any_window(5, "ConvTranspose", "xnnpack"); }

TEST(Convolution, XnnpackGetsNoOutputThatIsShorterThanTheStride) {
  for (const Shape& pads : {Shape{2, 0, 1, 0}, Shape{0, 2, 0, 1}}) {
    Random random(11);
    TestGraph g;
    g.output(g.op("ConvTranspose",
                  {g.feed(random.array({1, 4, 1, 1})), g.weights(random.array({4, 2, 4, 4}))},
                  {{"strides", {4, 4}}, {"pads", pads}, {"groups", 2}}));
    for (const std::string& kernel : g.expect_as_plain({.kernels = "xnnpack"}).kernels)
      EXPECT_FALSE(kernel.starts_with("xnnpack")) << kernel;
  }
}

TEST(Convolution, XnnpacksWorkCountsWholeTilesOfNarrowGroups) {
  ConvGeometry g;
  g.height = g.width = {40, 21, 20};
  g.batch = 2000;
  g.groups = g.input_channels = g.output_channels = 64;
  EXPECT_FALSE(xnnpack::is_modest(g));
  g.batch = 20;
  EXPECT_TRUE(xnnpack::is_modest(g));
}

TEST(Convolution, TransposedWithoutOverlap) {
  Random random(10);
  for (int round = 0; round < 12; ++round) {
    const Shape kernel = each_axis(random, 2, {1, 2, 3});
    expect_kernel_matches(random,
                          {"ConvTranspose",
                           {random.between(1, 5), random.between(24, 40)},
                           kernel,
                           1,
                           random.between(1, 20),
                           random.between(1, 20),
                           {{"strides", kernel}}},
                          "transposed_conv");
  }
}

TEST(Convolution, Pointwise) {
  Random random(6);
  for (int round = 0; round < 40; ++round) {
    ConvCase c = random_case(random, 2, 1);
    c.kernel = {1, 1};
    c.attributes = {};
    c.inputs = random.one_of({2, 7, 32, 401});
    c.groups = random.one_of({1, 1, 2});
    expect_kernel_matches(random, c, "conv_gemm");
  }
}

TEST(Convolution, Depthwise) {
  Random random(7);
  for (int round = 0; round < 100; ++round) {
    const int rank = random.chance(0.9) ? 2 : 1;
    const int64_t size = random.one_of({2, 3, 3, 5, 7});
    const int64_t dilation = random.one_of({1, 1, 1, 2});
    ConvCase c = random_case(random, rank, (size - 1) * dilation + 1);
    c.kernel = Shape::filled(rank, size);
    c.attributes.set({"strides", each_axis(random, rank, {1, 1, 2, 2, 3})})
        .set({"dilations", dilation});
    c.groups = c.outputs;
    c.inputs = c.outputs = 1;
    expect_kernel_matches(random, c, "depthwise");
  }
}

TEST(Convolution, Depthwise3x3OnLongRows) {
  Random random(13);
  for (int round = 0; round < 30; ++round) {
    const Shape pads{random.between(1, 2), 1, random.between(1, 2), 1};
    expect_kernel_matches(random,
                          {"Conv",
                           {random.between(3, 7), random.between(15, 40)},
                           {3, 3},
                           random.one_of({16, 17, 40, 64}),
                           1,
                           1,
                           {{"pads", pads},
                            {"strides", {random.between(1, 2), 1}},
                            {"dilations", {random.between(1, 2), 1}}}},
                          "depthwise");
  }
}

// With 64 and 128 channels, aarch64 cuts these rows into segments.
TEST(Convolution, Depthwise3x3WithEveryPadding) {
  Random random(14);
  for (int64_t round = 0; round < 160; ++round) {
    const Shape pads{round & 1, round >> 1 & 1, round >> 2 & 1, round >> 3 & 1};
    const Shape input{random.between(3 - pads[0] - pads[2], 6),
                      random.between(3 - pads[1] - pads[3], random.chance() ? 6 : 45)};
    expect_kernel_matches(random,
                          {"Conv",
                           input,
                           {3, 3},
                           random.one_of({4, 7, 16, 64, 128}),
                           1,
                           1,
                           {{"pads", pads}, {"strides", 1 + (round >> 4 & 1)}}},
                          "depthwise");
  }
}

TEST(Convolution, WinogradWithLeftoverTiles) {
  Random random(8);
  for (int round = 0; round < 60; ++round) {
    ConvCase c = random_case(random, 2, 3);
    c.kernel = {3, 3};
    if (round < 6) c = {"Conv", {7, 6}, {3, 3}, 1, 24, 200, {{"pads", 1}}};
    expect_kernel_matches(random, c, text("winograd", 2 + round % 3 * 2));
  }
}

TEST(Convolution, WinogradAlongOneAxis) {
  Random random(12);
  for (int round = 0; round < 300; ++round) {
    ConvCase c = random_case(random, 1, 1);
    const bool transposed = round % 3 == 2;
    const int64_t stride = transposed ? random.between(1, 5) : random.one_of({1, 1, 1, 2, 3});
    const int64_t dilation = transposed ? 1 : random.one_of({1, 1, 2, 5});
    const int64_t kernel = stride + random.one_of({1, 2, 3, 4, 5, 6, 7, 10, 30});
    const int64_t span = (kernel - 1) * dilation + 1;
    const Shape pads{random.between(0, (span - 1) / 2), random.between(0, (span - 1) / 2)};
    c.op = transposed ? "ConvTranspose" : "Conv";
    c.kernel = {kernel};
    c.extents[0] +=
        random.one_of({0, 0, 40, 700}) + (transposed ? 0 : span - 1 - pads[0] - pads[1]);
    c.groups = transposed || c.inputs == 1 ? 1 : random.one_of({1, 1, 3});
    if (round < 6) c.inputs = 130;
    c.attributes = {{"strides", stride}, {"dilations", dilation}, {"pads", pads}};
    if (transposed) c.attributes.set({"output_padding", random.between(0, stride - 1)});
    expect_kernel_matches(random, c, "winograd1d");
  }
}

TEST(Pooling, MatchesReference) {
  Random random(9);
  for (int round = 0; round < 140; ++round) {
    const int rank = random.chance(0.8) ? 2 : 1;
    ConvCase c = random_case(random, rank, 5);
    Shape shape{random.between(1, 2)};
    shape.append(c.extents);
    shape.push_back(round < 80 ? c.outputs : random.one_of({8, 16, 32, 48}));
    const Array x = random.array(shape);
    if (random.chance(0.3)) x.set_real(random.between(0, x.elements() - 1), std::nan(""));
    c.attributes.set({"kind", random.chance() ? "max" : "average"})
        .set({"kernel", each_axis(random, rank, {1, 2, 3})})
        .set({"strides", each_axis(random, rank, {1, 2, 3})})
        .set({"dilations", each_axis(random, rank, {1, 1, 2})})
        .set({"ceil_mode", random.chance()})
        .set({"count_include_pad", random.chance()})
        .set({"data_layout", "N*C"});
    TestGraph g;
    g.output(g.op("Pool", {g.feed(x)}, c.attributes));
    EXPECT_TRUE(g.expect_as_plain().kernels[0].ends_with("/pool"));
  }
}

}  // namespace
}  // namespace skiff::testing
