// The kernels for float16 and bfloat16 against the reference, on operands that end at guard pages.
#include <cstring>
#include <utility>

#include "kernels/gemm.h"
#include "kernels/stored_types.h"
#include "runtime/ops/channels.h"
#include "test/support/kernel_driver.h"

namespace skiff::testing {
namespace {

struct Variant {
  Precision precision;
  bool emulates;
};
constexpr Variant kVariants[] = {
    {Precision::float16, false}, {Precision::float16, true}, {Precision::bfloat16, false}};

// One node in 16 bits.
class NarrowCase : public Case {
 public:
  NarrowCase(unsigned seed, Variant variant) : Case(seed), type(storage_type(variant.precision)) {
    options.precision = variant.precision;
    options.emulates_float16 = variant.emulates;
    largest = {2, 7, 13};
    allow(1);
  }

  bool computes_narrow() const {
    return type == DType::f16 &&
           (options.emulates_float16 || includes(active_isa(), Isa::neonfp16));
  }
  // Each rounding is off by half a unit in the last place. The reference has one of its own.
  void allow(double roundings) {
    tolerance = (roundings + 1) * (type == DType::f16 ? 0x1p-11 : 0x1p-8);
  }
  // The errors of a sum in float16 add up as a random walk, within a block of at most 256 terms.
  void allow_sum(int64_t terms, double roundings = 1) {
    allow(roundings + (computes_narrow() ? std::sqrt(std::min<double>(terms, 256)) : 0));
  }

  TensorId data(const Shape& shape) { return varying(shape, type); }
  TensorId constant(const Shape& shape) { return weights(random.array(shape, -0.5, 0.5, type)); }
  // In float32, with values that packing does not change.
  TensorId exact_weights(const Shape& shape) {
    return weights(floats(shape, random.array(shape, -0.5, 0.5, type).values()));
  }
  // Around every width of vector and of panel.
  int64_t channels() { return random.one_of({1, 3, 4, 7, 8, 12, 16, 21, 24, 33, 40, 70}); }

  Attributes with_activation(Attributes attributes) {
    const std::string_view kind = pick("identity clamp leaky_relu hard_swish silu gelu tanh");
    attributes.set({"activation", kind});
    if (kind == "clamp")
      attributes.set({"alpha", -0.25}).set({"beta", random.chance() ? 1.5 : 1e38});
    // The sum is rounded first, and in float16 the function has roundings of its own.
    if (kind != "identity" && kind != "clamp") tolerance *= 2;
    return attributes;
  }
  void convolve(std::string_view op, TensorId x, const Shape& kernel, int64_t width,
                const Attributes& attributes) {
    const TensorId bias = maybe(constant({width}));
    this->op(
        op,
        {x, exact_weights(kernel), bias, op == "ConvFromPlanes" ? kAbsent : maybe(residual(type))},
        with_activation(attributes));
  }

  DType type;
};

void check(std::string_view name, unsigned cases, const std::function<void(NarrowCase&)>& build) {
  for (unsigned seed = 0; seed < cases && !::testing::Test::HasFailure(); ++seed) {
    NarrowCase c(seed, kVariants[seed % std::size(kVariants)]);
    build(c);
    SCOPED_TRACE(text(name, " in ", c.type, ", seed ", seed));
    const auto extents = [&] {
      return Extents{c.random.between(1, c.largest.n), c.random.between(1, c.largest.h),
                     c.random.between(1, c.largest.w)};
    };
    Driver driver(c, candidate_named(name), active_isa(), extents());
    ASSERT_TRUE(driver.fits());
    for (int shape = 0; shape < 2; ++shape) driver.expect_as_reference(extents());
  }
}

Attributes window(NarrowCase& c, int64_t kernel) {
  return {{"strides", c.random.between(1, 2)}, {"pads", kernel / 2}};
}

TEST(Precision, MatrixProducts) {
  check("gemm", 60, [](NarrowCase& c) {
    const bool is_long = c.random.chance(0.2), transposes = c.random.chance(0.3);
    const int64_t k = is_long ? c.random.one_of({97, 200, 531}) : c.channels();
    const int64_t n =
        !is_long && c.random.chance(0.3) ? c.random.one_of({128, 150, 300}) : c.channels();
    c.largest = {1, 1, c.random.one_of({1, 9, is_long ? 9 : 70})};
    c.allow_sum(k);
    c.op("MatMul",
         {c.data(transposes ? Shape{k, W} : Shape{W, k}), c.exact_weights({k, n}),
          c.maybe(c.constant({n})), c.maybe(c.residual(c.type))},
         c.with_activation({{"transpose_a", transposes}}));
  });
}

// Small whole numbers, whose sums are exact. The sizes pass a block of rows, of columns and of K,
// and the calls divide the product as threads would.
TEST(Precision, ProductsOfSeveralBlocksInAnyShares) {
  for (unsigned seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Random random(seed);
    const DType type = seed % 3 == 0 ? DType::f16 : DType::bf16;
    const GemmDriver gemm(active_isa(), type, native_operands(active_isa(), type));
    const int64_t m = random.one_of({1, 7, 65}), n = random.one_of({16, 48, 80, 144, 150});
    const int64_t k = random.one_of({0, 5, 32, m == 65 ? 6 : 401}),
                  c_row = n + random.between(0, 1);
    const auto whole = [&](DType of, const Shape& shape) {
      Array array(of, shape);
      for (int64_t at = 0; at < array.elements(); ++at)
        array.set_real(at, static_cast<double>(random.between(-2, 2)));
      return array;
    };
    const Array a = whole(type, {m, k}), b = whole(DType::f32, {k, n}), bias = whole(type, {n});
    const Array before = whole(type, {m, c_row}), c = Array::copy_of(before);
    const bool adds = random.chance(), clamps = random.chance();
    Gemm product{.m = static_cast<size_t>(m),
                 .n = static_cast<size_t>(n),
                 .k = static_cast<size_t>(k),
                 .a = a.data,
                 .a_row = static_cast<ptrdiff_t>(k),
                 .bias = bias.data,
                 .residual = adds ? c.data : nullptr,
                 .c = c.data,
                 .c_row = static_cast<ptrdiff_t>(c_row),
                 .activation = {clamps ? UnaryKind::clamp : UnaryKind::identity, -3, 9},
                 .last_panel = static_cast<size_t>(random.between(0, 2))};
    const Array packed(type, {static_cast<int64_t>(gemm.packed_floats(product.n, product.k))});
    gemm.pack(product.n, product.k, b.as<float>(), static_cast<ptrdiff_t>(n), 1, packed.data);
    product.b = packed.data;
    gemm.multiply(product);
    product.first_panel = std::exchange(product.last_panel, SIZE_MAX);
    gemm.multiply(product);

    const std::vector<double> left = a.values(), right = b.values();
    const Array expected = Array::copy_of(before);
    for (int64_t at = 0; at < m * n; ++at) {
      const int64_t row = at / n, column = at % n, place = row * c_row + column;
      double sum = bias.real(column) + (adds ? before.real(place) : 0);
      for (int64_t i = 0; i < k; ++i)
        sum += left[static_cast<size_t>(row * k + i)] * right[static_cast<size_t>(i * n + column)];
      expected.set_real(place, clamps ? std::clamp(sum, -3.0, 9.0) : sum);
    }
    EXPECT_TRUE(c.values() == expected.values()) << "seed " << seed;
  }
}

TEST(Precision, Convolutions) {
  check("conv_gemm", 45, [](NarrowCase& c) {
    const int64_t kernel = c.random.one_of({1, 1, 3}), groups = c.random.between(1, 2);
    const int64_t inputs = c.random.between(1, 12), outputs = groups * c.channels();
    c.allow_sum(kernel * kernel * inputs);
    c.convolve("Conv", c.data({N, H, W, groups * inputs}), {outputs, kernel, kernel, inputs},
               outputs, window(c, kernel).set({"groups", groups}));
  });
  check("conv_from_planes", 24, [](NarrowCase& c) {
    const int64_t outputs = c.channels();
    c.largest = {1, 3, 80};
    c.allow_sum(27, 3);  // it rounds its input too
    c.convolve("ConvFromPlanes", c.varying({N, 3, H, W}), {outputs, 3, 3, 3}, outputs,
               window(c, 3).set({"out_type", c.type}));
  });
  check("transposed_conv", 24, [](NarrowCase& c) {
    const int64_t kernel = c.random.between(2, 3), inputs = c.random.between(1, 9);
    const int64_t outputs = c.random.between(1, 20);
    c.largest = {1, 3, 30};
    c.allow_sum(4 * inputs, 2);
    c.convolve("ConvTranspose", c.data({N, H, W, inputs}), {inputs, kernel, kernel, outputs},
               outputs, {{"strides", 2}});
  });
  check("conv_of_channels", 30, [](NarrowCase& c) {
    const int64_t outputs = c.channels(), first = c.random.between(0, 3);
    c.allow_sum(6);
    c.op("ConvOfChannels",
         {c.data({N, H, W, 10}), c.exact_weights({outputs, 1, 1, 6}), c.constant({outputs}),
          c.maybe(c.data({N, H, W, c.random.between(1, outputs)}))},
         {{"first_channel", first}});
  });
}

TEST(Precision, Depthwise) {
  check("depthwise", 60, [](NarrowCase& c) {
    const int64_t kernel = c.random.one_of({3, 3, 5, 7}), channels = c.channels();
    c.largest = {1, 6, 22};
    c.allow_sum(kernel * kernel, 2);
    c.convolve("Conv", c.data({N, H, W, channels}), {channels, kernel, kernel, 1}, channels,
               window(c, kernel).set({"groups", channels}));
  });
}

// Weights, inputs and products are each rounded, and the output transform magnifies that.
TEST(Precision, Winograd) {
  for (const bool is_large : {false, true}) {
    check(is_large ? "winograd4" : "winograd2", 18, [&](NarrowCase& c) {
      if (is_large) {
        c.type = DType::f16;
        c.options.precision = Precision::float16;
      }
      const int64_t inputs = c.random.one_of({3, 8, 17}), outputs = c.channels();
      c.largest.n = 1;
      // In float16 arithmetic the sums and both transforms round at each step too.
      c.allow((is_large ? 20 : 5) * (c.computes_narrow() ? 2 : 1));
      c.convolve("Conv", c.data({N, H, W, inputs}), {outputs, 3, 3, inputs}, outputs,
                 {{"pads", 1}});
    });
  }
}

// An odd number of terms leaves half a pair of bfloat16.
TEST(Precision, WinogradInThreeDimensions) {
  check("winograd2", 9, [](NarrowCase& c) {
    const int64_t inputs = c.random.one_of({3, 5, 8}), outputs = c.random.one_of({7, 16, 70});
    c.largest = {1, 4, 5};
    c.allow(c.computes_narrow() ? 10 : 5);
    c.convolve("Conv", c.data({N, 3, H, W, inputs}), {outputs, 3, 3, 3, inputs}, outputs,
               {{"pads", 1}});
  });
}

TEST(Precision, PoolingAndResizing) {
  check("pool", 45, [](NarrowCase& c) {
    const int64_t kernel = c.random.one_of({3, 5});
    const bool is_max = c.random.chance();
    c.allow(is_max ? -1 : 2);
    Attributes attributes = c.random.chance(0.8)
                                ? window(c, kernel).set({"kernel", kernel})
                                : Attributes{{"output_extents", c.random.between(1, 2)}};
    c.op("Pool", {c.data({N, H, W, c.channels()})},
         attributes.set({"kind", is_max ? "max" : "average"}));
  });
  check("resize", 45, [](NarrowCase& c) {
    const std::string_view mode = c.pick("nearest linear cubic");
    const double scale = c.random.chance() ? 2 : 1.5;
    c.allow(mode == "nearest" ? -1 : (c.computes_narrow() ? 5 : 2));
    c.op("Resize",
         {c.data({N, H, W, c.random.one_of({1, 1, 3, 8, 21})}),
          c.weights(floats({4}, {1, scale, scale, 1}))},
         {{"mode", mode}});
  });
}

TEST(Precision, ReductionsAndNorms) {
  check("reduce", 30, [](NarrowCase& c) {
    const Shape axes[] = {{1, 2}, {3}, {0, 2}};
    c.reduce(c.pick("mean max"), c.data({N, H, W, c.random.one_of({3, 21, 70, 300})}),
             axes[c.random.between(0, 2)], true);
  });
  check("normalize_rows", 24, [](NarrowCase& c) {
    const int64_t length = c.channels();
    const bool has_residual = c.random.chance(), by_channel = c.random.chance(0.3);
    const Shape parameters = by_channel ? Shape{1, H, 1} : Shape{1, 1, length};
    c.allow(has_residual ? 3 : 1);
    c.op("Normalize",
         {c.data({N, H, length}), c.maybe(c.data(parameters)), c.maybe(c.data(parameters)),
          has_residual ? c.residual(c.type) : kAbsent},
         {{"epsilon", 0.1}});
  });
  check("normalize_columns", 15, [](NarrowCase& c) {
    const Shape parameters{1, 1, 1, 2 * c.channels()};
    c.op("Normalize",
         {c.data({N, H, W, parameters.back()}), c.constant(parameters), c.constant(parameters)},
         {{"epsilon", 0.1}, {"channel_axis", 3}, {"groups", 2}});
  });
}

TEST(Precision, Attention) {
  check("attention", 30, [](NarrowCase& c) {
    const int64_t depth = c.random.one_of({5, 16, 21});
    c.largest = {1, c.random.one_of({1, 40}), 20};
    c.op("Attention", {c.data({N, 2, H, depth}), c.data({N, 2, W, depth}), c.data({N, 2, W, depth}),
                       c.maybe(c.varying({H, W}))});
  });
}

TEST(Precision, Elementwise) {
  check("unary", 60, [](NarrowCase& c) {
    const double reach = c.random.chance() ? 3 : 14;
    c.allow(c.computes_narrow() ? 3 : 1);
    const auto values = [&c, reach](Extents e) {
      return c.random.array({e.h, e.w, 11}, -reach, reach, c.type);
    };
    c.unary(c.pick("leaky_relu hard_sigmoid hard_swish sigmoid silu gelu tanh mish abs"),
            c.varying(values));
  });
  // Each of these rounds once, as the reference does.
  check("binary", 45, [](NarrowCase& c) {
    Shape other{N, H, W, c.channels()};
    const TensorId x = c.data(other);
    for (int64_t& extent : other) extent = c.random.chance(0.3) ? 1 : extent;
    c.allow(-1);
    c.binary(c.pick("add sub mul max min prelu"), x, c.data(other));
  });
}

// Far from 0 these are x, 1 or 0, though x squared and e^-x overflow on the way.
TEST(Precision, ActivationsOfLargeValuesAndNan) {
  for (const DType type : {DType::f16, DType::bf16}) {
    const Array x(type, {9}), y(type, {9});
    const double values[] = {16, 300, 65280, -16, -300, -65280, INFINITY, NAN, 20};
    for (int64_t at = 0; at < x.elements(); ++at) x.set_real(at, values[at]);
    for (const UnaryKind kind : {UnaryKind::sigmoid, UnaryKind::silu, UnaryKind::gelu}) {
      fastest_kernels<UnaryKernels>(active_isa(), type).unary({kind}, x.data, y.data, 9);
      for (int64_t at = 0; at < x.elements(); ++at) {
        const double v = values[at], result = y.real(at);
        const double limit = v < 0 ? 0 : (kind == UnaryKind::sigmoid ? 1 : v);
        EXPECT_TRUE(std::isnan(v) ? std::isnan(result)
                                  : result == limit || std::abs(result - limit) < 1e-5)
            << type_name(type) << " function " << static_cast<int>(kind) << " of " << v << ": "
            << result;
      }
    }
  }
}

// Whichever bits of its payload are set.
TEST(Precision, ANanStaysOneWhenRounded) {
  const uint32_t nans[] = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff};
  const Array wide(DType::f32, {std::size(nans)});
  std::memcpy(wide.data, nans, sizeof nans);
  for (const DType type : {DType::f16, DType::bf16}) {
    const Array narrow(type, wide.shape);
    narrow_kernels<ConversionKernels>(active_isa(), type)
        .narrow(1, std::size(nans), wide.as<float>(), 0, narrow.data, 0);
    for (const double value : narrow.values()) EXPECT_TRUE(std::isnan(value)) << type_name(type);
  }
}

// A maximum keeps NaN and the infinities, and the sum behind a mean does not overflow.
TEST(Precision, PoolingOfLargeValuesAndNan) {
  check("pool", 18, [](NarrowCase& c) {
    const bool is_max = c.random.chance();
    const auto values = [&c, is_max](Extents e) {
      Array x = c.random.array({1, e.h, e.w, 11}, 40000, 60000, c.type);
      for (int64_t at = 0; is_max && at < x.elements(); at += 2) x.set_real(at, -INFINITY);
      for (const double odd : {NAN, INFINITY})
        x.set_real(c.random.between(0, x.elements() - 1), odd);
      return x;
    };
    c.allow(is_max ? -1 : 2);
    c.op("Pool", {c.varying(values)},
         window(c, 5).set({"kernel", 5}).set({"kind", is_max ? "max" : "average"}));
  });
}

// Against the scalar conversions: every value, and the ties between neighbours.
TEST(Precision, ConversionsRoundToNearestEven) {
  constexpr size_t kValues = 1 << 16;
  for (const DType type : {DType::f16, DType::bf16}) {
    const ConversionKernels& convert = narrow_kernels<ConversionKernels>(active_isa(), type);
    const Array all(type, {kValues}), wide(DType::f32, {kValues}), back(type, {kValues});
    for (size_t bits = 0; bits < kValues; ++bits)
      all.as<uint16_t>()[bits] = static_cast<uint16_t>(bits);
    convert.widen(1, kValues, all.data, 0, wide.as<float>(), 0);
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    for (int64_t at = 0; at < all.elements(); ++at)
      ASSERT_TRUE(same(wide.real(at), all.real(at))) << at;

    for (const double share : {0.49, 0.5, 0.51}) {
      for (int64_t at = 0; at + 1 < all.elements(); ++at) {
        const double step = std::isinf(all.real(at + 1)) ? all.real(at) - all.real(at - 1)
                                                         : all.real(at + 1) - all.real(at);
        const double value = all.real(at) + share * step;
        // Some CPUs take a denormal float32 for 0.
        wide.set_real(at, std::abs(value) < 0x1p-126 ? 0 : value);
      }
      convert.narrow(1, kValues, wide.as<float>(), 0, back.data, 0);
      const Array expected(type, {kValues});
      convert_elements(DType::f32, wide.data, type, expected.data, kValues);
      for (int64_t at = 0; at < all.elements(); ++at)
        ASSERT_TRUE(same(back.real(at), expected.real(at))) << wide.real(at);
    }
  }
}

// In one running sum, a quarter would be lost once that has reached 512.
TEST(Precision, ALongSumInFloat16GoesOnGrowing) {
  constexpr int64_t kTerms = 8192;
  TestGraph g;
  const TensorId x = g.feed(floats({3, kTerms}, std::vector<double>(3 * kTerms, 1)));
  g.output(
      g.op("MatMul", {x, g.weights(floats({kTerms, 8}, std::vector<double>(8 * kTerms, 0.25)))}));
  Options options;
  options.precision = Precision::float16;
  options.emulates_float16 = true;
  EXPECT_EQ(g.run(options).outputs[0].values(), std::vector<double>(24, kTerms / 4.0));
}

}  // namespace
}  // namespace skiff::testing
