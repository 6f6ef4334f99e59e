// Element-wise kernels on rows of float32, or of a type of stored_types.h.
#pragma once

#include <cstddef>

#include "kernels/elementwise.h"

namespace skiff {

struct Activation {
  UnaryKind kind = UnaryKind::identity;
  float alpha = 0;
  float beta = 0;

  static Activation of(const UnaryFunction& function) {
    return {function.kind, static_cast<float>(function.alpha), static_cast<float>(function.beta)};
  }
};

// An operand of `rows` rows. A stride of 0 repeats a row, and `repeats` one value along each row.
struct RowOperand {
  const void* data = nullptr;
  ptrdiff_t stride = 0;
  bool repeats = false;
};

// Two tables, so that a selective build can keep one alone.
struct UnaryKernels {
  // Every kind up to cos. y may be x.
  void (*unary)(const Activation& function, const void* x, void* y, size_t count);
};

struct BinaryKernels {
  // Every kind up to squared_difference. y is dense, and may be a dense operand.
  void (*binary)(BinaryKind kind, RowOperand a, RowOperand b, void* y, size_t rows, size_t length);
};

constexpr bool has_fast_kernel(UnaryKind kind) { return kind <= UnaryKind::cos; }
constexpr bool has_fast_kernel(BinaryKind kind) { return kind <= BinaryKind::squared_difference; }

}  // namespace skiff
