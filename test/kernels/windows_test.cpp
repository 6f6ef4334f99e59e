// Pooling and resizing in one to three dimensions.
#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

void expect_on_kernel(const TestGraph& g, Random& random, std::string_view kernel) {
  Options options;
  options.threads = static_cast<int>(random.between(1, 3));
  const std::string used = g.expect_as_plain(options).kernels.back();
  EXPECT_TRUE(used.ends_with(text("/", kernel))) << used;
}

// Few channels, a vector of each width and a little more, and many.
int64_t any_channels(Random& random) { return random.one_of({1, 1, 2, 3, 4, 7, 8, 17, 70}); }

Array any_image(Random& random, int rank, int64_t least) {
  Shape shape{random.between(1, 2)};
  for (int axis = 0; axis < rank; ++axis) shape.push_back(least + random.between(0, 4));
  const int64_t channels = any_channels(random);
  if (channels < 8) shape.back() += random.one_of({0, 17, rank == 3 ? 30 : 150});
  shape.push_back(channels);
  return random.array(shape);
}

Attributes any_window(Random& random, int rank, int64_t largest) {
  Shape kernel, strides, dilations, pads;
  for (int axis = 0; axis < rank; ++axis) {
    kernel.push_back(random.between(1, largest));
    strides.push_back(random.one_of({1, 1, 2, 3}));
    dilations.push_back(kernel.back() <= 2 ? random.between(1, 2) : 1);
  }
  // Some windows lie wholly in the padding.
  for (int end = 0; end < 2 * rank; ++end) pads.push_back(random.between(0, rank == 3 ? 1 : 3));
  return {{"kernel", kernel}, {"strides", strides},           {"dilations", dilations},
          {"pads", pads},     {"ceil_mode", random.chance()}, {"data_layout", "N*C"}};
}

void plant(Random& random, const Array& x, double value) {
  x.set_real(random.between(0, x.elements() - 1), value);
}

TEST(Pooling, TakesEveryKindAndRank) {
  Random random(21);
  for (int round = 0; round < 150; ++round) {
    SCOPED_TRACE(round);
    const int rank = 1 + round % 3;
    const int64_t largest = rank == 3 ? 3 : 5;
    const Array x = any_image(random, rank, largest);
    if (random.chance(0.3)) plant(random, x, std::nan(""));
    Attributes attributes = any_window(random, rank, largest);
    if (random.chance(0.2)) {
      Shape extents;
      for (int axis = 0; axis < rank; ++axis) extents.push_back(random.between(1, 7));
      attributes = {{"output_extents", extents}, {"data_layout", "N*C"}};
    }
    attributes.set({"kind", word_at("max max average average lp", round % 5)})
        .set({"count_include_pad", random.chance()})
        .set({"p", static_cast<double>(random.between(1, 2))});
    TestGraph g;
    g.output(g.op("Pool", {g.feed(x)}, attributes));
    expect_on_kernel(g, random, "pool");
  }
}

TEST(Pooling, GivesTheIndicesOfTiesAndNans) {
  Random random(22);
  for (int round = 0; round < 30; ++round) {
    SCOPED_TRACE(round);
    const int rank = 1 + round % 3;
    const Array x = any_image(random, rank, 3);
    for (int64_t index = 0; index < x.elements(); ++index)
      x.set_real(index, std::round(2 * x.real(index)));
    for (int count = 0; count < 9; ++count) plant(random, x, count < 5 ? std::nan("") : -INFINITY);
    TestGraph g;
    for (const TensorId id : g.op_n("Pool", {g.feed(x)}, 2, any_window(random, rank, 3)))
      g.output(id);
    expect_on_kernel(g, random, "pool");
  }
}

TEST(Pooling, ANormNeitherOverflowsNorVanishes) {
  for (const double unit : {1e30, 1e-30}) {
    TestGraph g;
    g.output(g.op("Pool", {g.feed(floats({1, 2, 1}, {3 * unit, -4 * unit}))},
                  {{"kind", "lp"}, {"kernel", 2}, {"data_layout", "N*C"}}));
    EXPECT_NEAR(g.run().outputs[0].real(0) / unit, 5, 1e-5);
  }
}

TEST(Resize, TakesOneToThreeAxesInEitherLayout) {
  Random random(23);
  for (int round = 0; round < 108; ++round) {
    SCOPED_TRACE(round);
    const int rank = 1 + round % 3, mode = round / 3 % 3;
    const bool planes = random.chance();
    Shape shape{random.between(1, 2)}, axes, sizes;
    if (planes) shape.push_back(2);
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t most = axis + 1 == rank ? 40 : 4;
      axes.push_back(shape.rank());
      shape.push_back(random.between(1, most));
      sizes.push_back(random.between(1, 2 * most));
      if (sizes.back() == shape.back()) ++sizes.back();
    }
    if (!planes) shape.push_back(random.one_of({1, 2, 3, 5, 9, 19}));
    TestGraph g;
    g.output(g.op("Resize",
                  {g.feed(random.array(shape)), kAbsent, g.integers(sizes), g.integers(axes)},
                  {{"mode", word_at("nearest linear cubic", mode)},
                   {"coordinate_transformation_mode",
                    word_at("half_pixel align_corners asymmetric", round / 9 % 3)},
                   {"antialias", mode == 1 && rank == 2 && planes && random.chance()}}));
    expect_on_kernel(g, random, "resize");
  }
}

}  // namespace
}  // namespace skiff::testing
