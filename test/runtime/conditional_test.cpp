// The rules and worked examples of docs/format-operators.md ("Masks") and schema/op.fbs.
#include <cmath>

#include "test/support/conditional_graph.h"

namespace skiff::testing {
namespace {

using Values = std::vector<double>;

std::string bits(std::string_view mode, const Values& keys, double value, DType type = DType::f32) {
  ConditionalGraph g;
  g.output_bits(g.test(mode, keys, g.feed(Array(type, {1}, {value}))));
  return g.bits();
}

TEST(Conditional, Example1Case) {
  EXPECT_EQ(bits("case", {0, 1, 2}, 2), "001");
  EXPECT_EQ(bits("case", {0, 1, 2}, 2.1), "000");
}

TEST(Conditional, Example2CaseWithFallback) {
  EXPECT_EQ(bits("case_fallback", {0, 1, 2}, 1.00005), "0100");
  EXPECT_EQ(bits("case_fallback", {0, 1, 2}, 2.1), "0001");
  EXPECT_EQ(bits("case_fallback", {0, 1, 2}, NAN), "0001");
}

TEST(Conditional, Example3Piecewise) {
  EXPECT_EQ(bits("piecewise", {0, 1, 2}, -1), "1000");
  EXPECT_EQ(bits("piecewise", {0, 1, 2}, 0.99), "0100");
  EXPECT_EQ(bits("piecewise", {0, 1, 2}, 0.99995), "0010");
  EXPECT_EQ(bits("piecewise", {0, 1, 2}, NAN), "0001");
}

TEST(Conditional, Example4UnsortedKeys) { EXPECT_EQ(bits("piecewise", {2, 1}, 1.5), "101"); }

std::optional<Values> merge_of_duplicate_keys(std::string_view mode, double value) {
  ConditionalGraph g;
  const auto masks = g.test("case", {1, 1}, g.feed(floats({1}, {value})));
  const TensorId x = g.feed(floats({2}, {1, 2}));
  g.output(g.merge(mode, {g.binary("add", g.mark(x, masks[0]), g.scalar(1)),
                          g.binary("mul", g.mark(x, masks[1]), g.scalar(3))}));
  return g.results()[0];
}

TEST(Conditional, Example5TwoBranchesOn) {
  EXPECT_EQ(merge_of_duplicate_keys("sum", 1), (Values{5, 9}));
  EXPECT_EQ(merge_of_duplicate_keys("sum_cond_out", 1), (Values{5, 9}));
  EXPECT_TRUE(fails_with("but 2 are", [] { merge_of_duplicate_keys("exact_one", 1); }));
}

TEST(Conditional, Example6NoBranchOn) {
  EXPECT_EQ(merge_of_duplicate_keys("sum", 0), (Values{0, 0}));
  EXPECT_EQ(merge_of_duplicate_keys("sum_cond_out", 0), std::nullopt);
  EXPECT_TRUE(fails_with("but 0 are", [] { merge_of_duplicate_keys("exact_one", 0); }));
}

TEST(Conditional, Example7Logical) {
  for (const auto& [last, expected] : {std::pair{1.0, "111000"}, {0.0, "100011"}}) {
    ConditionalGraph g;
    const auto masks = g.test("case", {1, 1, last}, g.feed(floats({1}, {1})));
    for (const char* mode : {"or", "and", "xor", "nor", "nand", "xnor"}) {
      g.output_bits({g.logical(mode, masks)});
    }
    EXPECT_EQ(g.bits(), expected);
  }
}

TEST(Conditional, Example8ParentOff) {
  ConditionalGraph g;
  const TensorId one = g.feed(floats({1}, {1}));
  const auto top = g.test("case", {0, 1}, one);
  const TensorId inner = g.mark(one, top[0]);
  const TensorId child = g.test("case", {1}, inner)[0];
  g.output_bits({g.logical("nor", {child}), g.logical("or", {top[1], child}), top[1]});
  g.output(g.merge("exact_one", {g.mark(inner, child)}));
  EXPECT_EQ(g.bits(), "0010");
}

TEST(Conditional, Example9TwoOutputs) {
  ConditionalGraph g;
  const auto masks = g.test("case", {0, 1}, g.feed(floats({1}, {1})));
  std::vector<TensorId> values;
  for (const double value : {0, 1, 2, 3}) {
    values.push_back(g.mark(g.feed(floats({1}, {value})), masks[value < 2 ? 0 : 1]));
  }
  for (const TensorId id : g.op_n("CondExecMerge", values, 2, {{"nr_output", 2}})) g.output(id);
  EXPECT_EQ(g.results(), (Results{Values{2}, Values{3}}));
}

// `build` gets a tensor and two top-level predicates.
using Build = std::function<TensorId(ConditionalGraph&, TensorId, TensorId, TensorId)>;
::testing::AssertionResult is_refused(std::string_view words, const Build& build) {
  ConditionalGraph g;
  const TensorId x = g.feed(floats({1}, {1}));
  const auto masks = g.test("case", {0, 1}, x);
  g.output(build(g, x, masks[0], masks[1]));
  return fails_with(words, [&] { Model(g.module(), {}); });
}

#define BUILD(result)                                                   \
  []([[maybe_unused]] ConditionalGraph& g, [[maybe_unused]] TensorId x, \
     [[maybe_unused]] TensorId a, [[maybe_unused]] TensorId b) { return result; }

TEST(Conditional, Example10TwoMasks) {
  EXPECT_TRUE(is_refused("two masks", BUILD(g.binary("add", g.mark(x, a), g.mark(x, b)))));
}

TEST(Conditional, BrokenRulesAreRefusedAtLoad) {
  EXPECT_TRUE(is_refused("used as data", BUILD(g.unary("logical_not", a))));
  EXPECT_TRUE(is_refused("used as data", BUILD(a)));
  EXPECT_TRUE(is_refused("not a predicate", BUILD(g.mark(x, g.mark(x, a)))));
  EXPECT_TRUE(is_refused("neither the parent", BUILD(g.mark(g.mark(x, a), a))));
  EXPECT_TRUE(is_refused("neither the parent", BUILD(g.mark(g.mark(x, b), a))));
  EXPECT_TRUE(is_refused("has no mask", BUILD(g.mark(x, g.logical("or", {a, x})))));
  EXPECT_TRUE(is_refused("has no mask", BUILD(g.merge("sum", {g.mark(x, a), x}))));
  EXPECT_TRUE(is_refused("a key is int32",
                         BUILD(g.mark(x, g.op("CondExecPred", {g.scalar(1, DType::i32), x})))));
  EXPECT_TRUE(is_refused("needs 2", BUILD(g.mark(x, g.op("CondExecPred", {x})))));
  EXPECT_TRUE(is_refused(
      "two masks",
      BUILD(g.binary("add", g.mark(x, a), g.mark(x, g.test("case", {1}, g.mark(x, a))[0])))));
  EXPECT_TRUE(is_refused("mixes masks", BUILD(g.op_n("CondExecMerge", {g.mark(x, a), g.mark(x, b)},
                                                     2, {{"nr_output", 2}})[0])));
  EXPECT_TRUE(is_refused("branches of 2",
                         BUILD(g.op_n("CondExecMerge", {g.mark(x, a)}, 2, {{"nr_output", 2}})[0])));
  EXPECT_TRUE(is_refused(
      "only mode sum",
      BUILD(g.op("CondExecMerge", {g.mark(x, a), g.integers(Shape{1})}, {{"nr_shape", 1}}))));
}

TEST(Conditional, MasksNestToTheLimit) {
  ConditionalGraph g;
  TensorId x = g.feed(floats({1}, {0}));
  for (int depth = 0; depth < 40; ++depth) {
    x = g.binary("add", g.mark(x, g.test("case", {static_cast<double>(depth)}, x)[0]), g.scalar(1));
  }
  g.output(x);
  EXPECT_TRUE(fails_with("limit of 32", [&] { g.results(); }));
  Options options;
  options.limits.nesting_depth = 40;
  EXPECT_EQ(g.results(options)[0], Values{40});
}

TEST(Conditional, KeysOfEveryTypeAndEps) {
  for (const DType type : {DType::f16, DType::bf16, DType::i32, DType::i16, DType::i8, DType::u8}) {
    EXPECT_EQ(bits("piecewise", {1, 3}, 3, type), "001") << type_name(type);
  }
  for (const auto& [eps, expected] : {std::pair{0.0, "0"}, {0.6, "1"}}) {
    ConditionalGraph g;
    const TensorId value = g.feed(floats({1}, {eps == 0 ? 1 : 1.5}));
    g.output_bits({g.op("CondExecPred", {g.scalar(1), value}, {{"eps", eps}})});
    EXPECT_EQ(g.bits(), expected);
  }
}

TEST(Conditional, MarkIfNeededFollowsItsReference) {
  ConditionalGraph g;
  const TensorId x = g.feed(floats({1}, {1}));
  for (const TensorId mask : g.test("case", {0, 1}, x)) {
    g.output(g.op("CondExecMarkIfNeed", {g.mark(x, mask), g.scalar(5)}));
  }
  g.output(g.op("CondExecMarkIfNeed", {x, g.scalar(5)}));
  EXPECT_EQ(g.results(), (Results{std::nullopt, Values{5}, Values{5}}));
}

TEST(Conditional, StaticInferDecidesWhatPrepareFoldsButNotTheResult) {
  const std::pair<const char*, std::vector<std::string>> cases[] = {
      {"shape_value", {}}, {"shape_only", {"Unary"}}, {"none", {"Unary"}}};
  for (const auto& [mode, expected] : cases) {
    ConditionalGraph g;
    const auto masks = g.test("case", {0, 1}, g.feed(floats({1}, {1})));
    const Attributes attributes = {{"static_infer", mode}, {"grad_mode", "sum_cond_out"}};
    const TensorId on = g.op("CondExecMark", {g.scalar(2), masks[1]}, attributes);
    g.output(g.unary("neg", on));
    g.output(g.op("Shape", {g.unsqueeze(on, {0})}));
    g.output(g.op("CondExecMark", {g.scalar(2), masks[0]}, attributes));
    EXPECT_EQ(g.results(), (Results{Values{-2}, Values{1}, std::nullopt}));
    std::vector<std::string> computed = g.steps_run();
    std::erase_if(computed, [](const std::string& op) { return op != "Unary" && op != "Shape"; });
    EXPECT_EQ(computed, expected) << mode;
  }
}

TEST(Conditional, BranchesMayDifferInShapeWhereTheModeAllows) {
  const auto merged = [](std::string_view mode, double value, const Values& keys) {
    ConditionalGraph g;
    const auto masks = g.test("case", keys, g.feed(floats({1}, {value})));
    std::vector<TensorId> inputs = {g.mark(g.feed(floats({2}, {1, 2})), masks[0]),
                                    g.mark(g.feed(floats({3}, {3, 4, 5})), masks[1])};
    if (mode == "sum") inputs.push_back(g.integers(Shape{3}));
    g.output(g.unary("neg",
                     g.op("CondExecMerge", inputs, {{"mode", mode}, {"nr_shape", mode == "sum"}})));
    return g.results()[0];
  };
  EXPECT_EQ(merged("exact_one", 0, {0, 1}), (Values{-1, -2}));
  EXPECT_EQ(merged("exact_one", 1, {0, 1}), (Values{-3, -4, -5}));
  EXPECT_EQ(merged("sum", 1, {0, 1}), (Values{-3, -4, -5}));
  EXPECT_EQ(merged("sum", 2, {0, 1}), (Values{0, 0, 0}));
  EXPECT_TRUE(fails_with("cannot add shape [2] to [3]", [&] { merged("sum", 0, {0, 1}); }));
  EXPECT_TRUE(fails_with("cannot add shape", [&] { merged("sum_cond_out", 0, {0, 0}); }));
  EXPECT_TRUE(fails_with("give shapes [2] and [3]", [&] {
    merged("exact_one_same_shape", 0, {0, 1});
  }));
}

TEST(Conditional, AFailedRunLeavesTheSessionUsableAndASkippedOutputUntouched) {
  ConditionalGraph g;
  const TensorId x = g.feed(floats({1}, {0}));
  const auto masks = g.test("case", {0, 1}, x);
  g.output(g.merge("exact_one", {g.mark(g.scalar(10), masks[0]), g.mark(g.scalar(20), masks[1])}));
  g.output(g.mark(g.unary("neg", x), masks[1]));
  Session session(std::make_shared<Model>(g.module(), Options()), {});
  const Array bound = floats({1}, {7});
  session.bind_output(1, bound.data, bound.bytes());
  session.set_input(0, floats({1}, {5}));
  EXPECT_TRUE(fails_with("exactly one of its branches", [&] { session.run(); }));
  for (const double value : {0, 1}) {
    session.set_input(0, floats({1}, {value}));
    session.run();
    EXPECT_EQ(session.output(0).real(0), 10 + 10 * value);
    EXPECT_EQ(session.was_produced(1), value == 1);
    EXPECT_EQ(bound.real(0), value == 1 ? -1 : 7);
  }
}

TEST(Conditional, ExclusiveBranchesTakeTheArenaOfTheLargerOne) {
  Random random(1);
  const Array x = random.array({64, 256});
  const auto branch = [&](ConditionalGraph& g, TensorId y, int64_t width) {
    for (const Shape& shape : {Shape{256, width}, {width, width}, {width, 256}}) {
      y = g.op("MatMul", {y, g.weights(random.array(shape))});
    }
    return y;
  };
  for (const char* mode : {"exact_one", "sum"}) {
    for (const auto& [first, second] : {std::pair{512, 256}, {256, 512}, {512, 512}}) {
      ConditionalGraph alone;
      alone.output(branch(alone, alone.unary("exp", alone.feed(x)), 512));
      ConditionalGraph g;
      const auto masks = g.test("case_fallback", {0}, g.feed(floats({1}, {0})));
      const TensorId shared = g.unary("exp", g.feed(x));
      g.output(g.merge(mode, {branch(g, g.mark(shared, masks[0]), first),
                              branch(g, g.mark(shared, masks[1]), second)}));
      // The value and the predicates take an aligned place each.
      EXPECT_LE(g.run().arena_bytes, alone.run().arena_bytes + 3 * kAlignment)
          << first << mode << second;
    }
  }
}

}  // namespace
}  // namespace skiff::testing
