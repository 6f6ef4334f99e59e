// How a key-value cache stores the row that one head has for one position.
//
// In float16 a value saturates at the largest finite one. In int8 the values are followed by their
// float32 scale, which is NaN if any of them is not finite. Decoding a row and encoding it again
// gives the same bytes, so a state can be saved as float32 and restored exactly.
#pragma once

#include "kernels/element_type.h"

namespace skiff {

// In elements of `type`.
[[gnu::always_inline]] constexpr int64_t stored_row_length(DType type, int64_t depth) {
  return type == DType::i8 ? depth + int64_t{sizeof(float)} : depth;
}

// Of an int8 row, from the bits of its largest magnitude. It has 16 significant bits, so that its
// product with any byte is exact.
[[gnu::always_inline]] inline float row_scale(int32_t peak_bits) {
  if (peak_bits >= 0x7f800000) return __builtin_nanf("");
  const float exact = __builtin_bit_cast(float, peak_bits) / 127;
  const auto scale = __builtin_bit_cast(float, __builtin_bit_cast(int32_t, exact) & ~0xff);
  return scale < 0x1p-100F ? 0 : scale;
}

// `type` is float16 or int8 in all of these.
struct CacheRowKernels {
  void (*encode)(DType type, size_t depth, const float* from, std::byte* to);
};

namespace reference {

// The float32 side need not be aligned.
void encode_row(DType type, size_t depth, const std::byte* from, std::byte* to);
void decode_row(DType type, size_t depth, const std::byte* from, std::byte* to);

}  // namespace reference
}  // namespace skiff
