#include <algorithm>
#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// Stacks random channels-last layers on one input.
class Network {
 public:
  Network(unsigned seed, const Shape& input) : random_(seed), shape_(input) {
    last_ = graph.feed(random_.array(input));
  }

  void convolve(int64_t kernel, int64_t stride, int64_t channels, int64_t groups = 1) {
    const int64_t inputs = shape_[3] / groups;
    const double range = std::sqrt(3.0 / static_cast<double>(kernel * kernel * inputs));
    const TensorId weights =
        graph.weights(random_.array({channels, kernel, kernel, inputs}, -range, range));
    last_ = graph.op("Conv", {last_, weights, graph.weights(random_.array({channels}))},
                     window(stride).set({"groups", groups}).set({"kernel_layout", "O*I"}));
    shrink(stride);
    shape_[3] = channels;
    if (random_.chance()) last_ = graph.clamp(last_, -2, 6);
  }

  void add_random_layer() {
    const TensorId before = last_;
    const int64_t channels = shape_[3];
    const int64_t stride = shape_[1] > 8 ? random_.one_of({1, 1, 2, 3}) : 1;
    switch (random_.between(0, 7)) {
      case 0: return convolve(random_.one_of({1, 2, 3, 3}), stride, random_.one_of({8, 17, 32}));
      case 1: return convolve(random_.one_of({3, 5}), stride, channels, channels);
      case 2:
        convolve(1, 1, 32);
        convolve(3, 1, 32, random_.one_of({1, 32}));
        convolve(random_.one_of({1, 3}), 1, channels);
        last_ = graph.binary(random_.chance() ? "add" : "max", last_, before);
        return;
      case 3:
        last_ =
            graph.op("Pool", {last_}, window(stride).set({"kernel", 3}).set({"kind", "average"}));
        return shrink(stride);
      case 4:
        convolve(3, 1, 5);
        last_ = graph.concat({graph.slice(before, 3, 1, channels), last_}, 3);
        last_ = graph.op("Pad", {last_, graph.integers(Shape{0, 0, 0, 1, 0, 0, 0, 2})});
        shape_[3] = channels + 7;
        return;
      case 5:
        last_ = graph.binary("mul", graph.unary("tanh", last_),
                             graph.reduce("mean", last_, {1, 2}, true));
        return;
      default: return enlarge();
    }
  }

  void finish() {
    last_ = graph.reduce("mean", last_, {2}, true);
    graph.output(last_);
  }

  TestGraph graph;

 private:
  static Attributes window(int64_t stride) {
    return {{"strides", stride}, {"pad_mode", "same_upper"}, {"data_layout", "N*C"}};
  }

  void shrink(int64_t stride) {
    for (const int axis : {1, 2}) shape_[axis] = (shape_[axis] + stride - 1) / stride;
  }

  void enlarge() {
    if (shape_[1] > 30) return;
    for (const int axis : {1, 2}) shape_[axis] *= 2;
    if (random_.chance()) {
      last_ = graph.op("Resize", {last_, kAbsent, graph.integers(shape_)},
                       {{"mode", random_.chance() ? "linear" : "nearest"}});
      return;
    }
    const int64_t kernel = random_.between(2, 4);
    const TensorId weights =
        graph.weights(random_.array({shape_[3], kernel, kernel, 8}, -0.2, 0.2));
    last_ = graph.op("ConvTranspose", {last_, weights}, window(2).set({"kernel_layout", "I*O"}));
    shape_[3] = 8;
  }

  Random random_;
  Shape shape_;
  TensorId last_;
};

uint64_t smallest_budget(const TestGraph& graph, Options options) {
  options.memory_budget = 1;
  try {
    graph.run(options);
  } catch (const Error& error) {
    const std::string message = error.what();
    EXPECT_EQ(error.status(), Status::limit_exceeded) << message;
    return std::stoull(message.substr(message.find("needs ") + 6));
  }
  ADD_FAILURE() << "a budget of one byte was met";
  return 0;
}

bool streams(const Outcome& outcome) {
  return std::count(outcome.ops.begin(), outcome.ops.end(), "Stream") != 0;
}

TEST(Streaming, RandomNetworksMeetTheBudgetThatTheRefusalNames) {
  int streamed = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Network network(seed,
                    {random.one_of({1, 1, 2}), random.between(20, 45), random.between(5, 14), 3});
    network.convolve(3, 1, 16);
    for (int64_t layers = random.between(2, 5); layers != 0; --layers) network.add_random_layer();
    network.convolve(1, 2, 2);
    network.finish();
    Options options;
    options.threads = static_cast<int>(random.one_of({1, 1, 2, 3}));
    const uint64_t smallest = smallest_budget(network.graph, options);
    options.memory_budget = seed % 2 == 0 ? smallest : smallest * 3 / 2;
    const Outcome outcome = network.graph.expect_as_plain(options, 2e-5);
    EXPECT_LE(outcome.arena_bytes, options.memory_budget);
    streamed += streams(outcome) ? 1 : 0;
  }
  EXPECT_GE(streamed, 20);
}

TEST(Streaming, AnExpandedTensorNeverExistsWhole) {
  Network network(1, {1, 128, 32, 4});
  network.convolve(1, 1, 96);
  network.convolve(3, 1, 96, 96);
  network.convolve(1, 1, 4);
  network.finish();
  constexpr uint64_t kExpandedBytes = uint64_t{128} * 32 * 96 * sizeof(float);
  Options options;
  options.memory_budget = kExpandedBytes / 6;
  EXPECT_TRUE(streams(network.graph.expect_as_plain(options)));
}

TEST(Streaming, ASqueezedAndExcitedTensorNeverExistsWhole) {
  Random random(1);
  TestGraph g;
  const auto pointwise = [&](TensorId x, int64_t inputs, int64_t outputs) {
    const TensorId weights = g.weights(random.array({outputs, inputs, 1, 1}));
    return g.op("Conv", {x, weights, g.weights(random.array({outputs}))}, {{"data_layout", "N*C"}});
  };
  const TensorId wide = pointwise(g.feed(random.array({1, 128, 32, 4})), 4, 96);
  const TensorId gate = g.unary("sigmoid", g.reduce("mean", wide, {1, 2}, true));
  g.output(pointwise(g.binary("mul", wide, gate), 96, 4));
  Options options;
  options.memory_budget = uint64_t{128} * 32 * 96 * sizeof(float) / 6;
  EXPECT_TRUE(streams(g.expect_as_plain(options)));
}

TEST(Policy, ReproducibleGivesTheSameBitsOnAnyNumberOfThreads) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    Network network(seed, {1, 70, 60, 3});
    network.convolve(3, 1, 32);
    network.convolve(3, 1, 48);
    for (int layer = 0; layer < 4; ++layer) network.add_random_layer();
    network.finish();
    Options options;
    options.policy_flags =
        (seed % 2 == 0 ? Policy::heuristic : Policy::profile) | Policy::reproducible;
    const Outcome alone = network.graph.run(options);
    for (options.threads = 2; options.threads <= 4; ++options.threads) {
      EXPECT_TRUE(near(network.graph.run(options).outputs[0], alone.outputs[0], 0)) << seed;
    }
  }
}

}  // namespace
}  // namespace skiff::testing
