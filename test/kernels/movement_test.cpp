// The kernels that only move elements, for every size of element.
#include <algorithm>
#include <cstring>

#include "test/support/harness.h"

namespace skiff::testing {
namespace {

class Movement : public ::testing::Test {
 protected:
  TensorId feed(TestGraph& g, const Shape& shape) {
    const Array x(type_, shape);
    for (size_t index = 0; index < x.bytes(); ++index) x.as<uint8_t>()[index] = noise();
    return g.feed(x);
  }

  void expect_same_bytes(const TestGraph& g, std::string_view kernel) {
    Options options;
    options.optimize = false;
    options.threads = static_cast<int>(random_.between(1, 3));
    const Outcome fast = g.run(options), plain = g.run(plain_options());
    const Array &actual = fast.outputs[0], &expected = plain.outputs[0];
    ASSERT_EQ(actual.shape, expected.shape);
    EXPECT_EQ(std::memcmp(actual.data, expected.data, actual.bytes()), 0);
    EXPECT_TRUE(fast.kernels.back().ends_with(text("/", kernel))) << fast.kernels.back();
  }

  void for_each_type(int rounds, const std::function<void()>& check) {
    for (const DType type : {DType::u8, DType::i16, DType::f32, DType::i64}) {
      type_ = type;
      for (int round = 0; round < rounds; ++round) {
        SCOPED_TRACE(text(type, ", round ", round));
        check();
      }
    }
  }

  Shape any_shape(int rank) {
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) shape.push_back(random_.one_of({1, 2, 3, 4, 5, 9}));
    shape[static_cast<int>(random_.between(0, rank - 1))] = random_.one_of({17, 70, 300});
    return shape;
  }

  uint8_t noise() { return static_cast<uint8_t>((state_ = state_ * 1664525 + 1013904223) >> 24); }

  Random random_{31};
  DType type_ = DType::f32;
  uint32_t state_ = 1;
};

TEST_F(Movement, TransposesMatricesOfAnyProportions) {
  const int64_t shapes[][2] = {{2, 700},  {3, 1501}, {4, 333},  {5, 300},  {8, 520},
                               {19, 290}, {37, 70},  {67, 261}, {256, 256}};
  const auto check = [&](const Shape& shape) {
    SCOPED_TRACE(text(shape));
    TestGraph g;
    g.output(g.transpose(feed(g, shape), {0, 2, 1}));
    expect_same_bytes(g, "transpose");
  };
  for_each_type(1, [&] {
    for (const auto& [rows, columns] : shapes) {
      check({2, rows, columns});
      check({1, columns, rows});
    }
    if (type_ == DType::u8) check({1, 1024, 1024});
  });
}

TEST_F(Movement, TransposesInAnyOrder) {
  for_each_type(25, [&] {
    const auto rank = static_cast<int>(random_.between(3, 5));
    Shape order = identity_order(rank);
    for (int axis = 1; axis < rank; ++axis)
      std::swap(order[axis], order[static_cast<int>(random_.between(0, axis))]);
    TestGraph g;
    g.output(g.transpose(feed(g, any_shape(rank)), order));
    expect_same_bytes(g, "transpose");
  });
}

TEST_F(Movement, SlicesWithAnySteps) {
  for_each_type(15, [&] {
    Shape shape = any_shape(3), begins, ends, steps;
    for (int64_t& extent : shape) {
      extent += 3;
      steps.push_back(random_.one_of({1, 1, 2, 3, -1, -2}));
      begins.push_back(steps.back() > 0 ? 1 : -1);
      ends.push_back(steps.back() > 0 ? extent : 0);
    }
    TestGraph g;
    g.output(g.op("Slice", {feed(g, shape), g.integers(begins), g.integers(ends),
                            g.integers(identity_order(3)), g.integers(steps)}));
    expect_same_bytes(g, "copy");
  });
}

TEST_F(Movement, TilesAndExpands) {
  for_each_type(12, [&] {
    const bool tiles = random_.chance();
    Shape shape = any_shape(3), given = tiles ? Shape{2, 1, 3} : shape;
    const auto axis = static_cast<int>(random_.between(0, 2));
    shape[axis] = 1;
    given[axis] = random_.one_of({2, 21, 50, 90});
    TestGraph g;
    g.output(g.op(tiles ? "Tile" : "Expand", {feed(g, shape), g.integers(given)}));
    expect_same_bytes(g, "copy");
  });
}

TEST_F(Movement, JoinsAlongAnyAxis) {
  for_each_type(10, [&] {
    Shape shape = random_.chance(0.2) ? Shape{2, 3, 17000} : any_shape(3);
    const auto axis = static_cast<int>(random_.between(0, 2));
    TestGraph g;
    const TensorId first = feed(g, shape);
    shape[axis] = random_.between(0, 3);
    g.output(g.concat({first, feed(g, shape), first}, axis));
    expect_same_bytes(g, "copy");
  });
}

TEST_F(Movement, ShufflesBlocks) {
  for_each_type(12, [&] {
    const int64_t block = random_.between(2, 4), channels = random_.one_of({1, 3, 17});
    const bool to_space = random_.chance();
    TestGraph g;
    const TensorId x = feed(g, to_space ? Shape{2, 3, 19, channels * block * block}
                                        : Shape{2, 3 * block, 19 * block, channels});
    g.output(g.op(to_space ? "DepthToSpace" : "SpaceToDepth", {x},
                  {{"blocksize", block},
                   {"mode", random_.chance() ? "DCR" : "CRD"},
                   {"data_layout", "N*C"}}));
    expect_same_bytes(g, "transpose");
  });
}

// Against the definition, since the reference kernel shares most of the code.
TEST_F(Movement, PadsInEveryMode) {
  int mode = 0;
  for_each_type(15, [&] {
    const auto rank = static_cast<int>(random_.between(1, 4));
    Shape shape = any_shape(rank), pads;
    for (int end = 0; end < 2 * rank; ++end) pads.push_back(random_.one_of({0, 0, 1, 2}));
    mode = (mode + 1) % 3;
    TestGraph g;
    g.output(g.op("Pad", {feed(g, shape), g.integers(pads), g.scalar(7, type_)},
                  {{"mode", word_at("constant edge wrap", mode)}}));
    expect_same_bytes(g, "pad");

    const Array x = g.fed()[0], y = g.run().outputs[0], seven(type_, {}, {7});
    const Shape strides = shape.strides();
    Shape at = Shape::filled(rank, 0);
    for (int64_t index = 0; index < y.elements(); ++index, advance(at, y.shape)) {
      int64_t source = 0;
      bool inside = true;
      for (int axis = 0; axis < rank; ++axis) {
        const int64_t place = at[axis] - pads[axis], length = shape[axis];
        inside = inside && place >= 0 && place < length;
        source += strides[axis] * (mode == 2 ? (place + 2 * length) % length
                                             : std::clamp<int64_t>(place, 0, length - 1));
      }
      const void* expected = inside || mode != 0 ? x.address(source) : seven.data;
      ASSERT_EQ(std::memcmp(y.address(index), expected, element_size(type_)), 0) << index;
    }
  });
}

}  // namespace
}  // namespace skiff::testing
