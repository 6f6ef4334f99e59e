// Ranking, suppression, sampling, indexing, scans, reductions and spectra, against the reference.
#include <algorithm>
#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// One step must be on `kernel`, and three threads must give the bits of one.
Outcome expect_on(std::string_view kernel, const TestGraph& g, double tolerance = 0) {
  Outcome one = g.expect_as_plain({.threads = 1}, tolerance);
  const auto is_it = [&](const std::string& name) {
    return name.ends_with(text("/", kernel)) && !name.starts_with("reference");
  };
  EXPECT_TRUE(std::any_of(one.kernels.begin(), one.kernels.end(), is_it))
      << ::testing::PrintToString(one.kernels);
  const Outcome three = g.run({.threads = 3});
  for (size_t index = 0; index < one.outputs.size(); ++index)
    EXPECT_TRUE(near(three.outputs[index], one.outputs[index], 0));
  return one;
}

// Calls check(random, graph, is_large) for each seed. The large cases are worth several threads.
void for_seeds(unsigned count, const std::function<void(Random&, TestGraph&, bool)>& check) {
  for (unsigned seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(text("seed ", seed));
    Random random(seed);
    TestGraph g;
    check(random, g, seed % 10 == 9);
  }
}

std::string_view pick(Random& random, std::string_view words) {
  const int64_t last = std::count(words.begin(), words.end(), ' ');
  return word_at(words, static_cast<int>(random.between(0, last)));
}

DType pick(Random& random, std::initializer_list<DType> types) {
  return types.begin()[random.between(0, std::ssize(types) - 1)];
}

Array sprinkled(Random& random, Array x, std::initializer_list<double> values) {
  for (const double value : values) {
    if (random.chance()) x.set_real(random.between(0, x.elements() - 1), value);
  }
  return x;
}

// With ties, both zeros, infinities and NaNs of both signs.
Array awkward(Random& random, const Shape& shape) {
  const Array x = random.array(shape, -9, 9);
  const bool has_ties = random.chance();
  for (int64_t i = 0; has_ties && i < x.elements(); ++i) x.set_real(i, std::round(x.real(i)));
  return sprinkled(random, x, {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0});
}

// For the steps that do not flush denormals.
Array with_denormals(Random& random, const Shape& shape) {
  return sprinkled(random, awkward(random, shape), {1e-40, -1e-40});
}

Shape any_shape(Random& random, bool is_large) {
  if (is_large) return {random.between(2, 3), random.between(11, 13), random.between(1100, 1200)};
  return {random.between(1, 3), random.between(1, 40), random.one_of({1, 1, 2, 7, 16, 35})};
}

Array indices_into(Random& random, const Shape& shape, const Shape& extents) {
  const Array indices(pick(random, {DType::i32, DType::i64}), shape);
  for (int64_t i = 0; i < indices.elements(); ++i) {
    const int64_t extent = extents[static_cast<int>(i % extents.rank())];
    indices.set_integer(i, random.between(-extent, extent - 1));
  }
  return indices;
}

TEST(Selection, TopK) {
  for_seeds(60, [](Random& random, TestGraph& g, bool is_large) {
    const bool is_long = random.chance(0.4);
    const Shape shape =
        is_long ? Shape{1, random.between(250, 3000), 1} : any_shape(random, is_large);
    const int axis = is_long ? 1 : static_cast<int>(random.between(0, 2));
    const int64_t k = std::min(shape[axis], random.one_of({1, 2, 4, 8, 16, 24, 25, 130, 3000}));
    const Array x = with_denormals(random, shape);
    // Where each value beats all before it, no bound helps.
    if (random.chance(0.2)) {
      for (int64_t i = 0; i < x.elements(); ++i) x.set_integer(i, i / 2);
    }
    for (const TensorId id : g.op_n("TopK", {g.feed(x), g.integer(k)}, random.between(1, 2),
                                    {{"axis", axis}, {"largest", random.chance()}}))
      g.output(id);
    expect_on("top_k", g);
  });
}

TEST(Selection, ArgReduce) {
  for_seeds(60, [](Random& random, TestGraph& g, bool is_large) {
    g.output(g.op("ArgReduce", {g.feed(with_denormals(random, any_shape(random, is_large)))},
                  {{"axis", random.between(0, 2)},
                   {"kind", pick(random, "max min")},
                   {"select_last_index", random.chance()}}));
    expect_on("arg_reduce", g);
  });
}

TEST(Selection, NonMaxSuppression) {
  for_seeds(60, [](Random& random, TestGraph& g, bool is_large) {
    const int64_t batch = random.between(1, 2), count = is_large ? 700 : random.between(1, 70);
    const Array boxes = random.array({batch, count, 4}, -1, 8);
    const bool centred = random.chance(0.3);
    // Clusters that touch, and whole numbers, whose overlaps can equal the threshold.
    const bool is_whole = random.chance();
    for (int64_t box = 0; box < batch * count; ++box) {
      const auto shift = static_cast<double>(9 * random.between(0, is_large ? 20 : 1));
      for (int64_t i = 4 * box; i < 4 * box + 4; ++i) {
        const double value = boxes.real(i) + (centred && i % 4 >= 2 ? 0 : shift);
        boxes.set_real(i, is_whole ? std::round(value) : value);
      }
    }
    const int64_t most = is_large ? 600 : random.one_of({1, 5, 100});
    const double overlaps[] = {0, 0.25, 0.5, 0.5, 1, -1};
    const TensorId lowest = g.scalar(static_cast<double>(random.between(-9, is_large ? -7 : 3)));
    g.output(g.op("NonMaxSuppression",
                  {g.feed(sprinkled(random, boxes, {NAN, NAN, INFINITY, -INFINITY})),
                   g.feed(awkward(random, {batch, random.between(1, 2), count})), g.integer(most),
                   g.scalar(overlaps[random.between(0, 5)]), random.chance() ? lowest : kAbsent},
                  {{"center_point_box", centred}}));
    expect_on("non_max_suppression", g);
  });
}

TEST(Selection, NonMaxSuppressionRanksDenormalScores) {
  TestGraph g;
  const Array boxes = floats({1, 3, 4}, {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5});
  g.output(
      g.op("NonMaxSuppression", {g.feed(boxes), g.feed(floats({1, 1, 3}, {1e-42, 1e-40, 1e-39})),
                                 g.integer(3), g.scalar(0.5), g.scalar(1e-41)}));
  EXPECT_EQ(expect_on("non_max_suppression", g).outputs[0].values(),
            (std::vector<double>{0, 0, 2, 0, 0, 1}));
}

// A detector takes the best few of each class, of however many pass a threshold.
TEST(Selection, TopKOfACountNeedsNoPlanOfItsOwn) {
  constexpr int kClasses = 70;  // more than a run may compile plans
  Random random(1);
  TestGraph g;
  for (int label = 0; label < kClasses; ++label) {
    const TensorId scores = g.feed(random.array({400}, 1, 2));
    const TensorId passing =
        g.op("GatherND", {scores, g.transpose(g.op("NonZero", {scores}), {1, 0})});
    const TensorId k = g.binary("min", g.op("Shape", {passing}), g.integers(Shape{300}));
    g.output(g.op("TopK", {passing, k}));
  }
  EXPECT_EQ(g.run().outputs.back().shape, Shape{300});
}

TEST(Sampling, GridSample) {
  for_seeds(120, [](Random& random, TestGraph& g, bool is_large) {
    const std::string_view mode = pick(random, "linear nearest cubic");
    const int64_t axes = is_large ? 2 : random.between(1, mode == "cubic" ? 2 : 3);
    Shape image{random.between(1, 2), is_large ? 4 : random.one_of({1, 1, 2, 3, 4, 9, 37, 130})};
    Shape points{image[0]};
    for (int64_t axis = 0; axis < axes; ++axis) {
      image.push_back(random.between(1, 6));
      points.push_back(is_large ? 45 : random.between(1, axes == 3 ? 3 : 7));
    }
    points.push_back(axes);
    const Array grid = random.array(points, -1.3, random.chance() ? 1.3 : 9);
    // Eighths fall on pixels and halfway between them.
    const bool has_ties = random.chance(0.3);
    for (int64_t i = 0; has_ties && i < grid.elements(); ++i)
      grid.set_real(i, std::round(8 * grid.real(i)) / 8);
    g.output(g.op("GridSample",
                  {g.feed(sprinkled(random, random.array(image), {NAN})),
                   g.feed(sprinkled(random, grid, {NAN, INFINITY, -INFINITY, 3e5, -7e6, 1e12}))},
                  {{"mode", mode},
                   {"padding_mode", pick(random, "zeros border reflection")},
                   {"align_corners", random.chance()}}));
    expect_on("grid_sample", g, 1e-5);
  });
}

TEST(Sampling, RoiAlign) {
  for_seeds(70, [](Random& random, TestGraph& g, bool is_large) {
    const Shape image{random.between(1, 2), is_large ? 70 : random.one_of({1, 3, 9, 37, 130}),
                      random.between(1, 9), random.between(1, 9)};
    const int64_t count = is_large ? 25 : random.between(1, 4);
    g.output(g.op(
        "RoiAlign",
        {g.feed(sprinkled(random, random.array(image), {NAN, INFINITY})),
         g.feed(sprinkled(random, random.array({count, 4}, -6, 22), {NAN, INFINITY, 1e9, -1e9})),
         g.feed(indices_into(random, {count}, {image[0]}))},
        {{"output_extents", {random.between(1, 4), random.between(1, 4)}},
         {"sampling_ratio", random.between(0, 3)},
         {"spatial_scale", 0.5},
         {"mode", pick(random, "avg avg max")},
         {"half_pixel", random.chance()}}));
    expect_on("roi_align", g, 1e-5);
  });
}

TEST(Sampling, DeformableConvolution) {
  for_seeds(20, [](Random& random, TestGraph& g, bool is_large) {
    const int64_t batch = random.between(1, 2), groups = random.between(1, 2),
                  stride = random.between(1, 2);
    const int64_t channels = groups * random.between(1, 3);
    const int64_t height = is_large ? 14 : random.between(1, 5), width = random.between(1, 35);
    const auto per_tap = [&](int64_t count, double range) {
      return random.array(
          {batch, groups * 6 * count, (height - 1) / stride + 1, (width - 1) / stride + 1}, -range,
          range);
    };
    g.output(
        g.op("DeformConv",
             {g.feed(random.array({batch, channels, height, width})),
              g.weights(random.array({2, channels, 2, 3})),
              g.feed(sprinkled(random, per_tap(2, 3), {NAN, INFINITY, -1e12})), kAbsent,
              random.chance() ? g.feed(per_tap(1, 1)) : kAbsent},
             {{"strides", stride}, {"dilations", {2, 1}}, {"pads", 1}, {"offset_groups", groups}}));
    expect_on("deformed_columns", g, 1e-5);
  });
}

Array any_data(Random& random, const Shape& shape) {
  return random.array(shape, 0, 99, pick(random, {DType::f32, DType::u8, DType::i16, DType::i64}));
}

// The data, its updates, and the attribute "reduction".
struct ScatterCase {
  ScatterCase(Random& random, const Shape& shape, const Shape& updated)
      : reduction(pick(random, "none none add add mul max min")) {
    const bool is_integer = reduction == "add" && random.chance(0.3);
    data = reduction == "none" ? any_data(random, shape)
           : is_integer ? random.array(shape, -99, 99, pick(random, {DType::i32, DType::i64}))
                        : awkward(random, shape);
    updates = data.type == DType::f32 ? awkward(random, updated)
                                      : random.array(updated, 0, 99, data.type);
  }

  std::string_view reduction;
  Array data, updates;
};

TEST(Indexing, Gather) {
  for_seeds(40, [](Random& random, TestGraph& g, bool is_large) {
    const Shape shape = any_shape(random, is_large);
    const int axis = static_cast<int>(random.between(0, 2));
    const int shared = static_cast<int>(random.between(0, axis));
    Shape count = shape.slice(0, shared);
    count.push_back(random.between(1, is_large && axis == 2 ? 900 : 9));
    g.output(
        g.op("Gather",
             {g.feed(any_data(random, shape)), g.feed(indices_into(random, count, {shape[axis]}))},
             {{"axis", axis}, {"batch_dims", shared}}));
    expect_on("gather", g);
  });
}

TEST(Indexing, Tuples) {
  for_seeds(60, [](Random& random, TestGraph& g, bool is_large) {
    const Shape shape = any_shape(random, is_large);
    const bool scatters = random.chance();
    const int end = is_large ? 3 : static_cast<int>(random.between(1, 3));
    const int shared = scatters ? 0 : static_cast<int>(random.between(0, end - 1));
    Shape tuples = shape.slice(0, shared);
    tuples.push_back(random.between(1, is_large ? 900 : 20));
    Shape updated = tuples;
    updated.append(shape.slice(end, 3));
    tuples.push_back(end - shared);
    const TensorId indices = g.feed(indices_into(random, tuples, shape.slice(shared, end)));
    const ScatterCase c(random, shape, updated);
    g.output(scatters ? g.op("ScatterND", {g.feed(c.data), indices, g.feed(c.updates)},
                             {{"reduction", c.reduction}})
                      : g.op("GatherND", {g.feed(c.data), indices}, {{"batch_dims", shared}}));
    expect_on(scatters ? "scatter_nd" : "gather_nd", g);
  });
}

TEST(Indexing, Elements) {
  for_seeds(60, [](Random& random, TestGraph& g, bool is_large) {
    const Shape shape = any_shape(random, is_large);
    const bool scatters = random.chance();
    const int axis = static_cast<int>(random.between(0, 2));
    Shape part = shape;
    for (int64_t& extent : part) extent -= extent > 1 && random.chance(0.3) ? 1 : 0;
    part[axis] += random.between(0, 2);
    const TensorId indices = g.feed(indices_into(random, part, {shape[axis]}));
    const ScatterCase c(random, shape, part);
    g.output(scatters ? g.op("ScatterElements", {g.feed(c.data), indices, g.feed(c.updates)},
                             {{"axis", axis}, {"reduction", c.reduction}})
                      : g.op("GatherElements", {g.feed(c.data), indices}, {{"axis", axis}}));
    expect_on(scatters ? "scatter_elements" : "gather_elements", g);
  });
}

TEST(Indexing, AnIndexOutOfRangeFailsTheRun) {
  for (const char* op : {"Gather", "GatherND", "GatherElements", "ScatterElements", "ScatterND"}) {
    for (const double index : {3.0, -4.0, 0x1p32, -0x1p63}) {
      TestGraph g;
      const std::string_view name = op;
      std::vector<TensorId> inputs{g.feed(Array(DType::f32, {3, 3})),
                                   g.feed(Array(DType::i64, {1, 2}, {0, index}))};
      if (name.starts_with("Scatter"))
        inputs.push_back(g.feed(Array(DType::f32, name == "ScatterND" ? Shape{1} : Shape{1, 2})));
      g.output(g.op(op, inputs));
      EXPECT_TRUE(fails_with(
          text("index ", static_cast<int64_t>(index), " is out of range for an axis of 3"),
          [&] { g.run(); }))
          << op;
    }
  }
}

TEST(Indexing, AScatterOfNothingCopies) {
  TestGraph g;
  const TensorId x = g.feed(floats({3}, {1, 2, 3})), updates = g.feed(Array(DType::f32, {0}));
  g.output(g.op("ScatterElements", {x, g.feed(Array(DType::i64, {0})), updates}));
  g.output(g.op("ScatterND", {x, g.feed(Array(DType::i64, {0, 1})), updates}));
  g.expect_as_plain({}, 0);
}

TEST(Indexing, NonZero) {
  for_seeds(30, [](Random& random, TestGraph& g, bool /*is_large*/) {
    const DType type =
        pick(random, {DType::f32, DType::boolean, DType::i8, DType::i16, DType::i64});
    const Shape shape{random.between(1, 3), random.between(1, 4), random.one_of({1, 5, 32, 100})};
    const Array x(type, shape.slice(static_cast<int>(random.between(0, 2)), 3));
    const double share = static_cast<double>(random.one_of({0, 1, 25, 50})) / 50;
    for (int64_t i = 0; i < x.elements(); ++i) x.set_integer(i, random.chance(share) ? -128 : 0);
    g.output(g.op("NonZero",
                  {g.feed(type == DType::f32 ? sprinkled(random, x, {-0.0, NAN, 1e-40}) : x)}));
    expect_on("non_zero", g);
  });
}

TEST(Accumulation, CumSum) {
  for_seeds(50, [](Random& random, TestGraph& g, bool is_large) {
    const Shape shape = any_shape(random, is_large);
    const DType type = pick(random, {DType::f32, DType::f32, DType::i32, DType::i64});
    const Array x = type == DType::f32
                        ? sprinkled(random, random.array(shape, 0.5, 1.6), {NAN, INFINITY})
                        : random.array(shape, -2e9, 2e9, type);
    g.output(g.op("CumSum", {g.feed(x), g.integer(random.between(0, 2))},
                  {{"exclusive", random.chance()},
                   {"reverse", random.chance()},
                   {"product", type == DType::f32 && random.chance()}}));
    expect_on("cum_sum", g, type == DType::f32 ? 1e-6 : 0);
  });
}

TEST(Accumulation, ALongRunningSumKeepsItsPrecision) {
  TestGraph g;
  g.output(g.op("CumSum", {g.feed(Random(1).array({4000, 17}, 0.1, 0.1001)), g.integer(0)}));
  expect_on("cum_sum", g, 2e-6);
}

// At least one, and not always neighbours.
Shape any_axes(Random& random, int rank) {
  Shape axes;
  const int64_t set = random.between(1, (1 << rank) - 1);
  for (int axis = 0; axis < rank; ++axis) {
    if ((set >> axis & 1) != 0) axes.push_back(axis);
  }
  return axes;
}

TEST(Accumulation, FloatReductions) {
  for_seeds(80, [](Random& random, TestGraph& g, bool is_large) {
    Shape shape = any_shape(random, is_large);
    if (!is_large) shape.append({random.between(1, 3), random.between(1, 3)});
    const std::string_view kind =
        pick(random, "sum mean max min sum_square l1 l2 log_sum log_sum_exp log_sum_exp");
    const double scale = kind == "log_sum_exp" ? 200 : 1;
    const Array x = random.array(shape, kind == "log_sum" ? 2 : -scale, 3 * scale);
    g.output(g.reduce(kind, g.feed(sprinkled(random, x, {NAN, INFINITY, -INFINITY})),
                      any_axes(random, shape.rank()), random.chance()));
    expect_on("reduce", g, 1e-5);
  });
}

TEST(Accumulation, ExactReductions) {
  for_seeds(80, [](Random& random, TestGraph& g, bool is_large) {
    const Shape shape = any_shape(random, is_large);
    const DType type =
        pick(random, {DType::f32, DType::i32, DType::i64, DType::u8, DType::i8, DType::boolean});
    if (type == DType::f32) {
      const Array x = sprinkled(random, random.array(shape, 0.5, 1.6), {1e30, 1e30, 1e-30, NAN});
      g.output(g.reduce("prod", g.feed(x), {random.between(0, 2)}, true));
    } else {
      const double range = type == DType::boolean ? 1.01 : 2e9;
      const Array x = random.array(shape, -range, range, DType::i64);
      const Array narrow(type, shape);
      for (int64_t i = 0; i < x.elements(); ++i) narrow.set_integer(i, x.integer(i));
      g.output(g.reduce(pick(random, element_size(type) == 1 ? "max min" : "sum max min"),
                        g.feed(narrow), any_axes(random, 3), true));
    }
    expect_on("reduce_exact", g);
  });
}

int64_t any_length(Random& random) {
  return random.one_of({1, 2, 3, 4, 8, 15, 20, 49, 61, 64, 90, 400, 512});
}

TEST(Spectra, Dft) {
  for_seeds(50, [](Random& random, TestGraph& g, bool is_large) {
    const bool inverse = random.chance(), onesided = random.chance();
    const int64_t length = is_large ? 256 : any_length(random);
    const int64_t parts = onesided ? (inverse ? 2 : 1) : random.between(1, 2);
    const Shape shape{is_large ? 35 : random.between(1, 4),
                      random.between(length / 2 + 1, length + 2), random.one_of({1, 1, 3}), parts};
    g.output(g.op("DFT", {g.feed(random.array(shape)), g.integer(length), g.integer(1)},
                  {{"inverse", inverse}, {"onesided", onesided}}));
    expect_on("fft", g, 2e-6);
  });
}

TEST(Spectra, Stft) {
  for_seeds(30, [](Random& random, TestGraph& g, bool /*is_large*/) {
    const int64_t length = any_length(random), step = random.between(1, 9),
                  parts = random.between(1, 2);
    const TensorId window = random.chance() ? g.feed(random.array({length})) : kAbsent;
    const Array signal =
        random.array({random.between(1, 2), length + step * random.between(0, 20), parts});
    g.output(g.op("STFT", {g.feed(signal), g.integer(step), window, g.integer(length)},
                  {{"onesided", parts == 1 && random.chance()}}));
    expect_on("fft", g, 2e-6);
  });
}

TEST(Spectra, ALargePrimeLengthStaysOnTheReference) {
  TestGraph g;
  g.output(g.op("DFT", {g.feed(Random(1).array({1, 67, 2}))}));
  EXPECT_TRUE(g.run().kernels.back().starts_with("reference/"));
}

}  // namespace
}  // namespace skiff::testing
