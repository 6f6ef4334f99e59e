// Convolutions of every rank, stride, dilation and grouping, with constant and computed weights.
#include "runtime/schedule/chain_member.h"
#include "test/support/kernel_driver.h"

namespace skiff::testing {
namespace {

struct Layer {
  bool transposed = false;
  Shape kernel, strides, dilations;
  int64_t groups = 1, inputs = 1, outputs = 1;  // channels of each group

  std::string_view op() const { return transposed ? "ConvTranspose" : "Conv"; }
  Shape input(int64_t batch, const Shape& extents) const {
    Shape shape{batch};
    shape.append(extents);
    shape.push_back(groups * inputs);
    return shape;
  }
  Shape weights() const {
    Shape shape{groups * (transposed ? inputs : outputs)};
    shape.append(kernel);
    shape.push_back(transposed ? outputs : inputs);
    return shape;
  }
  // The pads leave an output for an input of one pixel.
  Attributes attributes(Random& random) const {
    Shape begins, ends, extra;
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      const int64_t reach = (kernel[axis] - 1) * dilations[axis];
      begins.push_back(random.between(0, reach));
      const int64_t rest = reach - begins.back();
      ends.push_back(transposed ? random.between(0, rest) : rest + random.between(0, 1));
      extra.push_back(random.between(0, strides[axis] - 1));
    }
    begins.append(ends);
    Attributes all{
        {"strides", strides}, {"dilations", dilations}, {"pads", begins}, {"groups", groups}};
    if (transposed) all.set({"output_padding", extra});
    return all.set({"data_layout", "N*C"}).set({"kernel_layout", transposed ? "I*O" : "O*I"});
  }
};

// One that the kernel of this name takes.
Layer random_layer(Random& random, std::string_view name, int rank) {
  const bool is_winograd = name.starts_with("winograd");
  Layer layer;
  layer.transposed = (name == "conv_direct" || name == "conv_taps") && random.chance();
  for (int axis = 0; axis < rank; ++axis) {
    const bool is_tiled = is_winograd && axis >= rank - 2;
    layer.kernel.push_back(is_tiled ? 3 : random.one_of({1, 2, 3, rank == 3 ? 3 : 5}));
    layer.strides.push_back(is_tiled ? 1 : random.one_of({1, 1, 2, rank == 3 ? 2 : 4}));
    layer.dilations.push_back(random.one_of({1, 1, 2, 3}));
  }
  if (name == "depthwise" || (layer.transposed && random.chance(0.3))) {
    layer.groups = random.one_of({3, 8, 17});
  } else if (is_winograd || random.chance()) {
    layer.inputs = random.one_of({1, 3, 9});
    layer.outputs = random.one_of({1, 2, 5, 7, 17});
  } else {
    layer.groups = random.one_of({2, 9});
    layer.inputs = random.between(1, 3);
    layer.outputs = random.between(1, 4);
  }
  return layer;
}

const Candidate& candidate_for(std::string_view op, std::string_view name) {
  const auto& all = all_candidates();
  return **std::find_if(all.begin(), all.end(), [&](const Candidate* candidate) {
    return candidate->op == op && candidate->name == name;
  });
}

void expect_as_reference(Case& c, std::string_view op, std::string_view name,
                         std::initializer_list<Extents> all) {
  Driver driver(c, candidate_for(op, name), active_isa(), {1, 2, 2});
  ASSERT_TRUE(driver.fits());
  for (const Extents e : all) driver.expect_as_reference(e);
}

void add_layer(Case& c, const Layer& layer, const Shape& extents) {
  const auto operand = [&](const Shape& shape) {
    return c.random.chance(0.3) ? c.varying(shape) : c.fixed(shape);
  };
  Attributes attributes = layer.attributes(c.random);
  attributes.set({"activation", c.pick("identity clamp leaky_relu")})
      .set({"alpha", -0.25})
      .set({"beta", 2.0});
  const TensorId x = c.varying(layer.input(N, extents)), weights = operand(layer.weights());
  const TensorId bias = c.maybe(operand({layer.groups * layer.outputs}));
  c.op(layer.op(), {x, weights, bias, c.maybe(c.residual())}, attributes);
}

class ConvolutionForms : public ::testing::TestWithParam<std::string_view> {};

TEST_P(ConvolutionForms, MatchTheReferenceAtChangingExtents) {
  for (unsigned seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    Case c(seed);
    const auto rank = static_cast<int>(c.random.between(GetParam().starts_with("wino") ? 2 : 1, 3));
    const Layer layer = random_layer(c.random, GetParam(), rank);
    add_layer(c, layer, Shape{c.random.between(1, 3), H, W}.slice(3 - rank, 3));
    const int64_t width = rank == 1 ? 900 : (rank == 2 ? 37 : 13);
    expect_as_reference(c, layer.op(), GetParam(),
                        {{1, c.random.between(2, 7), c.random.between(2, width)},
                         {2, 1, 1},
                         {1, rank == 2 ? 19 : 2, c.random.between(1, 3)}});
  }
}

// Large enough for several threads, tiles and blocks.
TEST_P(ConvolutionForms, GiveTheSameBitsOnAnyNumberOfThreads) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int rank = GetParam().starts_with("wino") ? 2 + seed % 2 : 1 + seed % 3;
    const Layer layer = random_layer(random, GetParam(), rank);
    const Shape extents[] = {{2500}, {19, 139}, {5, 17, 21}};
    TestGraph g;
    const Array weights = random.array(layer.weights());
    const TensorId x = g.feed(random.array(layer.input(1, extents[rank - 1])));
    g.output(g.op(layer.op(), {x, seed % 4 == 0 ? g.feed(weights) : g.weights(weights)},
                  layer.attributes(random)));
    const std::string name(GetParam());
    const Outcome one = g.run({.threads = 1, .kernels = name});
    EXPECT_TRUE(one.kernels.back().ends_with(name)) << one.kernels.back();
    EXPECT_TRUE(near(g.run({.threads = 3, .kernels = name}).outputs[0], one.outputs[0], 0));
    const std::string other = name == "conv_taps" ? "conv_direct" : "conv_taps";
    EXPECT_TRUE(near(g.run({.kernels = other}).outputs[0], one.outputs[0], 3e-5));
  }
}

TEST_P(ConvolutionForms, RunByRowsFromARing) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Layer layer = random_layer(random, GetParam(), 2);
    Case c(seed);
    const TensorId x = c.unary("abs", c.varying(layer.input(N, {H, W})));
    c.unary("neg", c.op(layer.op(), {x, c.fixed(layer.weights())}, layer.attributes(random)));
    const Values values = c.evaluate({1, 41, 6}, true);
    Graph graph = c.graph();
    for (const auto& [id, value] : values) {
      graph[id].type = value.type;
      graph[id].shape = value.shape;
    }
    graph.symbols = std::make_shared<Symbols>(0);
    const Options options{.kernels = std::string(GetParam())};
    WeightStore weights(options.limits);
    const ThreadPool pool;
    const RunControl control;
    const PlanContext context{options, {}, weights, pool, control};
    std::vector<Blob> held;
    const auto member = ChainMember::create(graph, graph.nodes[1], context, held);
    ASSERT_NE(member, nullptr);
    ASSERT_EQ(member->candidate().name, GetParam());

    // Each band gets a ring that holds only the rows that it asks for.
    const RowKernel& kernel = member->kernel();
    const Array &input = values.at(x), &expected = values.at(graph.nodes[1].output());
    const Array output(DType::f32, expected.shape);
    const Rows whole = rows_of_image(input, 0);
    for (int64_t first = 0, last = 0; first < member->height(); first = last) {
      last = std::min(first + random.between(1, 9), member->height());
      const RowRange read = kernel.rows_read(0, {first, last});
      const int64_t capacity = std::max<int64_t>(read.last - read.first, 1);
      const Array ring(DType::f32, {capacity, input.shape[2], input.shape[3]});
      const Rows rows[] = {{ring.as<std::byte>(), whole.row_bytes, capacity}};
      for (int64_t y = read.first; y < read.last; ++y)
        std::memcpy(rows[0].at<float>(y), whole.at<float>(y), whole.row_bytes);
      const Array scratch(DType::u8,
                          {static_cast<int64_t>(align_up(kernel.row_scratch_bytes(last - first)))});
      kernel.run_rows({rows, rows_of_image(output, 0), first, last, scratch.as<std::byte>()});
    }
    EXPECT_TRUE(near(output, expected, 3e-5));
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, ConvolutionForms,
                         ::testing::Values("conv_direct", "conv_taps", "conv_gemm", "depthwise",
                                           "winograd2", "winograd4", "winograd6"),
                         [](const auto& each) { return std::string(each.param); });

TEST(Convolution, DirectFromPlanes) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    Case c(seed);
    Layer layer = random_layer(c.random, "conv_gemm", 2);
    layer.groups = 1;
    Attributes attributes = layer.attributes(c.random);
    c.op("ConvFromPlanes", {c.varying({N, layer.inputs, H, W}), c.fixed(layer.weights())},
         attributes.erase("data_layout").erase("kernel_layout"));
    expect_as_reference(c, "ConvFromPlanes", "conv_direct", {{2, 5, 21}, {1, 2, 140}});
  }
}

TEST(Convolution, ComputedWeightsMayChangeTheirExtents) {
  for (const std::string_view name : {"conv_direct", "conv_taps", "conv_gemm", "depthwise"}) {
    Case c(1);
    c.op("Conv", {c.varying({N, 9, 12, 10}), c.varying({10, H, W, 1})}, {{"groups", 10}});
    expect_as_reference(c, "Conv", name, {{1, 1, 1}, {2, 7, 5}, {1, 3, 3}, {1, 9, 12}});
  }
}

TEST(Convolution, InverseStft) {
  for (const std::string_view name : {"conv_taps", "winograd1d"}) {
    Case c(3);
    c.op("ConvTranspose", {c.varying({N, W, 18}), c.fixed({18, 400, 1})}, {{"strides", 160}});
    expect_as_reference(c, "ConvTranspose", name, {{1, 1, 30}, {2, 1, 1}});
  }
}

// Few pixels, so that threads share out the channels.
TEST(Convolution, WideLayersInPartsOfTheirChannels) {
  for (const std::string_view name : {"conv_taps", "winograd2"}) {
    Case c(2);
    c.threads = 3;
    add_layer(c, {false, {2, 3, 3}, {1, 1, 1}, {1, 1, 1}, 1, 40, 150}, {2, H, W});
    expect_as_reference(c, "Conv", name, {{1, 3, 3}});
  }
}

TEST(Convolution, TheRuleFindsAKernelForUnusualLayers) {
  const auto chosen = [](const Layer& layer, const Shape& extents, int64_t pads) {
    Random random(1);
    TestGraph g;
    Attributes attributes = layer.attributes(random);
    g.output(g.op(layer.op(),
                  {g.feed(Array(DType::f32, layer.input(1, extents))),
                   g.weights(Array(DType::f32, layer.weights()))},
                  attributes.set({"pads", pads})));
    const Outcome outcome = g.run({.kernels = "skiff"});
    return outcome.kernels.back().substr(outcome.kernels.back().find('/') + 1);
  };
  EXPECT_EQ(chosen({false, {3, 3}, {1, 1}, {12, 12}, 1, 64, 64}, {16, 16}, 12), "conv_taps");
  EXPECT_EQ(chosen({false, {7, 7}, {2, 2}, {1, 1}, 16, 1, 2}, {32, 32}, 3), "conv_direct");
  EXPECT_EQ(chosen({false, {9, 9}, {1, 1}, {1, 1}, 1, 8, 3}, {32, 32}, 4), "conv_direct");
  EXPECT_EQ(chosen({false, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, 32}, {4, 8, 8}, 1), "depthwise");
  EXPECT_EQ(chosen({true, {4, 4}, {2, 2}, {1, 1}, 64}, {32, 32}, 1), "conv_taps");
  EXPECT_EQ(chosen({true, {4, 4}, {2, 2}, {1, 1}, 16, 2, 1}, {32, 32}, 1), "conv_direct");
  EXPECT_EQ(chosen({true, {2, 2, 2}, {2, 2, 2}, {1, 1, 1}, 1, 32, 16}, {4, 4, 4}, 0), "conv_taps");
}

}  // namespace
}  // namespace skiff::testing
