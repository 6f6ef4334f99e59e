// Element-wise loops over dense operands of one type each. They are few on purpose:
// elementwise_lowering.h builds every other operation and type from them.
//
// The float32 kernels that the stores of other kernels share are in float_elementwise.h, so that a
// selective build can keep those and drop these.
#pragma once

#include <cstddef>

#include "kernels/element_type.h"
#include "kernels/elementwise.h"

namespace skiff {

// No loop reads more elements at a time.
inline constexpr size_t kLoopBlock = 64;
inline constexpr size_t kFillSlack = 64;

struct LoopOperand {
  const void* data = nullptr;
  size_t step = 1;  // or 0 for a constant, of which `data` holds kLoopBlock copies
};

// y may be an operand whose elements have the same size. A sole operand is never a constant.
using ElementLoop = void (*)(const LoopOperand* x, void* y, size_t count);

// Each of the first four returns null where there is no such loop.
struct TypedLoops {
  ElementLoop (*unary)(UnaryKind kind, DType type);
  ElementLoop (*binary)(BinaryKind kind, DType type);
  ElementLoop (*convert)(DType from, DType to);
  ElementLoop (*select)(size_t element_size);
  // Fills each row of y with one element of x. May write kFillSlack bytes past the end.
  void (*fill_rows)(size_t element_size, const void* x, size_t rows, size_t length, void* y);
};

// The float32 functions that UnaryKernels and BinaryKernels lack, or null.
struct MathLoops {
  ElementLoop (*unary)(UnaryKind kind);
  ElementLoop (*binary)(BinaryKind kind);
};

// For the loops, which cannot include the inline functions of platform/error.h.
[[noreturn]] void fail_on_zero_divisor();

}  // namespace skiff
