#include "kernels/simd/activation.h"
#include "kernels/simd/unary.h"

namespace skiff::SKIFF_ISA {
namespace {

template <bool kRepeats>
SKIFF_INLINE Vec operand(const Stored* row, size_t i, size_t count) {
  return kRepeats ? load_one(row) : load_first(row + i, count);
}

template <bool kLeftRepeats, bool kRightRepeats, class Function>
SKIFF_INLINE void zip_rows(RowOperand a, RowOperand b, Stored* y, size_t rows, size_t length,
                           const Function& function) {
  const Stored *left = stored(a.data), *right = stored(b.data);
  for (size_t row = 0; row < rows; ++row, left += a.stride, right += b.stride, y += length) {
    const auto value = [&](size_t i, size_t count = kLanes) __attribute__((always_inline)) {
      return function(operand<kLeftRepeats>(left, i, count),
                      operand<kRightRepeats>(right, i, count));
    };
    for (size_t i = fill_turns<larger<size_t>(kInterleaved, 2)>(y, length, value); i < length;
         i += kLanes)
      store_first(y + i, value(i, length - i), length - i);
  }
}

template <class Function>
void zip(RowOperand a, RowOperand b, Stored* y, size_t rows, size_t length,
         const Function& function) {
  if (b.repeats && !a.repeats) return zip_rows<false, true>(a, b, y, rows, length, function);
  if (a.repeats && !b.repeats) return zip_rows<true, false>(a, b, y, rows, length, function);
  zip_rows<false, false>(a, b, y, rows, length, function);  // both repeat only at length 1
}

void binary(BinaryKind kind, RowOperand a, RowOperand b, void* y, size_t rows, size_t length) {
  const auto apply = [&](const auto& function) { zip(a, b, stored(y), rows, length, function); };
  switch (kind) {
    case BinaryKind::add: return apply([](Vec u, Vec v) { return u + v; });
    case BinaryKind::sub: return apply([](Vec u, Vec v) { return u - v; });
    case BinaryKind::mul: return apply([](Vec u, Vec v) { return u * v; });
    case BinaryKind::div: return apply([](Vec u, Vec v) { return u / v; });
    // Of two zeros these give the second, as the reference does. But NEON puts -0 below +0.
    case BinaryKind::max: return apply([](Vec u, Vec v) { return u == u ? at_least(v, u) : u; });
    case BinaryKind::min: return apply([](Vec u, Vec v) { return u == u ? at_most(v, u) : u; });
    case BinaryKind::prelu: return apply([](Vec u, Vec v) { return u > Vec{} ? u : u * v; });
    default: return apply([](Vec u, Vec v) { return (u - v) * (u - v); });
  }
}

constexpr UnaryKernels kUnary{apply_unary};
constexpr BinaryKernels kBinary{binary};

}  // namespace

// The last, partial vector goes through the same code as the others, by way of the stack.
void apply_unary(const Activation& function, const void* from, void* to, size_t count) {
  const Stored* const x = stored(from);
  Stored* const y = stored(to);
  const size_t rest = count % kLanes, whole = count - rest;
  if (whole != 0) apply_to_vectors(function, x, y, whole);
  if (rest == 0) return;
  Stored spare[kLanes];
  store(spare, load_first(x + whole, rest));
  apply_to_vectors(function, spare, spare, kLanes);
  store_first(y + whole, load(spare), rest);
}

}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(UnaryKernels, kUnary)
SKIFF_STORED_TABLE(BinaryKernels, kBinary)
