#include "kernels/reference/elementwise.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "kernels/loop_nest.h"
#include "platform/error.h"

namespace skiff::reference {
namespace {

constexpr int64_t kChunk = 128;

double clamp(double x, double low, double high) {
  const double raised = x < low ? low : x;
  return raised > high ? high : raised;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double log_one_plus_exp(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

// Integers travel as int64_t and wrap. Only uint64 has values that this reads as negative.
struct IntegerMath {
  bool is_unsigned;

  static uint64_t bits(int64_t x) { return static_cast<uint64_t>(x); }
  static int64_t wrap(uint64_t x) { return static_cast<int64_t>(x); }
  bool less(int64_t a, int64_t b) const { return is_unsigned ? bits(a) < bits(b) : a < b; }

  int64_t quotient(int64_t a, int64_t b) const {
    if (b == 0) fail(Status::run_failed, "integer division by zero");
    if (is_unsigned) return wrap(bits(a) / bits(b));
    return b == -1 ? wrap(0 - bits(a)) : a / b;
  }
  int64_t remainder(int64_t a, int64_t b) const {
    return wrap(bits(a) - bits(quotient(a, b)) * bits(b));
  }
  bool rounded_up(int64_t a, int64_t b) const {
    return remainder(a, b) != 0 && less(a, 0) != less(b, 0);
  }
  int64_t power(int64_t base, int64_t exponent) const {
    if (less(exponent, 0) && base != 1 && base != -1) return 0;
    uint64_t result = 1;
    for (uint64_t factor = bits(base), rest = bits(exponent); rest != 0; rest >>= 1) {
      if ((rest & 1) != 0) result *= factor;
      factor *= factor;
    }
    return wrap(result);
  }

  int64_t apply(const UnaryFunction& function, int64_t x) const {
    const double real = is_unsigned ? static_cast<double>(bits(x)) : static_cast<double>(x);
    switch (function.kind) {
      case UnaryKind::abs: return less(x, 0) ? wrap(0 - bits(x)) : x;
      case UnaryKind::neg: return wrap(0 - bits(x));
      case UnaryKind::square: return wrap(bits(x) * bits(x));
      case UnaryKind::bit_not: return ~x;
      default: break;
    }
    // A result equal to the argument keeps the digits that a double cannot hold.
    const double result = reference::apply(function, real);
    int64_t y = x;
    if (result != real) store_elements(DType::i64, &result, 1, &y);
    return y;
  }

  int64_t apply(BinaryKind kind, int64_t a, int64_t b) const {
    switch (kind) {
      case BinaryKind::add: return wrap(bits(a) + bits(b));
      case BinaryKind::sub: return wrap(bits(a) - bits(b));
      case BinaryKind::mul: return wrap(bits(a) * bits(b));
      case BinaryKind::div: return quotient(a, b);
      case BinaryKind::max: return less(a, b) ? b : a;
      case BinaryKind::min: return less(b, a) ? b : a;
      case BinaryKind::prelu: return less(a, 0) ? wrap(bits(a) * bits(b)) : a;
      case BinaryKind::squared_difference: return power(wrap(bits(a) - bits(b)), 2);
      case BinaryKind::pow: return power(a, b);
      case BinaryKind::floor_div: return quotient(a, b) - (rounded_up(a, b) ? 1 : 0);
      case BinaryKind::floor_mod: return remainder(a, b) + (rounded_up(a, b) ? b : 0);
      case BinaryKind::trunc_mod: return remainder(a, b);
      case BinaryKind::bit_and: return a & b;
      case BinaryKind::bit_or: return a | b;
      case BinaryKind::bit_xor: return a ^ b;
      case BinaryKind::shift_left: return bits(b) < 64 ? wrap(bits(a) << b) : 0;
      case BinaryKind::shift_right:
        if (bits(b) >= 64) return less(a, 0) ? -1 : 0;
        return is_unsigned ? wrap(bits(a) >> b) : a >> b;
      case BinaryKind::equal: return a == b;
      case BinaryKind::not_equal: return a != b;
      case BinaryKind::less: return less(a, b);
      case BinaryKind::less_equal: return !less(b, a);
      case BinaryKind::greater: return less(b, a);
      case BinaryKind::greater_equal: return !less(a, b);
      case BinaryKind::atan2: break;  // refused by the shape rule
    }
    return 0;
  }
};

template <class Wide, class Function>
void map(const TensorView& x, const TensorView& y, const Function& function) {
  Wide chunk[kChunk];
  for (int64_t first = 0, total = y.elements(); first < total; first += kChunk) {
    const auto count = static_cast<size_t>(std::min(kChunk, total - first));
    load_elements(x.type, x.address(first), count, chunk);
    for (size_t i = 0; i < count; ++i) chunk[i] = function(chunk[i]);
    store_elements(y.type, chunk, count, y.address(first));
  }
}

template <class Wide>
void load_or_repeat(const TensorView& x, int64_t index, int64_t step, size_t count, Wide* to) {
  load_elements(x.type, x.address(index), step == 0 ? 1 : count, to);
  if (step == 0) std::fill_n(to + 1, count - 1, to[0]);
}

template <class Wide, class Function>
void zip(const TensorView& a, const TensorView& b, const TensorView& y, const Function& function) {
  const LoopNest nest(y.shape,
                      {broadcast_strides(a.shape, y.shape), broadcast_strides(b.shape, y.shape)});
  const int64_t length = nest.row_length();
  Wide left[kChunk];
  Wide right[kChunk];
  for (int64_t row = 0, rows = nest.rows(); row < rows; ++row) {
    const LoopNest::Offsets offsets = nest.row_offsets(row);
    for (int64_t first = 0; first < length; first += kChunk) {
      const auto count = static_cast<size_t>(std::min(kChunk, length - first));
      load_or_repeat(a, offsets[0] + first * nest.step(0), nest.step(0), count, left);
      load_or_repeat(b, offsets[1] + first * nest.step(1), nest.step(1), count, right);
      for (size_t i = 0; i < count; ++i) left[i] = function(left[i], right[i]);
      store_elements(y.type, left, count, y.address(row * length + first));
    }
  }
}

}  // namespace

double apply(const UnaryFunction& function, double x) {
  const double alpha = function.alpha;
  const double beta = function.beta;
  switch (function.kind) {
    case UnaryKind::identity: return x;
    case UnaryKind::clamp: return clamp(x, alpha, beta);
    case UnaryKind::leaky_relu: return x > 0 ? x : alpha * x;
    case UnaryKind::elu: return x > 0 ? x : alpha * std::expm1(x);
    case UnaryKind::selu: return beta * (x > 0 ? x : alpha * std::expm1(x));
    case UnaryKind::celu: return x > 0 ? x : alpha * std::expm1(x / alpha);
    case UnaryKind::sigmoid: return sigmoid(x);
    case UnaryKind::hard_sigmoid: return clamp(alpha * x + beta, 0, 1);
    case UnaryKind::hard_swish: return x * clamp(alpha * x + beta, 0, 1);
    case UnaryKind::silu: return x * sigmoid(x);
    case UnaryKind::gelu: return x * 0.5 * std::erfc(-x / std::numbers::sqrt2);
    case UnaryKind::gelu_tanh:
      return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    case UnaryKind::mish: return x * std::tanh(log_one_plus_exp(x));
    case UnaryKind::softplus: return alpha * x > beta ? x : log_one_plus_exp(alpha * x) / alpha;
    case UnaryKind::softsign: return x / (1 + std::abs(x));
    case UnaryKind::thresholded_relu: return x > alpha ? x : 0;
    case UnaryKind::shrink: return x < -alpha ? x + beta : (x > alpha ? x - beta : 0);
    case UnaryKind::tanh: return std::tanh(x);
    case UnaryKind::abs: return std::abs(x);
    case UnaryKind::neg: return -x;
    case UnaryKind::sign: return x > 0 ? 1 : (x < 0 ? -1 : x);
    case UnaryKind::square: return x * x;
    case UnaryKind::ceil: return std::ceil(x);
    case UnaryKind::floor: return std::floor(x);
    case UnaryKind::round: return std::nearbyint(x);
    case UnaryKind::sqrt: return std::sqrt(x);
    case UnaryKind::rsqrt: return 1 / std::sqrt(x);
    case UnaryKind::reciprocal: return 1 / x;
    case UnaryKind::exp: return std::exp(x);
    case UnaryKind::log: return std::log(x);
    case UnaryKind::erf: return std::erf(x);
    case UnaryKind::sin: return std::sin(x);
    case UnaryKind::cos: return std::cos(x);
    case UnaryKind::tan: return std::tan(x);
    case UnaryKind::asin: return std::asin(x);
    case UnaryKind::acos: return std::acos(x);
    case UnaryKind::atan: return std::atan(x);
    case UnaryKind::sinh: return std::sinh(x);
    case UnaryKind::cosh: return std::cosh(x);
    case UnaryKind::asinh: return std::asinh(x);
    case UnaryKind::acosh: return std::acosh(x);
    case UnaryKind::atanh: return std::atanh(x);
    case UnaryKind::logical_not: return x == 0;
    case UnaryKind::is_nan: return std::isnan(x);
    case UnaryKind::is_inf: return std::isinf(x);
    case UnaryKind::bit_not: break;  // refused by the shape rule
  }
  return x;
}

double apply(BinaryKind kind, double a, double b) {
  switch (kind) {
    case BinaryKind::add: return a + b;
    case BinaryKind::sub: return a - b;
    case BinaryKind::mul: return a * b;
    case BinaryKind::div: return a / b;
    case BinaryKind::max: return a > b || std::isnan(a) ? a : b;
    case BinaryKind::min: return a < b || std::isnan(a) ? a : b;
    case BinaryKind::prelu: return a > 0 ? a : a * b;
    case BinaryKind::squared_difference: return (a - b) * (a - b);
    case BinaryKind::pow: return std::pow(a, b);
    case BinaryKind::floor_div: return std::floor(a / b);
    case BinaryKind::floor_mod: {
      const double rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case BinaryKind::trunc_mod: return std::fmod(a, b);
    case BinaryKind::atan2: return std::atan2(a, b);
    case BinaryKind::equal: return a == b;
    case BinaryKind::not_equal: return a != b;
    case BinaryKind::less: return a < b;
    case BinaryKind::less_equal: return a <= b;
    case BinaryKind::greater: return a > b;
    case BinaryKind::greater_equal: return a >= b;
    default: return a;  // the shape rule refuses bit operations on floats
  }
}

void unary(const UnaryFunction& function, const TensorView& x, const TensorView& y) {
  if (is_float(x.type)) return map<double>(x, y, [&](double v) { return apply(function, v); });
  const IntegerMath math{is_unsigned(x.type)};
  map<int64_t>(x, y, [&](int64_t v) { return math.apply(function, v); });
}

void binary(BinaryKind kind, const TensorView& a, const TensorView& b, const TensorView& y) {
  if (is_float(a.type) || is_float(b.type)) {
    return zip<double>(a, b, y, [&](double u, double v) { return apply(kind, u, v); });
  }
  const IntegerMath math{is_unsigned(a.type)};
  zip<int64_t>(a, b, y, [&](int64_t u, int64_t v) { return math.apply(kind, u, v); });
}

void select(const TensorView& condition, const TensorView& a, const TensorView& b,
            const TensorView& y) {
  const LoopNest nest(
      y.shape, {broadcast_strides(condition.shape, y.shape), broadcast_strides(a.shape, y.shape),
                broadcast_strides(b.shape, y.shape)});
  const int64_t length = nest.row_length();
  const int64_t steps[] = {nest.step(0), nest.step(1), nest.step(2)};
  // With a constant size, each copy is one move.
  const auto choose = [&](int64_t size) __attribute__((always_inline)) {
    std::byte* target = y.as<std::byte>();
    for (int64_t row = 0, rows = nest.rows(); row < rows; ++row) {
      const LoopNest::Offsets offsets = nest.row_offsets(row);
      const uint8_t* const flags = condition.as<uint8_t>() + offsets[0];
      const std::byte* const if_true = a.address(offsets[1]);
      const std::byte* const if_false = b.address(offsets[2]);
      for (int64_t i = 0; i < length; ++i, target += size) {
        const std::byte* source = flags[i * steps[0]] != 0 ? if_true + i * steps[1] * size
                                                           : if_false + i * steps[2] * size;
        std::memmove(target, source, static_cast<size_t>(size));
      }
    }
  };
  if (element_size(y.type) == 4) return choose(4);
  choose(static_cast<int64_t>(element_size(y.type)));
}

void Epilogue::store(double sum, int64_t channel, int64_t index, const TensorView& y) const {
  if (bias != nullptr) sum += bias->real(channel);
  if (residual != nullptr) sum += residual->real(index);
  y.set_real(index, apply(activation, sum));
}

}  // namespace skiff::reference
