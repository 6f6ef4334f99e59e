// Which tensors get 16 bits, and that a model which is right in float32 stays so.
#include "runtime/api/named_options.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

class Network : public TestGraph {
 public:
  TensorId image(double reach = 1) { return feed(random.array({1, 12, 12, 8}, -reach, reach)); }
  TensorId conv(std::string_view label, TensorId x, double reach = 0.3, int64_t kernel = 1) {
    begin_node(label);
    const TensorId y = op("Conv", {x, weights(random.array({8, 8, kernel, kernel}, -reach, reach))},
                          {{"data_layout", "N*C"}, {"pads", kernel / 2}});
    begin_node("other");
    return y;
  }

  // The names of the steps with that operator whose result has 16 bits. Also checks the outputs.
  std::string narrow_steps(std::string_view op = "Conv", double tolerance = 1e-2) {
    options.chains = false;
    expect_as_plain(options, tolerance);
    Session session(std::make_shared<const Model>(module(), options), options);
    testing::run(session, fed());
    std::string names;
    for (const Step& step : session.plan()->steps()) {
      if (std::string_view(step.node->op) == op && element_size(step.call.out().type) == 2)
        names += text(names.empty() ? "" : " ", step.node->name);
    }
    return names;
  }

  Random random{1};
  Options options{.precision = Precision::float16};
};

TEST(Precision, TensorsStayNarrowBetweenProducts) {
  for (const Precision precision : {Precision::float16, Precision::bfloat16}) {
    Network g;
    g.options.precision = precision;
    const TensorId first = g.conv("a", g.image(), 0.3, 3);
    const TensorId gate = g.unary("sigmoid", g.conv("b", g.reduce("mean", first, {1, 2}, true)));
    TensorId x = g.concat({g.binary("mul", first, gate), first}, 1);
    x = g.op("Pool", {x}, {{"kernel", 2}, {"strides", 2}, {"data_layout", "N*C"}});
    x = g.op("Resize", {x, g.weights(floats({4}, {1, 2, 2, 1}))}, {{"mode", "linear"}});
    g.output(g.conv("c", g.op("Normalize", {x})));
    EXPECT_EQ(g.narrow_steps("Conv", 4e-2), "a b c");
    const Outcome outcome = g.run(g.options);
    EXPECT_EQ(std::count(outcome.ops.begin(), outcome.ops.end(), "Cast"), 2);
    for (const std::string& kernel : outcome.kernels) EXPECT_FALSE(kernel.starts_with("reference"));
  }
}

TEST(Precision, Float32IsTheDefault) {
  Network g;
  g.options = {};
  g.output(g.conv("a", g.image()));
  EXPECT_EQ(g.narrow_steps("Conv", 1e-5), "");
}

// Boxes in pixels need more than 11 bits.
TEST(Precision, ArithmeticAfterTheLastProductIsFloat32) {
  Network g;
  const TensorId anchors = g.weights(g.random.array({12, 12, 8}, 3000, 4000));
  g.output(g.binary("add", g.unary("tanh", g.conv("a", g.image())), anchors));
  EXPECT_EQ(g.narrow_steps("Conv", 2e-6), "a");
}

TEST(Precision, APowerSpectrumAndItsLogarithmStayFloat32) {
  Network g;
  const TensorId power = g.unary("square", g.conv("transform", g.image(3000)));
  g.begin_node("bank");
  const TensorId bands = g.op("MatMul", {power, g.weights(g.random.array({8, 8}, 0, 1))});
  g.output(g.conv("features", g.unary("log", bands)));
  EXPECT_EQ(g.narrow_steps(), "features");
  EXPECT_EQ(g.narrow_steps("MatMul"), "");
}

TEST(Precision, SamplingPositionsStayFloat32) {
  Network g;
  const TensorId features = g.conv("features", g.image());
  const TensorId grid = g.slice(g.unary("neg", g.conv("flow", features)), 3, 0, 2);
  g.output(g.conv("head", g.op("GridSample", {features, grid}, {{"data_layout", "N*C"}})));
  EXPECT_EQ(g.narrow_steps("Conv", 2e-2), "features head");
}

TEST(Precision, ConstantsBeyondFloat16StayFloat32) {
  Network g;
  const TensorId tiny = g.conv("huge", g.conv("tiny", g.image(), 1e-7), 1e7);
  const TensorId masked = g.binary("max", g.conv("plain", tiny), g.scalar(-3e38));
  g.output(g.conv("after", g.op("Softmax", {masked})));
  EXPECT_EQ(g.narrow_steps(), "plain after");
  g.options.precision = Precision::bfloat16;
  EXPECT_EQ(g.narrow_steps("Conv", 4e-2), "tiny huge plain after");
}

TEST(Precision, AnAttentionMaskKeepsItsRange) {
  Network g;
  const TensorId x = g.conv("a", g.image());
  // In float16 every key of the first query would be minus infinity, and its result NaN.
  const Array mask(DType::f32, {12, 12});
  for (int64_t key = 0; key < 12; ++key) mask.set_real(key, -1e9);
  g.begin_node("attention");
  const TensorId y = g.op("Attention", {x, x, x, g.feed(mask)});
  g.output(g.conv("b", y));
  Session session(std::make_shared<const Model>(g.module(), g.options), g.options);
  const Outcome outcome = run(session, g.fed());
  for (const Step& step : session.plan()->steps()) {
    if (step.node->name != "attention") continue;
    EXPECT_EQ(step.call.out().type, DType::f16);
  }
  EXPECT_TRUE(near(outcome.outputs[0], g.run().outputs[0], 1e-2));
}

TEST(Precision, SamplingPositionsStayFloat32ThroughAResize) {
  Network g;
  const TensorId features = g.conv("features", g.image());
  const TensorId flow =
      g.op("Resize", {g.conv("flow", features), g.weights(floats({4}, {1, 2, 2, 1}))},
           {{"mode", "linear"}});
  const TensorId grid = g.slice(flow, 3, 0, 2);
  g.output(g.conv("head", g.op("GridSample", {features, grid}, {{"data_layout", "N*C"}})));
  EXPECT_EQ(g.narrow_steps("Conv", 2e-2), "features head");
}

// As TensorFlow writes a division by the norm. Of a row of zeros, the inverse is a million.
TEST(Precision, AnInverseIsNotRounded) {
  Network g;
  const Array image = g.random.array({1, 12, 12, 8});
  for (int64_t channel = 0; channel < 8; ++channel) image.set_real(channel, 0);
  const TensorId x = g.conv("a", g.feed(image));
  const TensorId squares = g.reduce("sum", g.unary("square", x), {3}, true);
  const TensorId inverse = g.unary("rsqrt", g.binary("max", squares, g.scalar(1e-12)));
  const TensorId scale = g.binary("mul", inverse, g.weights(g.random.array({8}, 1, 2)));
  g.output(g.conv("b", g.binary("mul", x, scale)));
  EXPECT_EQ(g.narrow_steps(), "a b");
}

// A channel that is always zero has a deviation of only the epsilon.
TEST(Precision, ATinyDivisorIsNotRounded) {
  Network g;
  const TensorId x = g.unary("tanh", g.conv("a", g.image()));
  const TensorId some = g.op("Pad", {g.slice(x, 3, 0, 7), g.integers({0, 0, 0, 0, 0, 0, 0, 1})});
  const TensorId deviations = g.weights(floats({8}, {1, 2, 3, 1, 2, 3, 1, 1e-8}));
  g.output(g.conv("b", g.unary("tanh", g.binary("div", some, deviations))));
  EXPECT_EQ(g.narrow_steps(), "a b");
}

TEST(Precision, AResultWithAHugeBiasIsNotRounded) {
  Network g;
  const TensorId bias = g.weights(floats({8}, {0, 0, 0, 0, 0, 0, 0, -1e9}));
  g.output(g.conv("b", g.binary("add", g.conv("a", g.image()), bias), 1e-3));
  EXPECT_EQ(g.narrow_steps(), "");
}

// Near 4,000, float16 has steps of 2, which would swallow every update.
TEST(Precision, AStateKeepsItsBitsWhereItIsAddedTo) {
  for (int form = 0; form < 8; ++form) {
    SCOPED_TRACE(form);
    Network g;
    TensorId state = g.feed(g.random.array({1, 12, 12, 8}, 3000, 4000));
    TensorId update = g.conv("a", g.image());
    if ((form & 1) != 0) state = g.binary("mul", state, g.scalar(0.999));
    if ((form & 2) != 0) update = g.unary("tanh", update);
    const TensorId next = g.binary("add", state, update);
    g.output(next);
    if ((form & 4) != 0) g.output(g.conv("b", next));
    EXPECT_TRUE(near(g.run(g.options).outputs[0], g.run().outputs[0], 2e-6));
  }
}

TEST(Precision, AttentionToKeptValuesIsNotRounded) {
  Network g;
  const TensorId x = g.conv("a", g.image(10));
  const TensorId keys = g.unary("tanh", x);
  g.begin_node("values");
  const TensorId values = g.op("MatMul", {x, g.weights(g.random.array({8, 8}, -3e4, 3e4))});
  g.begin_node("attention");
  g.output(g.conv("b", g.op("Attention", {keys, keys, values})));
  g.options.kept_in_float32 = {"values"};
  EXPECT_EQ(g.narrow_steps("Conv", 2e-2), "a");
}

// Its activations reach a million, and then come back.
void overflow(Network& g) {
  const TensorId large = g.conv("up", g.conv("first", g.image(100)), 1e4);
  g.begin_node("relu");
  g.output(g.conv("last", g.conv("down", g.clamp(large, 0, INFINITY), 1e-3)));
}

TEST(Precision, AKeptNodeAndItsReadersStayFloat32) {
  for (const char* name : {"up", "relu", "u*"}) {
    Network g;
    overflow(g);
    set_option(g.options, "keep_float32", name);
    EXPECT_EQ(g.narrow_steps(), "first last") << name;
  }
}

TEST(Precision, KeptNamesAddUpAndMustExist) {
  OptionValues values;
  for (const char* name : {"first", "down", "first"}) add_value(values, "keep_float32", name);
  Network g;
  overflow(g);
  g.options = model_options(values);
  EXPECT_EQ(g.options.kept_in_float32, (std::vector<std::string>{"down", "first"}));
  set_option(g.options, "keep_float32", "middle");
  EXPECT_TRUE(fails_with("\"middle\", but the model has no such node", [&] { g.run(g.options); }));
}

TEST(Precision, AKeptNameMayBeOfAnotherEntry) {
  Network g, other;
  g.output(g.conv("a", g.image()));
  other.output(other.conv("b", other.image()));
  Module module = g.module();
  module.entries.push_back(other.module().entries[0]);
  module.entries[1].name = "other";
  g.options.kept_in_float32 = {"b"};
  EXPECT_NO_THROW(run(module, g.fed(), g.options));
}

TEST(Precision, AFloat16ModelNeedsNoCasts) {
  Network g;
  const auto half = [&](const Shape& shape) { return g.random.array(shape, -1, 1, DType::f16); };
  g.output(g.op("MatMul", {g.feed(half({5, 24})), g.weights(half({24, 16}))}));
  EXPECT_EQ(g.expect_as_plain(g.options, 1e-2).ops, std::vector<std::string>{"MatMul"});
}

TEST(Precision, WeightsAndActivationsTakeHalf) {
  Network g;
  g.begin_node("wide");
  TensorId x =
      g.op("MatMul", {g.feed(g.random.array({256, 4})), g.weights(g.random.array({4, 256}))});
  for (const int64_t outputs : {256, 256, 4})
    x = g.op("MatMul", {g.unary("tanh", x), g.weights(g.random.array({256, outputs}, -0.1, 0.1))});
  g.output(x);
  const auto sizes = [&](const Options& options) {
    Session session(std::make_shared<const Model>(g.module(), options), options);
    session.prepare();
    return std::pair<double, double>(session.plan()->memory().arena_bytes,
                                     session.plan()->weight_bytes());
  };
  const auto [arena, weights] = sizes({.kernels = "skiff"});
  EXPECT_LT(sizes(g.options).first, 0.55 * arena);
  EXPECT_LT(sizes(g.options).second, 0.55 * weights);
}

// A layer without a kernel for 16 bits must stay float32, and not fall to its reference.
TEST(Precision, NoConvolutionLosesItsFastKernel) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(seed);
    Network g;
    Random random(seed);
    const bool transposes = random.chance();
    const int64_t groups = random.one_of({1, 1, 2, 8}), each = random.one_of({1, 2, 8});
    Shape x{1, 8}, kernel = transposes ? Shape{8, each} : Shape{groups * each, 8 / groups};
    for (int64_t axes = random.between(1, 3); axes != 0; --axes) {
      x.push_back(5);
      kernel.push_back(random.between(1, 3));
    }
    g.output(g.op(transposes ? "ConvTranspose" : "Conv",
                  {g.feed(random.array(x)), g.weights(random.array(kernel))},
                  {{"groups", groups},
                   {"strides", random.between(1, 3)},
                   {"dilations", random.between(1, 2)}}));
    const auto slow_steps = [](const Outcome& outcome) {
      return std::count_if(outcome.kernels.begin(), outcome.kernels.end(),
                           [](const std::string& name) { return name.starts_with("reference"); });
    };
    EXPECT_LE(slow_steps(g.expect_as_plain(g.options, 1e-2)), slow_steps(g.run()));
  }
}

TEST(Precision, TheNamesOfRetiredKernelsAreAccepted) {
  Options options;
  set_option(options, "kernels", "gemm_bf16,matmul_f16,conv_gemm_bf16,conv_f16");
  EXPECT_EQ(options.kernels, "gemm gemm conv_gemm conv_gemm");
}

}  // namespace
}  // namespace skiff::testing
