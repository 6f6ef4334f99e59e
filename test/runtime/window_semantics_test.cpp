// Convolution and pooling with every attribute and layout, against their definitions written out
// channels-first and sharing no code with the operators.
#include <algorithm>
#include <cmath>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

// `values` is laid out as `from` names the axes. Returns it as `to` names them.
Array relaid(const Array& values, const std::string& from, const std::string& to) {
  Shape shape, strides;
  for (const char letter : to) {
    const auto axis = static_cast<int>(from.find(letter));
    shape.push_back(values.shape[axis]);
    strides.push_back(values.shape.strides()[axis]);
  }
  Array result(values.type, shape);
  Shape at = Shape::filled(shape.rank(), 0);
  for (int64_t i = 0; i < result.elements(); ++i, advance(at, shape)) {
    result.set_real(i, values.real(dot(at, strides)));
  }
  return result;
}

Shape joined(Shape first, const Shape& rest) {
  first.append(rest);
  return first;
}

template <class Visit>
void for_each(const Shape& extents, const Visit& visit) {
  Shape at = Shape::filled(extents.rank(), 0);
  for (int64_t i = 0; i < extents.elements(); ++i, advance(at, extents)) visit(i, at);
}

// A random window over 1 to 3 axes, and the attributes that spell it.
struct Case {
  explicit Case(Random& generator)
      : random(generator), axes(static_cast<int>(random.between(1, 3))) {
    const int64_t pad_count = random.one_of({1, axes, 2 * axes});
    Shape pads;
    for (int i = 0; i < pad_count; ++i) pads.push_back(random.between(0, 2));
    for (int axis = 0; axis < axes; ++axis) {
      kernel.push_back(random.between(1, 3));
      strides.push_back(random.between(1, 3));
      dilations.push_back(random.between(1, 2));
      before.push_back(pads[axis % pads.rank()]);
      after.push_back(pads[(axes + axis) % pads.rank()]);
      input.push_back(random.between(5, axes == 3 ? 6 : 9));
    }
    attributes = {{"strides", strides},
                  {"dilations", dilations},
                  {"pads", pads},
                  {"data_layout", data_layout = shuffled("NC")}};
    out_layout = data_layout;
    if (random.chance()) attributes.set({"out_layout", out_layout = shuffled("NC")});
  }

  std::string canonical(const char* first) const {
    return first + std::string("DHW").substr(3 - axes);
  }
  std::string shuffled(const char* first) const {
    std::string letters = canonical(first);
    for (size_t i = 1; i < letters.size(); ++i) {
      std::swap(letters[i],
                letters[static_cast<size_t>(random.between(0, static_cast<int64_t>(i)))]);
    }
    return letters;
  }
  int64_t span(int axis) const { return dilations[axis] * (kernel[axis] - 1) + 1; }
  int64_t room(int axis) const { return input[axis] + before[axis] + after[axis] - span(axis); }

  // The element of `extents` that a tap reaches from a position, or -1 in the padding.
  int64_t reach(const Shape& position, const Shape& tap, const Shape& extents) const {
    int64_t index = 0;
    for (int axis = 0; axis < axes; ++axis) {
      const int64_t at = place(position, tap, axis);
      if (at < 0 || at >= extents[axis]) return -1;
      index = index * extents[axis] + at;
    }
    return index;
  }
  int64_t place(const Shape& position, const Shape& tap, int axis) const {
    return position[axis] * strides[axis] - before[axis] + tap[axis] * dilations[axis];
  }

  TensorId feed(TestGraph& graph, const Array& x) const {
    return graph.feed(relaid(x, canonical("NC"), data_layout));
  }
  void expect(const TestGraph& graph, const Array& y) const {
    for (const Options& options : {plain_options(), Options()}) {
      const Outcome outcome = graph.run(options);
      EXPECT_TRUE(near(outcome.outputs[0], relaid(y, canonical("NC"), out_layout)))
          << ::testing::PrintToString(outcome.kernels)
          << text(" kernel ", kernel, ", strides ", strides, ", dilations ", dilations, ", pads ",
                  before, after);
    }
  }

  Random& random;
  int axes;
  Shape input, kernel, strides, dilations, before, after;
  std::string data_layout, out_layout;
  Attributes attributes;
};

void check_convolution(Random& random, bool transposed) {
  Case c(random);
  const int64_t batch = random.between(1, 2), groups = random.between(1, 3);
  const int64_t ins = random.between(1, 3), outs = random.between(1, 3);
  Shape output, extra;
  for (int axis = 0; axis < c.axes; ++axis) {
    extra.push_back(random.between(0, c.strides[axis] - 1));
    const int64_t grown = (c.input[axis] - 1) * c.strides[axis] + c.span(axis) + extra[axis];
    output.push_back(transposed ? grown - c.before[axis] - c.after[axis]
                                : c.room(axis) / c.strides[axis] + 1);
  }
  // Operands, and the wider type of the result.
  constexpr DType kTypes[][2] = {
      {DType::f32, DType::f32}, {DType::f16, DType::f32}, {DType::i8, DType::i32}};
  const auto [type, out_type] = kTypes[std::max<int64_t>(random.between(-2, 2), 0)];
  const double range = type == DType::i8 ? 127 : 1;
  const Array x = random.array(joined({batch, groups * ins}, c.input), -range, range, type);
  const Shape channels = transposed ? Shape{groups * ins, outs} : Shape{groups * outs, ins};
  const Array w = random.array(joined(channels, c.kernel), -range, range, type);

  const Array y(out_type, joined({batch, groups * outs}, output));
  for_each({batch, groups, ins, outs}, [&](int64_t, const Shape& at) {
    const int64_t in = at[1] * ins + at[2], out = at[1] * outs + at[3];
    const int64_t filter = transposed ? in * outs + at[3] : out * ins + at[2];
    for_each(transposed ? c.input : output, [&](int64_t here, const Shape& position) {
      for_each(c.kernel, [&](int64_t t, const Shape& tap) {
        const int64_t there = c.reach(position, tap, transposed ? output : c.input);
        if (there < 0) return;
        const int64_t from =
            (at[0] * groups * ins + in) * c.input.elements() + (transposed ? here : there);
        const int64_t to =
            (at[0] * groups * outs + out) * output.elements() + (transposed ? there : here);
        y.set_real(to, y.real(to) + x.real(from) * w.real(filter * c.kernel.elements() + t));
      });
    });
  });

  const std::string kernel_layout = c.shuffled("OI");
  c.attributes.set({"groups", groups}).set({"kernel_layout", kernel_layout});
  if (transposed) c.attributes.set({"output_padding", extra});
  if (out_type != type) c.attributes.set({"out_type", out_type});
  TestGraph graph;
  const TensorId weights =
      graph.weights(relaid(w, c.canonical(transposed ? "IO" : "OI"), kernel_layout));
  graph.output(
      graph.op(transposed ? "ConvTranspose" : "Conv", {c.feed(graph, x), weights}, c.attributes));
  c.expect(graph, y);
}

void check_pooling(Random& random) {
  Case c(random);
  const bool maximum = random.chance(), round_up = random.chance(), count_pad = random.chance();
  Shape output;
  for (int axis = 0; axis < c.axes; ++axis) {
    const int64_t stride = c.strides[axis];
    int64_t count = (c.room(axis) + (round_up ? stride - 1 : 0)) / stride + 1;
    if (round_up && (count - 1) * stride >= c.input[axis] + c.before[axis]) --count;
    output.push_back(count);
  }
  const Shape planes{random.between(1, 2), random.one_of({1, 3, 9})};
  const Array x = random.array(joined(planes, c.input));
  const Array y(DType::f32, joined(planes, output));
  for_each(y.shape, [&](int64_t index, const Shape& at) {
    const Shape position = at.slice(2, at.rank());
    double sum = 0, largest = -INFINITY, counted = 0;
    for_each(c.kernel, [&](int64_t, const Shape& tap) {
      bool padded = count_pad;
      for (int axis = 0; axis < c.axes; ++axis) {
        padded = padded && c.place(position, tap, axis) < c.input[axis] + c.after[axis];
      }
      const int64_t source = c.reach(position, tap, c.input);
      counted += source >= 0 || padded ? 1 : 0;
      if (source < 0) return;
      const double value = x.real(index / output.elements() * c.input.elements() + source);
      sum += value;
      largest = std::max(largest, value);
    });
    y.set_real(index, maximum ? largest : sum / std::max(counted, 1.0));
  });
  c.attributes.set({"kind", maximum ? "max" : "average"}).set({"kernel", c.kernel});
  c.attributes.set({"ceil_mode", round_up}).set({"count_include_pad", count_pad});
  TestGraph graph;
  graph.output(graph.op("Pool", {c.feed(graph, x)}, c.attributes));
  c.expect(graph, y);
}

void check_adaptive_pooling(Random& random) {
  const Case c(random);
  const bool maximum = random.chance();
  Shape output;
  for (int axis = 0; axis < c.axes; ++axis) output.push_back(random.between(1, 7));
  const Array x = random.array(joined({1, 2}, c.input));
  const Array y(DType::f32, joined({1, 2}, output));
  for_each(y.shape, [&](int64_t index, const Shape& at) {
    double sum = 0, largest = -INFINITY, counted = 0;
    for_each(c.input, [&](int64_t source, const Shape& pixel) {
      // A pixel counts if it overlaps the cell, with both stretched over the same length.
      for (int axis = 0; axis < c.axes; ++axis) {
        const int64_t cell = at[axis + 2] * c.input[axis], begin = pixel[axis] * output[axis];
        if (begin + output[axis] <= cell || begin >= cell + c.input[axis]) return;
      }
      const double value = x.real(at[1] * c.input.elements() + source);
      sum += value;
      largest = std::max(largest, value);
      ++counted;
    });
    y.set_real(index, maximum ? largest : sum / counted);
  });
  TestGraph graph;
  graph.output(graph.op("Pool", {c.feed(graph, x)},
                        {{"kind", maximum ? "max" : "average"},
                         {"output_extents", output},
                         {"data_layout", c.data_layout},
                         {"out_layout", c.out_layout}}));
  c.expect(graph, y);
}

void repeat(unsigned cases, void (*check)(Random&)) {
  for (unsigned seed = 0; seed < cases && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    check(random);
  }
}

TEST(WindowSemantics, Convolution) {
  repeat(150, [](Random& random) { check_convolution(random, false); });
}
TEST(WindowSemantics, TransposedConvolution) {
  repeat(100, [](Random& random) { check_convolution(random, true); });
}
TEST(WindowSemantics, Pooling) { repeat(200, check_pooling); }
TEST(WindowSemantics, AdaptivePooling) { repeat(60, check_adaptive_pooling); }

}  // namespace
}  // namespace skiff::testing
