// Every row of the table against plain loops. The packing here follows micro_kernel.h, not the code
// that packs weights, and each operand ends at a guard page.
#include "kernels/micro_kernel.h"

#include <cmath>
#include <cstring>

#include "kernels/blocking.h"
#include "kernels/dispatch.h"
#include "kernels/gemm.h"
#include "kernels/integer_linear.h"
#include "platform/cpu.h"
#include "test/support/harness.h"
#include "test/support/micro_kernel_names.h"

namespace skiff::testing {
namespace {

constexpr unsigned kCases = 400;

// A variant for one core runs on any other that has its instructions.
template <class Check>
void for_each_case(std::span<const MicroKernel* const> table, const Check& check) {
  int rows = 0;
  for (const MicroKernel* kernel : table) {
    if (!includes(active_isa(), kernel->needs)) continue;
    ++rows;
    for (unsigned seed = 0; seed < kCases && !::testing::Test::HasFailure(); ++seed) {
      SCOPED_TRACE(text(describe(*kernel), ", seed ", seed));
      Random random(seed);
      check(*kernel, random);
    }
  }
  EXPECT_GT(rows, 0);
}

Array whole_numbers(Random& random, DType type, const Shape& shape, int64_t low, int64_t high) {
  Array array(type, shape);
  const bool is_extreme = random.chance(0.2);
  for (int64_t index = 0; index < array.elements(); ++index) {
    const int64_t value = is_extreme ? random.one_of({low, high}) : random.between(low, high);
    array.set_real(index, static_cast<double>(value));
  }
  return array;
}

// Of A and B, and of the other operands.
DType operand_type(const MicroKernel& kernel) {
  if (kernel.operands == Operands::f32) return DType::f32;
  return kernel.operands == Operands::f16 ? DType::f16 : DType::bf16;
}
DType sum_type(const MicroKernel& kernel) {
  return kernel.operands == Operands::f16 ? DType::f16 : DType::f32;
}

// Neighbours in a row stay together in groups.
Array transposed(const Array& x, int64_t group) {
  const int64_t rows = x.shape[0], columns = x.shape[1] / group;
  Array y(x.type, {columns, rows * group});
  for (int64_t at = 0; at < x.elements(); ++at) {
    const int64_t step = at / group;
    y.set_real((step % columns * rows + step / columns) * group + at % group, x.real(at));
  }
  return y;
}

double dot(const Array& a, int64_t row, const Array& b, int64_t column) {
  const int64_t k = a.shape[1];
  double sum = 0;
  for (int64_t at = 0; at < k; ++at) sum += a.real(row * k + at) * b.real(column * k + at);
  return sum;
}

// Small whole numbers, so that every order of summing gives the same bits, in 16 bits too.
void check_floats(const MicroKernel& kernel, Random& random) {
  const int64_t m = random.between(1, 27), vectors = random.between(1, kernel.vectors);
  const int64_t n = vectors * kernel.lanes, k = random.between(0, 19);
  const int64_t values = kernel.group * k;
  const Array a = whole_numbers(random, operand_type(kernel), {m, values}, -9, 9);
  const Array b = whole_numbers(random, operand_type(kernel), {n, values}, -9, 9);
  const Array bias = whole_numbers(random, sum_type(kernel), {n}, -99, 99);
  const Array start = whole_numbers(random, sum_type(kernel), {m, n}, -99, 99);
  const bool is_transposed = random.chance(0.4), has_start = random.chance();
  const Array given = is_transposed ? transposed(a, kernel.group) : a;
  const Array panel = transposed(b, kernel.group);
  const bool rounds = kernel.operands == Operands::bf16 && random.chance();
  const Array c = rounds ? Array(DType::bf16, {m, n}) : Array::copy_of(start);
  FloatStrip strip{
      .rows = static_cast<size_t>(m),
      .vectors = static_cast<size_t>(vectors),
      .k = static_cast<size_t>(k),
      .a = given.as<float>(),
      .a_row = static_cast<ptrdiff_t>(is_transposed ? 1 : k),
      .a_column = static_cast<ptrdiff_t>(is_transposed ? m : 1),
      .b = panel.as<float>(),
      .bias = bias.as<float>(),
      .start = has_start ? (random.chance() && !rounds ? c : start).as<float>() : nullptr,
      .start_row = static_cast<ptrdiff_t>(n),
      .start_columns = static_cast<size_t>(random.one_of({n, n, random.between(1, n)})),
      .c = c.as<float>(),
      .c_row = static_cast<ptrdiff_t>(n),
      .clamps = random.chance(),
      .rounds = rounds,
      .low = -50,
      .high = random.chance() ? 70 : INFINITY};
  strip.prefetch = panel.as<char>();
  const FloatStrip before = strip;
  kernel.multiply_floats(strip);
  EXPECT_EQ(strip.a, given.address(m * before.a_row * kernel.group));
  EXPECT_EQ(strip.c, c.address(m * n));
  const Array rounded(c.type, {1});
  for (int64_t at = 0; at < m * n; ++at) {
    double expected = bias.real(at % n) + dot(a, at / n, b, at % n);
    if (has_start && at % n < static_cast<int64_t>(before.start_columns))
      expected += start.real(at);
    if (before.clamps) expected = std::clamp<double>(expected, before.low, before.high);
    rounded.set_real(0, expected);
    ASSERT_EQ(c.real(at), rounded.real(0)) << "at " << at / n << ", " << at % n;
  }
}

// Any floats, since what counts here is the order of the sums: one row against many panels, and the
// variants for other cores, give the bits of the first row of a plain strip.
void check_same_bits(const MicroKernel& kernel, Random& random) {
  if (kernel.multiply_one_row == nullptr) return;
  const int64_t count = random.between(1, 2), width = int64_t{kernel.vectors} * kernel.lanes;
  const int64_t panels = count * int64_t{kPanelsForOneRow}, n = panels * width;
  const int64_t m = random.between(1, 14), k = random.between(1, 11);
  const int64_t each = kernel.group;
  const DType type = sum_type(kernel);
  const Array a = random.array({m, each * k}, -1, 1, operand_type(kernel));
  const Array b = random.array({panels * k, each * width}, -1, 1, operand_type(kernel));
  const Array bias = random.array({n}, -1, 1, type), start = random.array({m, n}, -1, 1, type);
  const Array zeros(type, {n});
  const bool has_bias = random.chance(), has_start = random.chance(), clamps = random.chance();
  const auto strip_at = [&](int64_t panel, const Array& c) {
    return FloatStrip{.rows = static_cast<size_t>(m),
                      .vectors = kernel.vectors,
                      .k = static_cast<size_t>(k),
                      .a = a.as<float>(),
                      .a_row = static_cast<ptrdiff_t>(k),
                      .b = b.address(panel * k * width * each),
                      .bias = (has_bias ? bias : zeros).address(panel * width),
                      .start = has_start ? start.address(panel * width) : nullptr,
                      .start_row = static_cast<ptrdiff_t>(n),
                      .c = c.address(panel * width),
                      .c_row = static_cast<ptrdiff_t>(n),
                      .clamps = clamps,
                      .low = -1,
                      .high = 0.5,
                      .prefetch = b.as<char>()};
  };
  const auto product_by = [&](const MicroKernel& row) {
    Array c(type, {m, n});
    for (int64_t panel = 0; panel < panels; ++panel) {
      FloatStrip strip = strip_at(panel, c);
      row.multiply_floats(strip);
    }
    return c;
  };
  const Array expected = product_by(kernel), first_row(type, {n});
  FloatStrip strip = strip_at(0, first_row);
  if (!has_bias) strip.bias = nullptr;
  kernel.multiply_one_row(strip, static_cast<size_t>(count));
  EXPECT_EQ(std::memcmp(first_row.data, expected.data, first_row.bytes()), 0);
  if (kernel.variant != nullptr) {
    EXPECT_EQ(std::memcmp(product_by(*kernel.variant).data, expected.data, expected.bytes()), 0);
  }
}

TEST(MicroKernels, OfFloats) { for_each_case(float_micro_kernels(), check_floats); }
TEST(MicroKernels, OfNarrowFloats) { for_each_case(narrow_micro_kernels(), check_floats); }
TEST(MicroKernels, SumInOneOrder) {
  for_each_case(float_micro_kernels(), check_same_bits);
  for_each_case(narrow_micro_kernels(), check_same_bits);
}

// From [n, K].
Array panel_of(const MicroKernel& kernel, const Array& b) {
  const int64_t n = b.shape[0], k = b.shape[1], group = kernel.group, run = kernel.run;
  const int64_t lanes = kernel.limit == WeightLimit::octets ? n : kernel.lanes;
  Array panel(b.type, b.shape);
  for (int64_t at = 0; at < b.elements(); ++at) {
    const int64_t column = at / k, step = at % k;
    panel.set_integer((step / group * n + column / lanes * lanes) * group +
                          step % group / run * lanes * run + column % lanes * run + step % run,
                      b.integer(at));
  }
  return panel;
}

// Cuts weights [n, K] down as little as the limit allows, so that many end up exactly at it.
void keep_within(WeightLimit limit, Array& b) {
  for (int64_t at = 0; limit == WeightLimit::no_two_lowest && at < b.elements(); ++at) {
    if (at % 4 >= 2 && b.integer(at) == -128 && b.integer(at - 2) == -128) b.set_integer(at, -127);
  }
  for (int64_t at = 0; limit == WeightLimit::octets && at < b.elements(); at += 8) {
    // Any of the eight may be the first to use up the room.
    const int64_t first = at / 8 % 8;
    int64_t above[] = {127, 127}, below[] = {-128, -128};
    for (int64_t turn = 0; turn < 8; ++turn) {
      const int64_t index = (first + turn) % 8, sum = index / 2 % 2;
      const int64_t weight = std::clamp(b.integer(at + index), below[sum], above[sum]);
      (weight > 0 ? above : below)[sum] -= weight;
      b.set_integer(at + index, weight);
    }
  }
}

struct IntegerCase {
  IntegerCase(const MicroKernel& kernel, Random& random, bool is_small)
      : m(random.between(1, 27)), n(random.between(1, kernel.vectors) * kernel.lanes) {
    const bool has_bytes = kernel.operands == Operands::u8_i8 || kernel.operands == Operands::i8_i8;
    const int64_t k = random.between(1, 11) * kernel.group;
    const int64_t most = is_small ? 12 : 127;
    const int64_t extras = kernel.limit == WeightLimit::octets ? random.between(0, 3) : 0;
    extra_positions = Array(DType::i32, {extras});
    for (int64_t extra = 0; extra < extras; ++extra)
      extra_positions.set_integer(extra, 8 * random.between(0, k / 8 - 1));
    a = kernel.operands == Operands::i8_i8
            ? whole_numbers(random, DType::i8, {m, k}, -128, 127)
            : whole_numbers(random, has_bytes ? DType::u8 : DType::i16, {m, k}, 0, 255);
    b = whole_numbers(random, kernel.operands == Operands::i16_i16 ? DType::i16 : DType::i8,
                      {n, k + 8 * extras}, -most - 1, most);
    keep_within(kernel.limit, b);
    panel = panel_of(kernel, b);
    starts = whole_numbers(random, DType::i32, {n}, -9999, 9999);
    row_terms = whole_numbers(random, DType::i32, {m}, -9999, 9999);
    strip = {.rows = static_cast<size_t>(m),
             .vectors = static_cast<size_t>(n / kernel.lanes),
             .steps = a.bytes() / static_cast<size_t>(4 * m),
             .a = a.as<uint8_t>(),
             .a_row = a.bytes() / static_cast<size_t>(m),
             .b = panel.as<int8_t>(),
             .extra_positions = extra_positions.as<uint32_t>(),
             .extras = static_cast<size_t>(extras),
             .starts = starts.as<uint32_t>(),
             .row_terms = random.chance() ? row_terms.as<uint32_t>() : nullptr};
    has_row_terms = strip.row_terms != nullptr;
  }

  double sum(int64_t at) const {
    const int64_t row = at / n, column = at % n, k = a.shape[1], depth = b.shape[1];
    double total = starts.real(column) + (has_row_terms ? row_terms.real(row) : 0);
    for (int64_t i = 0; i < depth; ++i) {
      const int64_t position = i < k ? i : extra_positions.integer((i - k) / 8) + i % 8;
      total += a.real(row * k + position) * b.real(column * depth + i);
    }
    return total;
  }

  int64_t m, n;
  Array a, b, panel, extra_positions, starts, row_terms;
  bool has_row_terms;
  IntegerStrip strip;
};

void check_sums(const MicroKernel& kernel, Random& random) {
  IntegerCase c(kernel, random, false);
  const Array sums(DType::i32, {c.m, c.n});
  c.strip.sums = sums.as<uint32_t>();
  c.strip.sums_row = c.strip.vectors;
  kernel.multiply_integers(c.strip);
  EXPECT_EQ(c.strip.rows, 0U);
  for (int64_t at = 0; at < sums.elements(); ++at) ASSERT_EQ(sums.real(at), c.sum(at)) << at;
}

void check_bytes(const MicroKernel& kernel, Random& random) {
  const bool is_modest = random.chance();
  IntegerCase c(kernel, random, is_modest);
  // A power of two makes many ties.
  const Array factors = random.chance()
                            ? random.array({c.n}, 1e-3, is_modest ? 0.05 : 9)
                            : floats({c.n}, std::vector<double>(static_cast<size_t>(c.n), 0x1p-5));
  const Array offsets = random.chance() ? Array(DType::f32, {c.n}) : random.array({c.n});
  ByteCoding coding{random.chance() ? 0x80 : 0,
                    static_cast<int32_t>(random.one_of({0, 255, random.between(0, 255)}))};
  if (random.chance()) coding.low = static_cast<int32_t>(random.between(0, 100));
  if (random.chance()) coding.high = static_cast<int32_t>(random.between(100, 255));
  const Array y(DType::u8, {c.m, c.n});
  c.strip.y = y.as<uint8_t>();
  c.strip.y_row = static_cast<size_t>(c.n);
  c.strip.requantization = {factors.as<float>(), offsets.as<float>(), coding, is_modest};
  kernel.multiply_integers(c.strip);
  const int64_t done = c.m - static_cast<int64_t>(c.strip.rows);
  EXPECT_EQ(c.strip.a, c.a.as<uint8_t>() + static_cast<size_t>(done) * c.strip.a_row);
  if (kernel.group > 2) {
    EXPECT_LT(c.strip.rows, 4U);
  }
  for (int64_t at = 0; at < y.elements(); ++at) {
    const float product = static_cast<float>(c.sum(at)) * factors.as<float>()[at % c.n];
    const double steps = std::nearbyint(product + offsets.as<float>()[at % c.n]);
    const auto expected =
        static_cast<int>(std::clamp<double>(steps + coding.zero, coding.low, coding.high));
    ASSERT_EQ(y.integer(at), at < done * c.n ? expected ^ coding.flip : 0) << at;
  }
}

TEST(MicroKernels, OfIntegerSums) { for_each_case(integer_micro_kernels(), check_sums); }
TEST(MicroKernels, OfBytes) { for_each_case(integer_micro_kernels(), check_bytes); }

#if defined(__aarch64__) || defined(__arm__)
constexpr bool kIsArm = true;
#else
constexpr bool kIsArm = false;
#endif

TEST(MicroKernels, ShareWhatTheirCallersTakeForGranted) {
  for (const MicroKernel* kernel : float_micro_kernels()) {
    // Attention lays out panels of four vectors where there are 32 registers, and otherwise of two.
    const bool has_32_registers =
        includes(kernel->needs, Isa::avx512) || (kIsArm && sizeof(void*) == 8);
    EXPECT_GE(kernel->vectors, has_32_registers ? 4 : 2) << describe(*kernel);
  }
  for (const MicroKernel* kernel : integer_micro_kernels()) {
    SCOPED_TRACE(describe(*kernel));
    const auto& driver = vector_kernels<IntegerLinearKernels>(kernel->needs);
    EXPECT_EQ(size_t{kernel->vectors} * kernel->lanes, driver.product.channel_granule);
    EXPECT_EQ(size_t{kernel->vectors} * kernel->lanes, driver.winograd.channel_granule);
    // IntegerPacking has the code for anything else on ARM alone.
    if (kIsArm || kernel->group <= 2) continue;
    EXPECT_EQ(kernel->run, 4);
    EXPECT_NE(kernel->limit, WeightLimit::no_two_lowest);
  }
  for (const auto table :
       {float_micro_kernels(), narrow_micro_kernels(), integer_micro_kernels()}) {
    for (const MicroKernel* kernel : table) {
      SCOPED_TRACE(describe(*kernel));
      EXPECT_LE(size_t{kernel->vectors} * kernel->lanes, std::size(kNoBias));
      EXPECT_EQ(kRowGranule % kernel->rows, 0U);
      const MicroKernel* const variant = kernel->variant;
      if (variant == nullptr) continue;
      EXPECT_EQ(std::count(table.begin(), table.end(), variant), 1);
      const auto packing = [](const MicroKernel& k) {
        return std::tuple(k.operands, k.needs, k.vectors, k.lanes, k.group, k.run, k.limit);
      };
      EXPECT_TRUE(packing(*kernel) == packing(*variant));
    }
  }
}

}  // namespace
}  // namespace skiff::testing
