// Every unary function that has a fast kernel, in float32.
#include "kernels/simd/unary.h"

#include "kernels/simd/doubles.h"
#include "kernels/simd/math.h"

namespace skiff::SKIFF_ISA {
namespace {

// Only the activations that whole networks are built on are worth the code.
constexpr size_t interleaved(UnaryKind kind) {
  using Kind = UnaryKind;
  const bool is_common = kind == Kind::clamp || kind == Kind::leaky_relu ||
                         kind == Kind::hard_swish || kind == Kind::sigmoid || kind == Kind::silu ||
                         kind == Kind::gelu || kind == Kind::gelu_tanh;
  return is_common ? kInterleaved : 1;
}

// Up to here, the multiple of pi below has at most 27 bits.
constexpr float kLargestAngleInDouble = 0x1p27F;

// As sine(), with the reduction in double: the first part of pi has 26 bits.
SKIFF_INLINE Vec sine_of_large(Vec x, float half_turns) {
  constexpr double kShifter = 0x1.8p52;
  const Doubles whole = widen(x) * 0.3183098861837907 + double{half_turns} + kShifter - kShifter;
  const Doubles n = whole - double{half_turns};
  const Vec y = sine(narrow(widen(x) - n * 0x1.921fb5p1 - n * 0x1.110b4611a6263p-25), 0);
  return (__builtin_convertvector(whole, IntVec) & 1) != 0 ? -y : y;
}

// An angle too large for one method passes through it unchanged. The last is the C library.
void sine_or_cosine(bool is_cosine, const float* x, float* y, size_t count) {
  const float half_turns = is_cosine ? 0.5F : 0;
  Vec any_large{};
  map(
      x, y, count, [&](Vec v) __attribute__((always_inline)) {
        const auto is_large = abs(v) > kLargestAngle;
        any_large = is_large ? splat(1) : any_large;
        return is_large ? v : sine(v, half_turns);
      });
  if (max_lanes(any_large) == 0) return;
  any_large = Vec{};
  map(
      y, y, count, [&](Vec v) __attribute__((always_inline)) {
        any_large = abs(v) > kLargestAngleInDouble ? splat(1) : any_large;
        const IntVec is_mine = (abs(v) > kLargestAngle) & (abs(v) <= kLargestAngleInDouble);
        return is_mine ? sine_of_large(is_mine ? v : Vec{}, half_turns) : v;
      });
  if (max_lanes(any_large) == 0) return;
  for (size_t i = 0; i < count; ++i) {
    if (__builtin_fabsf(y[i]) > kLargestAngle)
      y[i] = is_cosine ? __builtin_cosf(y[i]) : __builtin_sinf(y[i]);
  }
}

}  // namespace

void apply_to_vectors(const Activation& function, const float* x, float* y, size_t count) {
  const Vec alpha = splat(function.alpha);
  const Vec beta = splat(function.beta);
  const Vec zero{};
  const Vec one = splat(1);
#define SKIFF_CASE(kind, result)              \
  case UnaryKind::kind:                       \
    return map<interleaved(UnaryKind::kind)>( \
        x, y, count, [=](Vec v) __attribute__((always_inline)) { return result; })
  switch (function.kind) {
    SKIFF_CASE(clamp, clamp(v, alpha, beta));
    SKIFF_CASE(leaky_relu, v > 0 ? v : v * alpha);
    SKIFF_CASE(elu, v > 0 ? v : alpha * expm1_negative(at_most(v, zero)));
    SKIFF_CASE(selu, beta * (v > 0 ? v : alpha * expm1_negative(at_most(v, zero))));
    SKIFF_CASE(celu, v > 0 ? v : alpha * expm1_negative(at_most(v / alpha, splat(88))));
    SKIFF_CASE(sigmoid, sigmoid(v));
    SKIFF_CASE(hard_sigmoid, clamp(fma(v, alpha, beta), zero, one));
    SKIFF_CASE(hard_swish, v * clamp(fma(v, alpha, beta), zero, one));
    SKIFF_CASE(silu, v / (1 + exp_below_88(at_most(-v, splat(88)))));
    SKIFF_CASE(gelu, gelu(v));
    SKIFF_CASE(gelu_tanh, v * sigmoid(v * polynomial(v * v, 0.0713548163F, 1.59576912F)));
    SKIFF_CASE(mish, v * tanh(softplus(v)));
    SKIFF_CASE(softplus, v * alpha > beta ? v : softplus(v * alpha) / alpha);
    SKIFF_CASE(softsign, v / (1 + abs(v)));
    SKIFF_CASE(thresholded_relu, v > alpha ? v : zero);
    SKIFF_CASE(shrink, v < -alpha ? v + beta : (v > alpha ? v - beta : zero));
    SKIFF_CASE(tanh, tanh(v));
    SKIFF_CASE(abs, abs(v));
    SKIFF_CASE(neg, -v);
    SKIFF_CASE(sign, v > 0 ? one : (v < 0 ? -one : v));
    SKIFF_CASE(square, v * v);
    SKIFF_CASE(ceil, with_sign_of(round(v) < v ? round(v) + 1 : round(v), v));
    SKIFF_CASE(floor, round(v) > v ? round(v) - 1 : round(v));
    SKIFF_CASE(round, round(v));
    SKIFF_CASE(sqrt, sqrt(v));
    SKIFF_CASE(rsqrt, 1 / sqrt(v));
    SKIFF_CASE(reciprocal, 1 / v);
    SKIFF_CASE(exp, exp(v));
    SKIFF_CASE(log, log(v));
    SKIFF_CASE(erf, erf(v));
    case UnaryKind::sin:
    case UnaryKind::cos: return sine_or_cosine(function.kind == UnaryKind::cos, x, y, count);
    default: __builtin_memmove(y, x, count * sizeof(float));
  }
#undef SKIFF_CASE
}

}  // namespace skiff::SKIFF_ISA
