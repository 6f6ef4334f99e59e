// In 16 bits, only the activations that whole networks are built on have loops of their own.
#include "kernels/simd/unary.h"

#ifdef SKIFF_ISA_NEONFP16
#include "kernels/arm/neonfp16_math.h"
#else
#include "kernels/simd/math.h"
#endif

namespace skiff::SKIFF_ISA {
namespace {

[[gnu::noinline]] void by_way_of_float32(const Activation& function, const Stored* x, Stored* y,
                                         size_t count) {
  constexpr size_t kPiece = 512;
  const ConversionKernels& convert = narrow_kernels<ConversionKernels>(kFeatures, kStorage);
  const UnaryKernels& wide = kernel_table<UnaryKernels, vector_isa(kFeatures)>();
  alignas(64) float piece[kPiece];
  for (size_t at = 0; at < count; at += kPiece) {
    const size_t length = smaller(kPiece, count - at);
    convert.widen(1, length, x + at, 0, piece, 0);
    wide.unary(function, piece, piece, length);
    convert.narrow(1, length, piece, 0, y + at, 0);
  }
}

}  // namespace

void apply_to_vectors(const Activation& function, const Stored* x, Stored* y, size_t count) {
  const Vec alpha = splat(function.alpha), beta = splat(function.beta), zero{}, one = splat(1);
#define SKIFF_CASE(kind, result) \
  case UnaryKind::kind:          \
    return map<kInterleaved>(    \
        x, y, count, [=](Vec v) __attribute__((always_inline)) { return result; })
#ifdef SKIFF_ISA_NEONFP16
  const Sigmoid sigmoid;
  // x sigmoid(x p(x^2)) is within 3e-5 of GELU. Beyond the bound, p would turn around.
  const Vec bound = splat(50), p2 = splat(-0.000703F), p1 = splat(0.07401F), p0 = splat(1.59502F);
  const auto gelu = [=](Vec v) __attribute__((always_inline)) {
    const Vec square = at_most(v * v, bound);
    return v * sigmoid(v * fma(fma(square, p2, p1), square, p0));
  };
#endif
  switch (function.kind) {
    SKIFF_CASE(clamp, clamp(v, alpha, beta));
    SKIFF_CASE(leaky_relu, v > zero ? v : v * alpha);
    SKIFF_CASE(hard_sigmoid, clamp(fma(v, alpha, beta), zero, one));
    SKIFF_CASE(hard_swish, v * clamp(fma(v, alpha, beta), zero, one));
    SKIFF_CASE(sigmoid, sigmoid(v));
    SKIFF_CASE(silu, v * sigmoid(v));
    SKIFF_CASE(gelu, gelu(v));
    default: return by_way_of_float32(function, x, y, count);
  }
#undef SKIFF_CASE
}

}  // namespace skiff::SKIFF_ISA
