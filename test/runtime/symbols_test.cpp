#include "runtime/graph/symbols.h"

#include "runtime/memory/stacking.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

constexpr int kSymbols = 3;

// An expression, and what plain arithmetic makes of it at several points.
struct Known {
  Extent extent;
  std::vector<int64_t> values;
};

int64_t plainly(int64_t operation, int64_t a, int64_t b) {
  switch (operation) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return a * b;
    case 3: return a / b;
    case 4: return std::min(a, b);
    case 5: return std::max(a, b);
    default: return a < b ? 1 : 0;
  }
}

Extent symbolically(Symbols& symbols, int64_t operation, Extent a, Extent b) {
  switch (operation) {
    case 0: return symbols.add(a, b);
    case 1: return symbols.subtract(a, b);
    case 2: return symbols.multiply(a, b);
    case 3: return symbols.divide(a, b);
    case 4: return symbols.minimum(a, b);
    case 5: return symbols.maximum(a, b);
    default: return symbols.less(a, b);
  }
}

TEST(Symbols, ProductsFollowWhatGuardsMakeOfTheirFactors) {
  Symbols symbols(100);
  const Extent a = symbols.input_axis(0, 0, 5, "a"), b = symbols.input_axis(1, 0, 5, "b");
  const Extent area = symbols.multiply(b, symbols.input_axis(1, 1, 7, "c"));
  ASSERT_TRUE(symbols.assume_equal(symbols.multiply(a, 3), symbols.multiply(b, 3)));
  EXPECT_EQ(symbols.simplest(b), a);
  EXPECT_EQ(symbols.common_factor(area, a), a);
}

TEST(Symbols, SimplifyingNeverChangesAValue) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Random random(seed);
    std::vector<TensorView> points(6);
    for (TensorView& point : points) {
      for (int axis = 0; axis < kSymbols; ++axis) point.shape.push_back(random.between(0, 9));
    }
    Symbols symbols(10'000);
    std::vector<Known> pool;
    for (int axis = 0; axis < kSymbols; ++axis) {
      Known& symbol =
          pool.emplace_back(Known{symbols.input_axis(0, axis, points[0].shape[axis], "")});
      for (const TensorView& point : points) symbol.values.push_back(point.shape[axis]);
    }
    for (const int64_t number : {-3, -1, 0, 1, 2, 4, 6})
      pool.push_back({number, std::vector<int64_t>(points.size(), number)});

    while (pool.size() < 80) {
      const int64_t operation = random.between(0, 6);
      const Known a = pool[random.between(0, std::ssize(pool) - 1)];
      const Known b = pool[random.between(0, std::ssize(pool) - 1)];
      if (operation == 3 && std::count(b.values.begin(), b.values.end(), 0) != 0) continue;
      Known made{};
      for (size_t at = 0; at < points.size(); ++at)
        made.values.push_back(plainly(operation, a.values[at], b.values[at]));
      const auto is_large = [](int64_t value) { return std::abs(value) > 1'000'000; };
      if (std::any_of(made.values.begin(), made.values.end(), is_large)) continue;
      made.extent = symbolically(symbols, operation, a.extent, b.extent);
      ASSERT_EQ(symbols.example(made.extent), made.values[0]) << seed;
      pool.push_back(made);
    }
    for (size_t at = 0; at < points.size(); ++at) {
      ASSERT_TRUE(symbols.evaluate({&points[at], 1}));
      for (const Known& known : pool)
        ASSERT_EQ(symbols.value(known.extent), known.values[at]) << symbols.describe(known.extent);
    }
  }
}

TEST(Symbols, EqualExpressionsAreOneAndKeepTheirFactors) {
  Symbols symbols(100);
  const Extent past = symbols.input_axis(0, 0, 7, "past");
  const Extent batch = symbols.input_axis(0, 1, 2, "batch");
  const Extent total = symbols.add(past, 1);
  const Extent elements = symbols.elements({batch, total, 64});
  EXPECT_EQ(symbols.divide(elements, symbols.multiply(64, batch)), total);
  EXPECT_EQ(symbols.add(symbols.multiply(past, 64), 64), symbols.multiply(total, 64));
  EXPECT_EQ(symbols.subtract(total, past), 1);
  EXPECT_EQ(symbols.minimum(total, past), past);
  EXPECT_EQ(symbols.describe(elements), "64*batch*(past+1)");
  EXPECT_EQ(symbols.guard_count(), 0U);
}

TEST(Symbols, AnAnswerThatWasReliedOnIsGuarded) {
  Symbols symbols(100);
  const Extent height = symbols.input_axis(0, 0, 8, "height");
  const Extent width = symbols.input_axis(0, 1, 8, "width");
  const auto takes = [&](const Shape& shape) {
    const TensorView input{nullptr, DType::f32, shape};
    return symbols.evaluate({&input, 1});
  };
  EXPECT_FALSE(symbols.assume_equal(height, 9));
  EXPECT_TRUE(takes({9, 3}));
  EXPECT_TRUE(symbols.assume_equal(width, height));
  EXPECT_TRUE(symbols.assume_at_most(height, 20));
  EXPECT_EQ(symbols.simplest(width), height);
  EXPECT_TRUE(takes({20, 20}));
  EXPECT_FALSE(takes({9, 3}));
  EXPECT_FALSE(takes({21, 21}));
}

TEST(Symbols, TheirNumberIsLimited) {
  Symbols symbols(50);
  Extent x = symbols.input_axis(0, 0, 3, "x");
  EXPECT_TRUE(fails_with("max_nodes", [&] {
    for (int round = 0; round < 50; ++round) x = symbols.add(symbols.divide(x, 2), 1);
  }));
}

bool live_together(const Block& a, const Block& b) {
  for (const Span first : busy_spans(a)) {
    for (const Span second : busy_spans(b)) {
      if (first.first <= second.last && second.first <= first.last) return true;
    }
  }
  return false;
}

TEST(Stacking, BlocksOfAnySizeStayApartAndSmallerOnesNeedNoMore) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    Random random(seed);
    std::vector<Block> blocks(40);
    for (Block& block : blocks) {
      block.size = static_cast<size_t>(random.between(1, 5000));
      block.first = static_cast<int>(random.between(0, 30));
      block.last = block.first + static_cast<int>(random.between(0, 8));
      if (block.last - block.first > 4) block.idle = {{block.first + 2, block.first + 3}};
    }
    const size_t planned = assign_offsets(blocks);
    const Stacking stacking(blocks);
    for (const bool grows : {false, true}) {
      for (Block& block : blocks)
        block.size =
            static_cast<size_t>(random.between(0, grows ? 9000 : static_cast<int64_t>(block.size)));
      const size_t end = stacking.place(blocks);
      EXPECT_TRUE(grows || end <= planned);
      for (const Block& a : blocks) {
        ASSERT_LE(a.offset + a.size, end);
        for (const Block& b : blocks) {
          ASSERT_TRUE(&a == &b || !live_together(a, b) || a.offset + a.size <= b.offset ||
                      b.offset + b.size <= a.offset);
        }
      }
    }
  }
}

}  // namespace
}  // namespace skiff::testing
