// The fast softmax, normalization and attention against their reference kernels.
#include <cmath>
#include <cstring>

#include "kernels/cache_rows.h"
#include "kernels/dispatch.h"
#include "kernels/reference/attention.h"
#include "platform/cpu.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

void expect_kernel(const TestGraph& g, const std::string& name, int threads) {
  Options options;
  options.threads = threads;
  options.optimize = false;
  options.kernels = "skiff";
  const std::string kernel = g.expect_as_plain(options).kernels.back();
  EXPECT_EQ(kernel.substr(kernel.find('/') + 1), name);
  EXPECT_FALSE(kernel.starts_with("reference/"));
}

TEST(SoftmaxKernel, MatchesAlongEveryAxis) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const Shape shape{random.between(1, 70), random.between(2, 20),
                      random.one_of({1, 2, 7, 13, 33})};
    const Array x = random.array(shape, -30, 30);
    if (random.chance()) x.set_real(random.between(0, x.elements() - 1), -INFINITY);
    g.output(
        g.op("Softmax", {g.feed(x)}, {{"axis", random.between(0, 2)}, {"log", random.chance()}}));
    expect_kernel(g, "softmax", 1);
  }
}

TEST(SoftmaxKernel, SumsLongRowsOnThreads) {
  for (const int axis : {0, 1}) {
    TestGraph g;
    const Shape shape = axis == 0 ? Shape{30000, 3} : Shape{3, 30000};
    g.output(g.op("Softmax", {g.feed(Random(1).array(shape))}, {{"axis", axis}}));
    expect_kernel(g, "softmax", 2);
  }
}

TEST(NormalizeKernel, MatchesOverTrailingAxes) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const Shape shape{random.between(1, 9), random.between(1, 9), random.between(2, 150)};
    const auto axis = static_cast<int>(random.between(1, 2));
    const auto maybe = [&](const Shape& of) {
      return random.chance(0.7) ? g.feed(random.array(of)) : kAbsent;
    };
    g.output(g.op("Normalize",
                  {g.feed(random.array(shape, 3, 7)), maybe(shape.slice(axis, 3)),
                   maybe(shape.slice(axis, 3)), maybe(shape)},
                  {{"from_axis", axis}, {"kind", random.chance() ? "rms" : "standard"}}));
    expect_kernel(g, "normalize_rows", 1);
  }
}

TEST(NormalizeKernel, MatchesForGroupsInBothLayouts) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const int64_t groups = random.between(1, 5);
    const int64_t channels = groups * random.between(1, 6);
    const int64_t pixels = seed < 2 ? 6000 : random.between(2, 300);
    const bool last = seed % 2 == 0;
    const Array x =
        random.array(last ? Shape{2, pixels, channels} : Shape{2, channels, pixels}, 3, 7);
    g.output(
        g.op("Normalize",
             {g.feed(x), g.weights(random.array({channels})), g.weights(random.array({channels}))},
             {{"channel_axis", last ? -1 : 1}, {"groups", groups}}));
    expect_kernel(g, last ? "normalize_columns" : "normalize_rows", 2);
  }
}

TEST(AttentionKernel, MatchesWithEveryOption) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const int64_t batch = random.between(1, 2);
    const int64_t kv_heads = random.between(1, 2);
    const int64_t heads = kv_heads * random.one_of({1, 1, 2, 3, 4, 8});
    const int64_t queries = random.one_of({1, 2, 3, 7, 16, 17, 29, 70});
    const int64_t keys = random.chance(0.2) ? random.between(130, 600) : random.between(1, 50);
    const int64_t depth = random.one_of({1, 5, 16, 19});
    const bool heads_first = random.chance();
    const auto operand = [&](int64_t count, int64_t rows, int64_t columns) {
      return g.feed(random.array(
          {batch, heads_first ? count : rows, heads_first ? rows : count, columns}, -2, 2));
    };
    std::vector<TensorId> inputs{operand(heads, queries, depth), operand(kv_heads, keys, depth),
                                 operand(kv_heads, keys, random.one_of({3, 8, 24, 32, 70})),
                                 kAbsent, kAbsent};
    Shape mask{batch, heads, queries, keys};
    for (int64_t& extent : mask) extent = random.chance(0.3) ? 1 : extent;
    if (random.chance(0.4)) {
      inputs[3] = g.feed(random.array(mask, -3, 3));
    } else if (random.chance()) {
      inputs[3] = g.binary("less", g.feed(random.array(mask)), g.scalar(0.3));
    }
    if (random.chance(0.3)) {
      inputs[4] = g.feed(random.array({batch}, 0, static_cast<double>(keys), DType::i32));
    }
    const auto causal = static_cast<int>(random.between(0, 3));
    g.output(
        g.op("Attention", inputs,
             {{"layout", heads_first ? "BHSD" : "BSHD"},
              {"causal", word_at("none top_left bottom_right last_key", causal)},
              {"window", causal != 0 && random.chance() ? random.between(1, 20) : 0},
              {"softcap", random.chance(0.2) ? 1.5 : 0.0},
              {"undefined_rows", word_at("nan zero_if_masked zero", static_cast<int>(seed % 3))}}));
    expect_kernel(g, "attention", static_cast<int>(random.between(1, 3)));
  }
}

TEST(AttentionKernel, SkipsOnlyWhatAComputedMaskHides) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const int64_t batch = random.between(1, 2), queries = random.between(5, 140);
    const int64_t keys = queries + random.between(0, 200);
    // Causal, but for a few elements, and perhaps for a query that sees nothing.
    const Array mask(DType::f32, {batch, 1, queries, keys});
    const double hidden = random.chance() ? -INFINITY : -3e38;
    const int64_t blind = random.between(-2 * queries, queries - 1);
    for (int64_t index = 0; index < mask.elements(); ++index) {
      const int64_t query = index / keys % queries;
      mask.set_real(index, query == blind || index % keys > query + keys - queries ? hidden : 0);
    }
    for (int64_t count = random.between(0, 3); count > 0; --count)
      mask.set_real(random.between(0, mask.elements() - 1), random.chance() ? hidden : 3);
    const auto operand = [&](int64_t rows) { return g.feed(random.array({batch, 2, rows, 8})); };
    g.output(g.op("Attention", {operand(queries), operand(keys), operand(keys), g.feed(mask)},
                  {{"undefined_rows", "zero_if_masked"}}));
    expect_kernel(g, "attention", static_cast<int>(random.between(1, 2)));
  }
}

TEST(AttentionKernel, GivesOneQueryTheSameBitsOnAnyNumberOfThreads) {
  Random random(1);
  TestGraph g;
  const auto cache = [&] { return g.feed(random.array({1, 3, 1100, 64})); };
  g.output(g.op("Attention", {g.feed(random.array({1, 9, 1, 64})), cache(), cache()}));
  Options options;
  options.threads = 3;
  EXPECT_TRUE(near(g.expect_as_plain(options).outputs[0], g.run().outputs[0], 0));
}

Array encoded(DType type, const Array& rows) {
  const int64_t depth = rows.shape[1], length = stored_row_length(type, depth);
  if (type == DType::f32) return rows;
  Array result(type, {rows.shape[0], length});
  for (int64_t row = 0; row < rows.shape[0]; ++row) {
    reference::encode_row(type, static_cast<size_t>(depth), rows.address(row * depth),
                          result.address(row * length));
  }
  return result;
}

TEST(AttentionKernel, ReadsEachTypeOfCache) {
  const auto& kernels = vector_kernels<AttentionKernels>(active_isa());
  constexpr DType kTypes[] = {DType::f32, DType::f16, DType::i8};
  for (unsigned seed = 0; seed < 90; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    AttentionHead head{.queries = random.one_of({1, 1, 2, 9, 70}),
                       .keys = random.between(1, 600),
                       .depth = random.one_of({3, 16, 40, 64}),
                       .value_depth = random.one_of({5, 16, 64, 80}),
                       .k_type = kTypes[seed % 3],
                       .v_type = kTypes[seed / 3 % 3]};
    head.group = head.queries <= kernels.few_queries ? random.between(1, 7) : 1;
    const Array q = random.array({head.group, head.queries, head.depth});
    const Array k = encoded(head.k_type, random.array({head.keys, head.depth}));
    const Array v = encoded(head.v_type, random.array({head.keys, head.value_depth}));
    const Shape shape{head.group, head.queries, head.value_depth};
    const Array y(DType::f32, shape), expected(DType::f32, shape);
    head.q_row = head.depth;
    head.k_row = k.shape[1];
    head.v_row = v.shape[1];
    head.y_row = head.value_depth;
    head.q_head = head.queries * head.q_row;
    head.y_head = head.queries * head.y_row;
    const Array scratch(DType::f32, {kernels.scratch_floats(head)});
    std::memset(scratch.data, 0xff, scratch.bytes());
    kernels.attend(head, {q.address(0), k.address(0), v.address(0), nullptr, y.address(0)}, 0,
                   head.queries, scratch.as<float>());
    std::vector<double> room(static_cast<size_t>(head.keys + 2 * (head.depth + head.value_depth)));
    for (int64_t member = 0; member < head.group; ++member) {
      reference::attend(head,
                        {.q = {q.address(member * head.q_head), DType::f32},
                         .k = k,
                         .v = v,
                         .y = {expected.address(member * head.y_head), DType::f32},
                         .all_keys = head.keys},
                        room.data());
    }
    EXPECT_TRUE(near(y, expected));
  }
}

TEST(CacheRows, AreEncodedAsByTheReferenceAndSurviveDecoding) {
  const auto& kernels = vector_kernels<CacheRowKernels>(active_isa());
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const DType type = seed % 2 == 0 ? DType::f16 : DType::i8;
    const auto depth = static_cast<size_t>(random.one_of({1, 7, 16, 64, 80}));
    const double size = std::pow(10, type == DType::i8 ? random.real(-35, 35) : random.real(-2, 6));
    const Array x = random.array({1, static_cast<int64_t>(depth)}, -size, size);
    const Array expected = encoded(type, x), actual(type, expected.shape), wide(x.type, x.shape);
    kernels.encode(type, depth, x.as<float>(), actual.address(0));
    EXPECT_EQ(std::memcmp(actual.data, expected.data, actual.bytes()), 0);
    reference::decode_row(type, depth, actual.address(0), wide.address(0));
    EXPECT_EQ(std::memcmp(encoded(type, wide).data, actual.data, actual.bytes()), 0);
    if (size > 1e-20 && (type == DType::i8 || size < kLargestHalf)) {
      EXPECT_TRUE(near(wide, x, type == DType::i8 ? 0.5 / 127 + 1e-6 : 0x1p-11));
    }
  }
}

TEST(CacheRows, KeepANotANumber) {
  for (const DType type : {DType::f16, DType::i8}) {
    const Array x = Random(1).array({1, 16}), row = encoded(type, x);
    x.set_real(5, NAN);
    vector_kernels<CacheRowKernels>(active_isa()).encode(type, 16, x.as<float>(), row.address(0));
    reference::decode_row(type, 16, row.address(0), x.address(0));
    EXPECT_TRUE(std::isnan(x.real(5)));
  }
}

TEST(RotateKernel, MatchesForAnyShareOfARow) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestGraph g;
    const int64_t batch = random.between(1, 2), rows = random.between(1, 5);
    const int64_t pairs = random.one_of({1, 5, 16, 20, 32});
    const Array x = random.array({batch, 3, rows, 2 * pairs + random.between(0, 3)});
    const auto angles = [&] { return g.feed(random.array({batch, rows, pairs})); };
    g.output(g.op("Rotary", {g.feed(x), angles(), angles()},
                  {{"interleaved", random.chance()}, {"rotated", -1}}));
    expect_kernel(g, "rotate", 1);
  }
}

TEST(AttentionKernel, NeverReadsTheSpareRoomOfACache) {
  for (const int64_t queries : {1, 9}) {
    Random random(1);
    TestGraph g;
    const Array cache = random.array({1, 1, 40, 8});
    for (int64_t index = int64_t{21} * 8; index < cache.elements(); ++index)
      cache.set_real(index, NAN);
    const TensorId stored = g.feed(cache);
    const TensorId q = g.feed(random.array({1, 2, queries, 8}));
    const TensorId used = g.slice(stored, 2, 0, 21);
    g.output(g.op("Attention", {q, stored, stored, kAbsent, g.integer(21)},
                  {{"causal", "bottom_right"}}));
    g.output(g.op("Attention", {q, used, used}, {{"causal", "bottom_right"}}));
    const Outcome outcome = g.run();
    EXPECT_TRUE(near(outcome.outputs[0], outcome.outputs[1]));
  }
}

}  // namespace
}  // namespace skiff::testing
