// Random small graphs, optimized against plain. SKIFF_RANDOM_GRAPHS=FIRST:COUNT runs other seeds.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "runtime/passes/specialize.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// Grows a graph whose values stay near 1, so that one tolerance suits every output.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    made_.push_back(g.feed(random_.array(
        {random_.one_of({1, 1, 2}), channels(), random_.between(1, 13), random_.between(1, 13)})));
    for (int64_t left = random_.between(2, 12); left > 0; --left) {
      const TensorId x = random_.chance(0.75) ? made_.back() : any();
      const TensorId y = (this->*kMoves[random_.between(0, std::ssize(kMoves) - 1)])(x);
      if (shape_of(y).elements() <= kMostElements) made_.push_back(y);
    }
    g.output(made_.back());
    while (random_.chance(0.3)) g.output(any());
  }

  TestGraph g;

 private:
  static constexpr int64_t kMostElements = 6000;

  int64_t channels() { return random_.one_of({1, 2, 3, 4, 6, 8, 16, 17, 24}); }
  int axis() { return static_cast<int>(random_.between(0, 3)); }
  TensorId any() { return made_[static_cast<size_t>(random_.between(0, std::ssize(made_) - 1))]; }
  std::string_view one_of(std::string_view words) {
    return word_at(
        words, static_cast<int>(random_.between(0, std::count(words.begin(), words.end(), ' '))));
  }
  TensorId weights(const Shape& shape, double size = 1) {
    return g.weights(random_.array(shape, -size, size));
  }
  TensorId number(double value) { return g.scalar(value); }

  Shape shape_of(TensorId id) {
    if (!g[id].has_shape) {
      Graph graph = g.graph();
      graph.outputs = {id};
      Example example;
      for (const Array& input : g.fed()) example.inputs.push_back({input.shape});
      const Graph known = specialize(graph, example, {});
      return known[known.outputs[0]].shape;
    }
    return g[id].shape;
  }

  // An earlier tensor where one fits, else a new input or constant.
  TensorId operand(const Shape& shape) {
    for (int tries = 0; tries < 4; ++tries) {
      if (const TensorId id = any(); shape_of(id) == shape) return id;
    }
    return random_.chance() ? g.feed(random_.array(shape)) : weights(shape);
  }

  TensorId convolve(TensorId x) {
    const Shape in = shape_of(x);
    const bool transposed = random_.chance(0.15);
    const int64_t groups =
        random_.chance(0.3) ? in[1] : (in[1] % 2 == 0 && random_.chance(0.2) ? 2 : 1);
    const int64_t outputs = groups > 1 ? random_.one_of({1, 1, 2}) : channels();
    const int64_t side = random_.one_of({1, 1, 2, 3, 3, 3, 5});
    const int64_t dilation = random_.one_of({1, 1, 1, 2});
    const int64_t stride = random_.one_of({1, 1, 2});
    const int64_t reach = dilation * (side - 1);
    const bool unpadded = transposed || (std::min(in[2], in[3]) > reach && random_.chance(0.3));
    const Shape pads = unpadded ? Shape{0, 0, 0, 0}
                                : Shape{reach / 2, reach / 2, reach - reach / 2, reach - reach / 2};
    const Shape kernel = transposed ? Shape{in[1], outputs, side, side}
                                    : Shape{groups * outputs, in[1] / groups, side, side};
    const double size = 1.5 / std::sqrt(static_cast<double>(in[1]) / static_cast<double>(groups)) /
                        static_cast<double>(side);
    return g.op(
        transposed ? "ConvTranspose" : "Conv",
        {x, weights(kernel, size), random_.chance() ? weights({groups * outputs}) : kAbsent},
        {{"groups", groups}, {"strides", stride}, {"dilations", dilation}, {"pads", pads}});
  }

  TensorId pool(TensorId x) {
    const Shape in = shape_of(x);
    const int64_t side = std::min(in[2], in[3]) > 1 ? random_.between(2, 3) : 3;
    const bool fits = std::min(in[2], in[3]) >= side;
    return g.op("Pool", {x},
                {{"kind", one_of("max average")},
                 {"kernel", {side, side}},
                 {"strides", random_.between(1, 2)},
                 {"pads", fits ? random_.between(0, 1) : 1},
                 {"ceil_mode", random_.chance()},
                 {"count_include_pad", random_.chance()}});
  }

  TensorId activate(TensorId x) {
    if (random_.chance()) return g.clamp(x, 0, random_.chance() ? 0.5 : INFINITY);
    return g.unary(one_of("tanh sigmoid neg abs leaky_relu hard_swish gelu elu"), x);
  }

  TensorId spelled_activation(TensorId x) {
    const auto plus = [&](TensorId id, double value) { return g.binary("add", id, number(value)); };
    TensorId gate = g.unary("sigmoid", x);
    if (random_.chance()) gate = g.binary("div", g.clamp(plus(x, 3), 0, 6), number(6));
    if (random_.chance(0.3)) gate = plus(g.unary("erf", g.binary("div", x, number(1.4142135))), 1);
    if (random_.chance(0.2)) made_.push_back(gate);
    return g.binary("mul", x, gate);
  }

  TensorId combine(TensorId x) {
    Shape shape = shape_of(x);
    const int64_t form = random_.between(0, 3);
    if (form == 0) shape = {shape[1], 1, 1};
    if (form == 1) {
      for (int64_t& extent : shape) extent = random_.chance() ? 1 : extent;
      shape = shape.slice(static_cast<int>(random_.between(0, 4)), 4);
    }
    const std::string_view kind = one_of("add add sub mul mul max min");
    const TensorId other = operand(shape);
    return random_.chance() ? g.binary(kind, x, other) : g.binary(kind, other, x);
  }

  TensorId transpose(TensorId x) {
    Shape order = random_.chance() ? Shape{0, 2, 3, 1} : Shape{0, 3, 1, 2};
    if (random_.chance()) std::swap(order[axis()], order[static_cast<int>(random_.between(1, 3))]);
    return g.transpose(x, order);
  }

  TensorId reshape(TensorId x) {
    const Shape in = shape_of(x);
    if (in[1] % 2 == 0 && random_.chance()) {  // a channel shuffle
      const TensorId halves = g.reshape(x, {in[0], 2, in[1] / 2, in[2], in[3]});
      return g.reshape(g.transpose(halves, {0, 2, 1, 3, 4}), in);
    }
    Shape shape = in;
    const int from = axis();
    const int64_t factor = shape[from] % 2 == 0 && random_.chance() ? 2 : shape[from];
    shape[from] /= factor;
    shape[axis()] *= factor;
    return g.reshape(x, shape);
  }

  TensorId concat(TensorId x) {
    const int along = random_.chance() ? 1 : axis();
    std::vector<TensorId> parts{x};
    for (int64_t more = random_.between(1, 2); more > 0; --more) {
      Shape shape = shape_of(x);
      if (random_.chance(0.3)) shape[along] = random_.between(1, 3);
      const TensorId part = random_.chance(0.3) ? activate(x) : operand(shape);
      parts.insert(random_.chance() ? parts.begin() : parts.end(), part);
    }
    return g.concat(parts, along);
  }

  TensorId slice(TensorId x) {
    const int along = random_.chance() ? 1 : axis();
    const int64_t length = shape_of(x)[along];
    const int64_t begin = random_.between(0, length - 1);
    if (random_.chance(0.15)) return g.slice(x, along, begin, INT64_MIN, -1);
    return g.slice(x, along, begin, random_.between(begin + 1, length), random_.one_of({1, 1, 2}));
  }

  TensorId pad(TensorId x) {
    Shape pads = Shape::filled(8, 0);
    for (const int at : {2, 3, 6, 7}) pads[at] = random_.between(0, 2);
    if (random_.chance(0.2)) pads[5] = 2;
    const TensorId y =
        g.op("Pad", {x, g.integers(pads), random_.chance(0.8) ? kAbsent : number(0.5)},
             {{"mode", one_of("constant constant constant edge wrap")}});
    if (random_.chance()) return y;
    return random_.chance() ? convolve(y) : pool(y);
  }

  TensorId resize(TensorId x) {
    Shape sizes = shape_of(x);
    for (const int at : {2, 3})
      sizes[at] = random_.chance() ? sizes[at] * 2 : random_.between(1, 9);
    return g.op("Resize", {x, kAbsent, g.integers(sizes)}, {{"mode", one_of("nearest linear")}});
  }

  TensorId reduce(TensorId x) {
    const TensorId y =
        g.reduce(one_of("mean max"), x, random_.chance() ? Shape{2, 3} : Shape{axis()}, true);
    return random_.chance(0.7) ? g.binary("mul", x, g.unary("sigmoid", y)) : y;
  }

  TensorId softmax(TensorId x) { return g.op("Softmax", {x}, {{"axis", axis()}}); }

  TensorId project(TensorId x) {
    const int64_t depth = shape_of(x)[3];
    if (random_.chance(0.3)) {  // flattened, as exporters do
      Shape shape = shape_of(x);
      shape[3] = channels();
      const TensorId matrix = weights({depth, shape[3]}, 1 / std::sqrt(static_cast<double>(depth)));
      return g.reshape(g.op("MatMul", {g.reshape(x, {-1, depth}), matrix}), shape);
    }
    return g.op("MatMul",
                {x, weights({depth, channels()}, 1 / std::sqrt(static_cast<double>(depth)))});
  }

  // A large epsilon keeps the rounding of nearly equal values from being magnified.
  TensorId normalize(TensorId x) {
    const int64_t count = shape_of(x)[1];
    if (random_.chance()) {
      return g.op("Normalize", {x, weights({count}), weights({count})},
                  {{"channel_axis", 1},
                   {"groups", count % 2 == 0 ? random_.between(0, 2) : 0},
                   {"epsilon", 0.25}});
    }
    const Shape axes = random_.chance(0.2) ? Shape{2, 3} : Shape{axis()};
    if (random_.chance()) x = g.binary("sub", x, g.reduce("mean", x, axes, true));
    const TensorId variance = g.reduce("mean", g.unary("square", x), axes, true);
    return combine(g.binary("div", x, g.unary("sqrt", g.binary("add", variance, number(0.25)))));
  }

  TensorId attend(TensorId x) {
    if (random_.chance()) x = transpose(x);
    const Shape in = shape_of(x);
    if (in[0] * in[1] * in[2] * in[2] > kMostElements) return x;
    const TensorId keys = g.transpose(operand(in), {0, 1, 3, 2});
    TensorId scores =
        g.binary("div", g.op("MatMul", {x, keys}), number(static_cast<double>(in[3])));
    if (random_.chance()) {
      scores = g.binary("add", scores, operand({in[0], 1, random_.chance() ? 1 : in[2], in[2]}));
    }
    const TensorId y = g.op("MatMul", {g.op("Softmax", {scores}), operand(in)});
    return random_.chance() ? transpose(y) : y;
  }

  using Self = RandomGraph;
  static constexpr TensorId (RandomGraph::*kMoves[])(TensorId) = {
      &Self::convolve,  &Self::convolve, &Self::convolve, &Self::convolve,
      &Self::pool,      &Self::activate, &Self::activate, &Self::spelled_activation,
      &Self::combine,   &Self::combine,  &Self::combine,  &Self::transpose,
      &Self::reshape,   &Self::concat,   &Self::slice,    &Self::pad,
      &Self::resize,    &Self::reduce,   &Self::softmax,  &Self::project,
      &Self::normalize, &Self::attend};

  Random random_;
  std::vector<TensorId> made_;  // all of rank 4
};

// Relative to 1 at least, since a small output may be the difference of two larger values.
::testing::AssertionResult agrees(const Array& actual, const Array& expected,
                                  double tolerance = 2e-5) {
  double largest = 0;
  for (const double value : expected.values()) largest = std::max(largest, std::abs(value));
  if (largest >= 1 || actual.shape != expected.shape) return near(actual, expected, tolerance);
  for (int64_t index = 0; index < expected.elements(); ++index) {
    if (std::abs(actual.real(index) - expected.real(index)) <= tolerance) continue;
    return ::testing::AssertionFailure() << "element " << index << " is " << actual.real(index)
                                         << ", expected " << expected.real(index);
  }
  return ::testing::AssertionSuccess();
}

// The first one, and their number.
std::pair<unsigned, unsigned> seeds(unsigned count) {
  unsigned first = 0;
  if (const char* range = std::getenv("SKIFF_RANDOM_GRAPHS")) {
    EXPECT_EQ(std::sscanf(range, "%u:%u", &first, &count), 2);
  }
  return {first, count};
}

TEST(RandomGraphs, OptimizedEqualsPlain) {
  const auto [first, count] = seeds(400);
  for (unsigned seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph random(seed);
    Options plain = plain_options();
    plain.reuse_memory = false;
    const Outcome expected = random.g.run(plain);
    for (const bool reuse : {true, false}) {
      Options options;
      options.reuse_memory = reuse;
      options.threads = seed % 4 == 0 ? 2 : 1;
      if (!reuse) options.kernels = word_at("skiff xnnpack reference", static_cast<int>(seed % 3));
      // Passes must cope with results that stay unfolded.
      if (!reuse && seed % 2 == 0) options.limits.fold_work = (int64_t{1} << seed / 2 % 8 * 2) - 1;
      const Outcome actual = random.g.run(options);
      for (size_t index = 0; index < expected.outputs.size(); ++index) {
        EXPECT_TRUE(agrees(actual.outputs[index], expected.outputs[index]))
            << "reuse " << reuse << ", steps " << ::testing::PrintToString(actual.kernels);
      }
    }
  }
}

int64_t slow_steps(const Outcome& outcome) {
  return std::count_if(outcome.kernels.begin(), outcome.kernels.end(),
                       [](const std::string& name) { return name.starts_with("reference"); });
}

TEST(RandomGraphs, SixteenBitsStayNearFloat32AndOnFastKernels) {
  constexpr double kMostRoundings = 32;
  const auto [first, count] = seeds(150);
  unsigned rounded = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph random(seed);
    Options options;
    options.threads = seed % 4 == 0 ? 2 : 1;
    options.emulates_float16 = seed % 3 == 0;
    const bool folds = seed % 5 != 0;
    if (!folds) options.limits.fold_work = (int64_t{1} << seed / 5 % 8 * 2) - 1;
    const Outcome expected = random.g.run(options);
    for (const Precision precision : {Precision::float16, Precision::bfloat16}) {
      options.precision = precision;
      const Outcome actual = random.g.run(options);
      SCOPED_TRACE(text(storage_type(precision), ::testing::PrintToString(actual.kernels)));
      const double rounding = precision == Precision::float16 ? 0x1p-11 : 0x1p-8;
      for (size_t index = 0; index < expected.outputs.size(); ++index) {
        EXPECT_TRUE(
            agrees(actual.outputs[index], expected.outputs[index], kMostRoundings * rounding));
      }
      EXPECT_LE(slow_steps(actual), slow_steps(expected));
      rounded += actual.ops != expected.ops ? 1 : 0;
    }
  }
  EXPECT_GE(rounded, count / 2);
}

}  // namespace
}  // namespace skiff::testing
