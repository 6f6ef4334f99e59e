// The rarer float32 functions. Vectors compute the ordinary arguments, within a few units in the
// last place. A lane with a huge, infinite or otherwise special one is left to the C library.
#include "kernels/elementwise_loops.h"
#include "kernels/simd/doubles.h"
#include "kernels/simd/math.h"

#ifdef SKIFF_ISA_AVX512

// These functions are too rare to pay for another copy.
template <>
const skiff::MathLoops& skiff::kernel_table<skiff::MathLoops, skiff::Isa::avx512>() {
  return kernel_table<MathLoops, Isa::avx2>();
}

#else

namespace skiff::SKIFF_ISA {
namespace {

constexpr float kPi = 3.14159265F;
constexpr float kInfinity = __builtin_inff();

struct Estimate {
  Vec value;
  IntVec is_valid = ~IntVec{};
};

SKIFF_INLINE Vec floor(Vec x) { return round(x) > x ? round(x) - 1 : round(x); }

template <class... Rest>
SKIFF_INLINE Doubles double_polynomial(Doubles x, double highest, Rest... rest) {
  Doubles sum = Doubles{} + highest;
  ((sum = sum * x + rest), ...);
  return sum;
}

SKIFF_INLINE Estimate tangent(Vec x) {
  return {sine(x, 0) / sine(x, 0.5F), abs(x) <= kLargestAngle};
}

// The angle of the point (x, y), from the arctangent of a ratio of at most tan(pi / 8).
SKIFF_INLINE Vec angle(Vec y, Vec x) {
  const IntVec is_steep = abs(y) > abs(x);
  const Vec low = is_steep ? abs(x) : abs(y), high = is_steep ? abs(y) : abs(x);
  const IntVec is_diagonal = low > high * 0.41421356F;
  const Vec t =
      (is_diagonal ? low - high : low) / (is_diagonal ? low + high : (high == 0 ? splat(1) : high));
  const Vec tail = polynomial(t * t, 0.0806021252F, -0.138798217F, 0.199779236F, -0.333329552F);
  Vec result = fma(tail, t * t * t, t) + (is_diagonal ? splat(kPi / 4) : Vec{});
  result = is_steep ? kPi / 2 - result : result;
  return with_sign_of(bits_of(x) < 0 ? kPi - result : result, y);
}

SKIFF_INLINE Vec other_leg(Vec x) { return sqrt((1 - x) * (1 + x)); }
SKIFF_INLINE Estimate arcsine(Vec x) { return {angle(x, other_leg(x))}; }
SKIFF_INLINE Estimate arccosine(Vec x) { return {angle(other_leg(x), x)}; }
SKIFF_INLINE Estimate arctangent(Vec x) { return {angle(x, splat(1))}; }

SKIFF_INLINE Estimate arctangent2(Vec y, Vec x) {
  const Vec size = abs(x) + abs(y);
  const IntVec is_origin = ((bits_of(x) | bits_of(y)) & INT32_MAX) == 0;
  return {angle(y, x), ((size > 0x1p-100F) & (size < kInfinity)) | is_origin};
}

constexpr float kLargestExponent = 88;

SKIFF_INLINE Estimate hyperbolic_sine(Vec x) {
  const Vec e = exp_below_88(at_most(abs(x), splat(kLargestExponent)));
  const Vec series = x * polynomial(x * x, 1.0F / 362880, 1.0F / 5040, 1.0F / 120, 1.0F / 6, 1.0F);
  return {abs(x) < 1 ? series : with_sign_of((e - 1 / e) * 0.5F, x), abs(x) < kLargestExponent};
}

SKIFF_INLINE Estimate hyperbolic_cosine(Vec x) {
  const Vec e = exp_below_88(at_most(abs(x), splat(kLargestExponent)));
  return {(e + 1 / e) * 0.5F, abs(x) < kLargestExponent};
}

// ln(1 + x), for a finite x >= 0. The second term restores what the sum has rounded away.
SKIFF_INLINE Vec log_one_plus(Vec x) {
  const Vec sum = 1 + x;
  return log(sum) + (x - (sum - 1)) / sum;
}

constexpr float kLargestToSquare = 0x1p63F;

SKIFF_INLINE Estimate area_sine(Vec x) {
  const Vec y = log_one_plus(abs(x) + x * x / (1 + sqrt(fma(x, x, splat(1)))));
  return {with_sign_of(y, x), abs(x) < kLargestToSquare};
}

SKIFF_INLINE Estimate area_cosine(Vec x) {
  return {log_one_plus(x - 1 + sqrt((x - 1) * (x + 1))), (x > -1) & (x < kLargestToSquare)};
}

SKIFF_INLINE Estimate area_tangent(Vec x) {
  return {with_sign_of(0.5F * log_one_plus(2 * abs(x) / (1 - abs(x))), x), abs(x) < 1};
}

// e^(y ln x) in double, to 1e-9. So a power that a float can hold comes out exactly.
SKIFF_INLINE Estimate power(Vec x, Vec y) {
  constexpr double kLn2 = 0.6931471805599453;
  constexpr int32_t kBitsOfRootOfHalf = 0x3f3504f3;
  // |x| = m 2^n, with m between the square roots of 1/2 and 2, and ln m = 2 atanh(s).
  const IntVec bits = bits_of(abs(x));
  const IntVec above_root = bits - kBitsOfRootOfHalf;
  const IntVec n = above_root >> 23;
  const Doubles m = widen(from_bits((above_root & 0x7fffff) + kBitsOfRootOfHalf));
  const Doubles s = (m - 1) / (m + 1);
  const Doubles log_m =
      s * double_polynomial(s * s, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2.0);
  const Doubles exponent = widen(y) * (widen(to_float(n)) * kLn2 + log_m);

  const Vec octaves = narrow(exponent) * 1.44269504F;
  const Vec shifted = octaves + kExponentShifter;
  const Doubles r = exponent - widen(shifted - kExponentShifter) * kLn2;
  const Doubles rest = double_polynomial(r, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24,
                                         1.0 / 6, 0.5, 1.0, 1.0);
  const IntVec gives_zero = (bits == 0) & (y > 0);
  const Vec size = gives_zero ? Vec{} : narrow(rest) * power_of_two(shifted);

  const IntVec is_whole = round(y) == y;
  const IntVec is_odd = is_whole & (round(y * 0.5F) != y * 0.5F);
  const Vec value = ((x < 0) & ~is_whole) ? splat(__builtin_nanf("")) : size;
  const IntVec is_normal = (abs(x) >= 0x1p-126F) & (abs(x) < kInfinity);
  return {is_odd ? with_sign_of(value, x) : value, (is_normal & (abs(octaves) < 125)) | gives_zero};
}

// |a| = whole |b| + rest, exactly. The float quotient may have been rounded up to a whole number,
// which the product in double shows.
struct Division {
  Vec whole, rest;
  IntVec is_valid, rounds_down;  // the latter where the quotient is negative and not whole
};

SKIFF_INLINE Division divide(Vec a, Vec b) {
  const Vec guess = floor(abs(a) / abs(b));
  const Vec left = narrow(widen(abs(a)) - widen(guess) * widen(abs(b)));
  const Vec rest = left < 0 ? left + abs(b) : left;
  // Near the denormals, which some CPUs flush, a rest could be lost.
  const IntVec is_ordinary =
      (abs(b) > 0x1p-100F) & (abs(b) < kInfinity) & ((abs(a) > 0x1p-100F) | (bits_of(abs(a)) == 0));
  return {left < 0 ? guess - 1 : guess, rest, is_ordinary & (guess < 0x1p22F),
          (rest != 0) & ((bits_of(a) ^ bits_of(b)) < 0)};
}

SKIFF_INLINE Estimate floor_quotient(Vec a, Vec b) {
  const Division d = divide(a, b);
  return {with_sign_of(d.rounds_down ? d.whole + 1 : d.whole, a / b), d.is_valid};
}

SKIFF_INLINE Estimate truncated_rest(Vec a, Vec b) {
  const Division d = divide(a, b);
  return {with_sign_of(d.rest, a), d.is_valid};
}

SKIFF_INLINE Estimate floor_rest(Vec a, Vec b) {
  const Division d = divide(a, b);
  const Vec rest = with_sign_of(d.rest, a);
  return {d.rounds_down ? rest + b : rest, d.is_valid};
}

double exact_floor_quotient(double a, double b) { return __builtin_floor(a / b); }

double exact_floor_rest(double a, double b) {
  const double rest = __builtin_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

using Exact = double (*)(double, double);

[[gnu::noinline]] Vec repair(Estimate estimate, Vec a, Vec b, size_t count, Exact exact) {
  for (size_t lane = 0; lane < smaller(count, kLanes); ++lane) {
    if (estimate.is_valid[lane] == 0)
      estimate.value[lane] = static_cast<float>(exact(a[lane], b[lane]));
  }
  return estimate.value;
}

// One copy of the loop and its partial vectors serves all functions, which are long.
[[gnu::noinline]] void apply(const LoopOperand& left, const LoopOperand& right, void* y,
                             size_t count, Vec (*function)(Vec, Vec, size_t)) {
  for (size_t at = 0; at < count; at += kLanes) {
    const Vec a = load_first(static_cast<const float*>(left.data) + at * left.step, count - at);
    const Vec b = load_first(static_cast<const float*>(right.data) + at * right.step, count - at);
    store_first(static_cast<float*>(y) + at, function(a, b, count - at), count - at);
  }
}

SKIFF_INLINE Vec finish(const Estimate& estimate, Vec a, Vec b, size_t count, Exact exact) {
  const bool is_valid = max_lanes(estimate.is_valid ? Vec{} : splat(1)) == 0;
  return is_valid ? estimate.value : repair(estimate, a, b, count, exact);
}

#define SKIFF_LOOP(last_operand, estimate, exact)                               \
  [](const LoopOperand* x, void* y, size_t count) {                             \
    apply(x[0], x[last_operand], y, count, [](Vec a, Vec b, size_t lanes) {     \
      return finish(estimate, a, b, lanes,                                      \
                    [](double u, [[maybe_unused]] double v) { return exact; }); \
    });                                                                         \
  }

ElementLoop unary(UnaryKind kind) {
  switch (kind) {
    case UnaryKind::tan: return SKIFF_LOOP(0, tangent(a), __builtin_tan(u));
    case UnaryKind::asin: return SKIFF_LOOP(0, arcsine(a), __builtin_asin(u));
    case UnaryKind::acos: return SKIFF_LOOP(0, arccosine(a), __builtin_acos(u));
    case UnaryKind::atan: return SKIFF_LOOP(0, arctangent(a), __builtin_atan(u));
    case UnaryKind::sinh: return SKIFF_LOOP(0, hyperbolic_sine(a), __builtin_sinh(u));
    case UnaryKind::cosh: return SKIFF_LOOP(0, hyperbolic_cosine(a), __builtin_cosh(u));
    case UnaryKind::asinh: return SKIFF_LOOP(0, area_sine(a), __builtin_asinh(u));
    case UnaryKind::acosh: return SKIFF_LOOP(0, area_cosine(a), __builtin_acosh(u));
    case UnaryKind::atanh: return SKIFF_LOOP(0, area_tangent(a), __builtin_atanh(u));
    default: return nullptr;
  }
}

ElementLoop binary(BinaryKind kind) {
  using Kind = BinaryKind;
  switch (kind) {
    case Kind::pow: return SKIFF_LOOP(1, power(a, b), __builtin_pow(u, v));
    case Kind::floor_div: return SKIFF_LOOP(1, floor_quotient(a, b), exact_floor_quotient(u, v));
    case Kind::floor_mod: return SKIFF_LOOP(1, floor_rest(a, b), exact_floor_rest(u, v));
    case Kind::trunc_mod: return SKIFF_LOOP(1, truncated_rest(a, b), __builtin_fmod(u, v));
    case Kind::atan2: return SKIFF_LOOP(1, arctangent2(a, b), __builtin_atan2(u, v));
    default: return nullptr;
  }
}

#undef SKIFF_LOOP

constexpr MathLoops kLoops{unary, binary};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(MathLoops, kLoops)

#endif
