// One operation in a fused element-wise expression.
#pragma once

#include <array>

#include "kernels/element_type.h"
#include "kernels/elementwise.h"
#include "kernels/loop_nest.h"

namespace skiff {

// A term computes what its node would: the result is rounded or wrapped to its type before the next
// term reads it.
struct ElementwiseTerm {
  enum class Op { unary, binary, select, cast };

  static constexpr int kMostInputs = LoopNest::kMostOperands;
  static constexpr int kMostTerms = 16;
  // An operand is an input's position, kMostInputs plus that of an earlier term, or one of these.
  static constexpr int kNone = -1;
  static constexpr int kAlpha = -2;  // the term's own numbers, as constants of `type`
  static constexpr int kBeta = -3;

  Op op = Op::unary;
  int kind = 0;  // a UnaryKind or a BinaryKind
  // What a cast gives, what a select chooses between, and else the type of the first operand.
  DType type = DType::f32;
  std::array<int, 3> operands = {kNone, kNone, kNone};
  double alpha = 0, beta = 0;

  UnaryFunction function() const { return {static_cast<UnaryKind>(kind), alpha, beta}; }
  BinaryKind binary_kind() const { return static_cast<BinaryKind>(kind); }
  double constant(int operand) const { return operand == kAlpha ? alpha : beta; }

  DType result_type() const {
    const bool gives_bool = (op == Op::unary && function().kind >= UnaryKind::logical_not) ||
                            (op == Op::binary && binary_kind() >= BinaryKind::equal);
    return gives_bool ? DType::boolean : type;
  }
  // Whether it divides integers, which fails on a zero.
  bool may_fail() const {
    const BinaryKind which = binary_kind();
    return op == Op::binary && !is_float(type) &&
           (which == BinaryKind::div ||
            (which >= BinaryKind::floor_div && which <= BinaryKind::trunc_mod));
  }
};

}  // namespace skiff
