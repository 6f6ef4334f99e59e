// Element-wise work on every type, against the reference kernels.
#include <cmath>
#include <cstring>

#include "kernels/elementwise_program.h"
#include "kernels/reference/elementwise.h"
#include "platform/cpu.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Term = ElementwiseTerm;
constexpr int kNone = Term::kNone;

constexpr DType kTypes[] = {DType::f32, DType::i32, DType::i64,    DType::i8,  DType::u8,
                            DType::i16, DType::u16, DType::u32,    DType::f16, DType::bf16,
                            DType::f64, DType::u64, DType::boolean};

// Every pair of edge cases meets in two arrays with the periods 1 and kEdges.
constexpr int64_t kEdges = 24;

Array samples(Random& random, DType type, int64_t period) {
  constexpr double kReals[kEdges] = {
      0,      -0.0,    1,        -1,        2,   -2,       3,      -3,    0.5, -0.5,  255.9, -129,
      0x1p31, -0x1p31, INFINITY, -INFINITY, NAN, 0x1.8p32, 0x1p63, -3e38, 89,  1e-30, 65520, 1e-6};
  constexpr int64_t kIntegers[kEdges] = {
      0,          1,         -1,        2,     -2,        3,
      7,          8,         31,        32,    63,        64,
      127,        -128,      255,       32768, INT32_MAX, INT32_MIN,
      UINT32_MAX, INT64_MAX, INT64_MIN, -7,    16777217,  (int64_t{1} << 53) + 1};
  Array x(type, {kEdges * kEdges + 301});
  for (int64_t i = 0; i < x.elements(); ++i) {
    const bool is_edge = i < kEdges * kEdges;
    const int64_t edge = i / period % kEdges;
    if (is_float(type)) {
      const double size = random.chance(0.3) ? static_cast<double>(random.between(0, 12))
                                             : std::exp(random.real(-5, 4));
      x.set_real(i, is_edge ? kReals[edge] : (random.chance(0.3) ? -size : size));
    } else if (type == DType::boolean) {
      x.as<uint8_t>()[i] = static_cast<uint8_t>(random.one_of({0, 0, 0, 1, 2, 128}));
    } else {
      x.set_integer(i, is_edge ? kIntegers[edge] : random.between(-40, 300));
    }
  }
  return x;
}

// Integers are equal, and floats within `tolerance` of their own size.
void expect_same(const TensorView& actual, const TensorView& expected, double tolerance = 0,
                 int64_t first = 0) {
  ASSERT_EQ(actual.type, expected.type);
  ASSERT_EQ(actual.shape, expected.shape);
  for (int64_t i = first; i < actual.elements(); ++i) {
    if (!is_float(actual.type)) {
      ASSERT_EQ(actual.integer(i), expected.integer(i)) << "element " << i;
      continue;
    }
    const double got = actual.real(i), want = expected.real(i);
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
#ifdef __arm__  // whose NEON always flushes denormals
    if (got == 0 && std::abs(want) < 0x1p-126) continue;
#endif
    ASSERT_TRUE(std::isfinite(want)) << "element " << i << " is " << got << ", not " << want;
    ASSERT_NEAR(got, want, tolerance * std::abs(want)) << "element " << i;
  }
}

// On every instruction set, once whole and once without the edge cases, which may take other paths.
// Returns whether the term has loops.
bool expect_term(const Term& term, const std::vector<Array>& x, const Array& expected,
                 double tolerance = 0) {
  std::vector<DType> types;
  for (const Array& each : x) types.push_back(each.type);
  for (const Isa isa : supported_isas()) {
    SCOPED_TRACE(isa_name(isa));
    std::optional<ElementwiseCode> code = lower_terms(isa, types, {&term, 1});
    if (!code) return false;
    const ElementwiseProgram program(isa, types, std::move(*code));
    for (const int64_t first : {int64_t{0}, std::min(kEdges * kEdges, expected.elements() - 1)}) {
      ElementwiseProgram::Inputs inputs;
      for (size_t input = 0; input < x.size(); ++input) inputs[input] = {x[input].address(first)};
      const Array y(expected.type, expected.shape);
      program.run_plane(inputs, y.address(first), 1, static_cast<size_t>(y.elements() - first));
      expect_same(y, expected, tolerance, first);
    }
    // Further sets share their vectors with one of these.
    if (includes(isa, Isa::avx512) || includes(isa, Isa::neon)) break;
  }
  return true;
}

bool expect_unary(const UnaryFunction& function, const Array& x, double tolerance) {
  SCOPED_TRACE(text(word_at(kUnaryWords, static_cast<int>(function.kind)), " of ", x.type));
  const Term term{Term::Op::unary, static_cast<int>(function.kind),
                  x.type,          {0, kNone, kNone},
                  function.alpha,  function.beta};
  const Array expected(term.result_type(), x.shape);
  reference::unary(function, x, expected);
  return expect_term(term, {x}, expected, tolerance);
}

Term binary_term(BinaryKind kind, DType type) {
  return {Term::Op::binary, static_cast<int>(kind), type, {0, 1, kNone}};
}

bool expect_binary(BinaryKind kind, const Array& a, const Array& b, double tolerance = 0) {
  SCOPED_TRACE(text(word_at(kBinaryWords, static_cast<int>(kind)), " of ", a.type, ", ", b.type));
  const Term term = binary_term(kind, a.type);
  for (int64_t i = 0; term.may_fail() && i < b.elements(); ++i) {
    if (b.integer(i) == 0) b.set_integer(i, 5);
  }
  const Array expected(term.result_type(), a.shape);
  reference::binary(kind, a, b, expected);
  return expect_term(term, {a, b}, expected, tolerance);
}

TEST(ElementLoops, CastBetweenAllTypes) {
  Random random(1);
  for (const DType from : kTypes) {
    const Array x = samples(random, from, 1);
    for (const DType to : kTypes) {
      SCOPED_TRACE(text(from, " to ", to));
      const Array expected(to, x.shape);
      convert_elements(from, x.data, to, expected.data, static_cast<size_t>(x.elements()));
      const bool may_lack =
          (from == DType::u64 && is_float(to)) || (is_float(from) && to == DType::u64);
      EXPECT_TRUE(expect_term({Term::Op::cast, 0, to, {0, kNone, kNone}}, {x}, expected) ||
                  may_lack);
    }
  }
}

TEST(ElementLoops, BinaryKindsMatchTheReference) {
  Random random(2);
  for (const DType type : kTypes) {
    for (int index = 0; index <= static_cast<int>(BinaryKind::greater_equal); ++index) {
      const auto kind = static_cast<BinaryKind>(index);
      const bool is_bitwise = kind >= BinaryKind::bit_and && kind <= BinaryKind::shift_right;
      if (is_float(type) ? is_bitwise : kind == BinaryKind::atan2) continue;
      const bool rounds = kind == BinaryKind::pow || kind == BinaryKind::atan2 ||
                          kind == BinaryKind::squared_difference;
      const double tolerance = !rounds ? 0 : (element_size(type) == 2 ? 0x1p-7 : 4e-7);
      const bool has_loops =
          expect_binary(kind, samples(random, type, 1), samples(random, type, kEdges), tolerance);
      EXPECT_TRUE(has_loops || type == DType::u64 || type == DType::f64) << index;
    }
  }
  for (const DType base : {DType::f32, DType::i32, DType::i64}) {
    for (const DType exponent : {DType::f32, DType::i32, DType::i64, DType::u8}) {
      EXPECT_TRUE(expect_binary(BinaryKind::pow, samples(random, base, 1),
                                samples(random, exponent, kEdges), 4e-7));
    }
  }
}

TEST(ElementLoops, ExactUnaryKindsMatchTheReference) {
  using Kind = UnaryKind;
  Random random(3);
  for (const DType type : kTypes) {
    const Array x = samples(random, type, 1);
    for (const Kind kind :
         {Kind::logical_not, Kind::is_nan, Kind::is_inf, Kind::identity, Kind::abs, Kind::neg,
          Kind::sign, Kind::square, Kind::floor, Kind::round, Kind::bit_not}) {
      if (kind == Kind::bit_not && !is_integer(type)) continue;
      EXPECT_TRUE(expect_unary({kind}, x, 0) || type == DType::u64 || type == DType::f64 ||
                  (type == DType::boolean && kind != Kind::logical_not));
    }
    for (const auto& [low, high] :
         {std::pair{0.0, 6.0}, {-2.5, 100.5}, {7, 3}, {-1e30, 1e30}, {300, 1e30}})
      expect_unary({Kind::clamp, low, high}, x, 0);
    for (const Kind kind : {Kind::sqrt, Kind::ceil, Kind::reciprocal})
      expect_unary({kind}, x, 2e-7);
  }
}

TEST(ElementLoops, RareFunctionsAreAccurate) {
  Random random(4);
  const Array edges = samples(random, DType::f32, 1);
  const Array spread(DType::f32, {3000});
  for (int64_t i = 0; i < spread.elements(); ++i) {
    const double sizes[] = {std::exp(random.real(-60, 88)), random.real(0, 100),
                            1 + random.real(-1, 1) * std::exp(random.real(-15, 0))};
    spread.set_real(i, random.chance() ? sizes[i % 3] : -sizes[i % 3]);
  }
  for (int kind = static_cast<int>(UnaryKind::tan); kind <= static_cast<int>(UnaryKind::atanh);
       ++kind) {
    for (const Array& x : {edges, spread})
      EXPECT_TRUE(expect_unary({static_cast<UnaryKind>(kind)}, x, 6e-7));
  }
  const Array other = random.array(spread.shape, -1.3, 1.3);
  expect_binary(BinaryKind::atan2, spread, other, 4e-7);
  for (const BinaryKind kind :
       {BinaryKind::floor_div, BinaryKind::floor_mod, BinaryKind::trunc_mod}) {
    expect_binary(kind, spread, other);
    // Their float quotients are whole numbers, and the true ones often just less.
    const Array multiples(DType::f32, other.shape);
    for (int64_t i = 0; i < other.elements(); ++i)
      multiples.set_real(i, other.real(i) * static_cast<double>(random.between(-3000, 3000)));
    expect_binary(kind, multiples, other);
  }
  expect_binary(BinaryKind::pow, random.array(spread.shape, 0.5, 2),
                random.array(spread.shape, -120, 120), 2e-7);
}

TEST(ElementLoops, LargeAnglesKeepTheirDigits) {
  Random random(8);
  const Array angles(DType::f32, {4000});
  for (int64_t i = 0; i < angles.elements(); ++i)
    angles.set_real(i, std::exp(random.real(10, 20)) * (i % 2 == 0 ? 1 : -1));
  for (const UnaryKind kind : {UnaryKind::sin, UnaryKind::cos}) expect_unary({kind}, angles, 3e-7);
}

TEST(TypedFormula, AConstantExponentMayHaveAnotherType) {
  Random random(9);
  TestGraph g;
  const TensorId x = g.feed(random.array({50}, -3, 3));
  g.output(g.binary("pow", x, g.scalar(5, DType::i64)));
  g.output(g.binary("pow", g.unary("sign", x), g.scalar(16777217, DType::i64)));
  g.expect_as_plain();
}

TEST(ElementLoops, AWholePowerIsExact) {
  std::vector<double> bases, exponents;
  for (int base = -20; base <= 20; ++base) {
    for (int exponent = 0; exponent <= 5; ++exponent) {
      bases.push_back(base);
      exponents.push_back(exponent);
    }
  }
  const Shape shape{std::ssize(bases)};
  expect_binary(BinaryKind::pow, floats(shape, bases), floats(shape, exponents));
}

TEST(TypedFormula, ComparisonCastAndSelectionAreOneStep) {
  Random random(5);
  TestGraph g;
  const TensorId x = g.feed(random.array({3, 50, 70}, -300, 300));
  const TensorId above = g.binary("greater", x, g.feed(random.array({70})));
  const TensorId scaled = g.binary("mul", g.cast(above, DType::f32), x);
  g.output(g.cast(g.op("Select", {above, scaled, g.scalar(7)}), DType::u8));
  const Outcome outcome = g.expect_as_plain({}, 0);
  EXPECT_EQ(outcome.ops, std::vector<std::string>{"Formula"});
  EXPECT_FALSE(outcome.kernels[0].starts_with("reference/"));
}

TEST(TypedFormula, KeepsEveryDigitOfALargeConstant) {
  TestGraph g;
  const Array large(DType::i64, {});
  large.set_integer(0, (int64_t{1} << 60) + 1);
  const TensorId x = g.feed(Array(DType::i64, {3}, {1, 2, 3}));
  g.output(g.unary("neg", g.binary("add", x, g.weights(large))));
  expect_same(g.run().outputs[0], g.run(plain_options()).outputs[0]);
}

TEST(TypedFormula, ADivisionByZeroFails) {
  for (const DType type : {DType::i32, DType::i64, DType::u8}) {
    for (const int64_t at : {0, 70, 6002}) {
      const Array divisors(type, {1, 3, 23, 87}, std::vector<double>(6003, 3));
      divisors.set_integer(at, 0);
      TestGraph g;
      const TensorId x = g.feed(divisors);
      g.output(g.unary("neg", g.binary(at == 0 ? "div" : "floor_mod", g.unary("square", x), x)));
      EXPECT_TRUE(fails_with("integer division by zero", [&] { g.run(); }));
    }
  }
}

// Every operation here is exact, so no comparison can come out otherwise than in the reference.
TEST(TypedFormula, AnyTreeMatchesTheReference) {
  Random random(6);
  const auto any_type = [&] { return kTypes[random.one_of({0, 0, 1, 2, 3, 4, 5, 7, 10})]; };
  for (int round = 0; round < 250; ++round) {
    SCOPED_TRACE(round);
    Shape full;
    for (int64_t axis = random.between(0, 3); axis > 0; --axis)
      full.push_back(random.one_of({1, 2, 3, 7}));
    full.push_back(random.one_of({1, 3, 8, 37, 70}));
    const Shape large[] = {{1, 40, 50, 3}, {3, 5000}, {2, 30, 5, 67}, {1, 60, 90, 1}};
    if (round < 24) full = large[round % 4];
    TestGraph g;
    const auto fresh = [&](DType type) {
      if (random.chance(0.25)) return g.scalar(static_cast<double>(random.between(0, 3)), type);
      Shape shape = full.slice(random.chance(0.7) ? 0 : full.rank() - 1, full.rank());
      for (int64_t& extent : shape) extent = random.chance(0.3) ? 1 : extent;
      return g.feed(random.array(shape, type == DType::boolean ? 0 : -9, 9, type));
    };
    DType type = any_type();
    TensorId y = g.feed(random.array(full, -9, 9, type)), earlier = y;
    for (int64_t left = random.one_of({1, 2, 4, 12}); left > 0; --left) {
      TensorId a = y, b = random.chance(0.3) ? earlier : fresh(type);
      if (random.chance()) std::swap(a, b);
      const auto pick = static_cast<int>(random.between(0, 3));
      switch (random.between(0, 4)) {
        case 0: y = g.binary(word_at("add sub min max", pick), a, b); break;
        case 1: y = g.unary(word_at("abs neg floor abs", pick), y); break;
        case 2: earlier = y = g.cast(y, type = any_type()); break;
        case 3: y = g.op("Select", {fresh(DType::boolean), a, b}); break;
        default: {
          TensorId flag = g.binary(word_at("less greater_equal equal not_equal", pick), a, b);
          if (random.chance()) flag = g.binary("bit_xor", flag, fresh(DType::boolean));
          y = random.chance() ? g.cast(flag, type)
                              : g.op("Select", {flag, fresh(type), fresh(type)});
        }
      }
    }
    g.output(y);
    Options options;
    options.threads = 1 + round % 3;
    if (round % 10 == 9) options.kernels = "reference";
    expect_same(g.run(options).outputs[0], g.run(plain_options()).outputs[0]);
  }
}

TEST(TypedFormula, RunsByRowsWithinABudget) {
  Random random(7);
  TestGraph g;
  const TensorId pixels =
      g.cast(g.feed(random.array({1, 96, 64, 3}, 0, 255, DType::u8)), DType::f32);
  const TensorId x = g.binary("sub", pixels, g.weights(random.array({3}, 100, 150)));
  const TensorId pooled =
      g.op("Pool", {x}, {{"kernel", 3}, {"kind", "max"}, {"data_layout", "N*C"}});
  g.output(g.binary("greater", pooled, g.weights(random.array({3}, 90, 120))));
  Options options;
  options.memory_budget = 64 << 10;
  EXPECT_EQ(g.expect_as_plain(options, 0).ops, std::vector<std::string>{"Stream"});
}

}  // namespace
}  // namespace skiff::testing
