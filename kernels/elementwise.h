// The kinds of element-wise function. Their words, in the same order, are part of the file format.
#pragma once

namespace skiff {

enum class UnaryKind {
  identity,
  clamp,       // to [alpha, beta]; ReLU is a clamp
  leaky_relu,  // slope alpha
  elu,         // x > 0 ? x : alpha (e^x - 1)
  selu,        // beta * elu(x)
  celu,        // x > 0 ? x : alpha (e^(x / alpha) - 1)
  sigmoid,
  hard_sigmoid,  // clamp(alpha x + beta, 0, 1)
  hard_swish,    // x * hard_sigmoid(x)
  silu,
  gelu,
  gelu_tanh,
  mish,
  softplus,  // alpha x > beta ? x : ln(1 + e^(alpha x)) / alpha
  softsign,
  thresholded_relu,  // x > alpha ? x : 0
  shrink,            // |x| > alpha ? x - sign(x) beta : 0
  tanh,
  abs,
  neg,
  sign,
  square,
  ceil,
  floor,
  round,  // ties to even
  sqrt,
  rsqrt,
  reciprocal,
  exp,
  log,
  erf,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  bit_not,
  // These give bool.
  logical_not,
  is_nan,
  is_inf,
};

inline constexpr char kUnaryWords[] =
    "identity clamp leaky_relu elu selu celu sigmoid hard_sigmoid hard_swish silu gelu gelu_tanh "
    "mish softplus softsign thresholded_relu shrink tanh abs neg sign square ceil floor round sqrt "
    "rsqrt reciprocal exp log erf sin cos tan asin acos atan sinh cosh asinh acosh atanh bit_not "
    "logical_not is_nan is_inf";

struct UnaryFunction {
  UnaryKind kind = UnaryKind::identity;
  double alpha = 0;
  double beta = 0;
};

enum class BinaryKind {
  add,
  sub,
  mul,
  div,  // integers truncate
  max,  // a NaN wins
  min,
  prelu,  // a > 0 ? a : a * b
  squared_difference,
  pow,  // the exponent may be of another type
  floor_div,
  floor_mod,  // has the divisor's sign
  trunc_mod,  // has the dividend's sign
  atan2,
  bit_and,  // on bool these three are the logical operators
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // These give bool.
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
};

inline constexpr char kBinaryWords[] =
    "add sub mul div max min prelu squared_difference pow floor_div floor_mod trunc_mod atan2 "
    "bit_and bit_or bit_xor shift_left shift_right equal not_equal less less_equal greater "
    "greater_equal";

}  // namespace skiff
