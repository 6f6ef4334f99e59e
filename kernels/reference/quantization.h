// Conversion between reals and quantized integers: real = scale * (q - zero_point).
#pragma once

#include "kernels/tensor_view.h"

namespace skiff {

// The tensor as [outer, length, inner], and which of its scales each element has.
struct ScaleLayout {
  enum class Kind { per_tensor, per_axis, blocked };
  Kind kind = Kind::per_tensor;
  int64_t outer = 1, length = 1, inner = 1;
  int64_t block = 1;  // blocked: the scales are [outer, ceil(length / block), inner]
};

struct IntegerRange {
  int64_t low = 0;
  int64_t high = 0;
};
// Of an integer type of up to 32 bits, or of its lowest `bits` bits where that is not 0.
IntegerRange range_of(DType type, int64_t bits = 0);

// The uint8 parameters that cover [low, high], which must include 0.
struct DynamicScale {
  float scale;
  uint8_t zero_point;
};
DynamicScale dynamic_scale(float low, float high);

namespace reference {

// Divides in the scale's type and rounds ties to even. NaN becomes the zero point.
void quantize(const ScaleLayout& layout, const TensorView& x, const TensorView& scale,
              const TensorView* zero_point, IntegerRange range, const TensorView& out);
void dequantize(const ScaleLayout& layout, const TensorView& x, const TensorView& scale,
                const TensorView* zero_point, const TensorView& out);

// Cuts `x` into `rows` equal parts, and gives each the parameters that its finite values need.
void dynamic_quantize(int64_t rows, const float* x, int64_t length, uint8_t* out, float* scales,
                      uint8_t* zero_points);

// Fields of `bits` bits, lowest first, each into a byte of `out`.
void unpack_bits(const uint8_t* packed, int bits, const TensorView& out);

}  // namespace reference
}  // namespace skiff
