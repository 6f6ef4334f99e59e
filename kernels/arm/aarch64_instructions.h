// Single instructions that stay in the order in which they are written. A core that runs in order
// needs that, and compilers spill a loop that uses every register when they may reorder it.
#pragma once

#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA::in_order {

// They take any vector type of 128 bits.
#define SKIFF_INSTRUCTION(name, text)                   \
  template <class V>                                    \
  SKIFF_INLINE V name(V a, V b) {                       \
    V result;                                           \
    asm volatile(text : "=w"(result) : "w"(a), "w"(b)); \
    return result;                                      \
  }
SKIFF_INSTRUCTION(add_floats, "fadd %0.4s, %1.4s, %2.4s")
SKIFF_INSTRUCTION(subtract_floats, "fsub %0.4s, %1.4s, %2.4s")
SKIFF_INSTRUCTION(multiply_floats, "fmul %0.4s, %1.4s, %2.4s")
SKIFF_INSTRUCTION(larger_floats, "fmax %0.4s, %1.4s, %2.4s")
SKIFF_INSTRUCTION(smaller_floats, "fmin %0.4s, %1.4s, %2.4s")
SKIFF_INSTRUCTION(zip_low_bytes, "zip1 %0.16b, %1.16b, %2.16b")
SKIFF_INSTRUCTION(zip_low_halves, "zip1 %0.8h, %1.8h, %2.8h")
SKIFF_INSTRUCTION(zip_high_halves, "zip2 %0.8h, %1.8h, %2.8h")
SKIFF_INSTRUCTION(even_halves, "uzp1 %0.8h, %1.8h, %2.8h")
#undef SKIFF_INSTRUCTION

template <class V>
SKIFF_INLINE V copy(V x) {
  V result;
  asm volatile("mov %0.16b, %1.16b" : "=w"(result) : "w"(x));
  return result;
}

SKIFF_INLINE void multiply_add(Vec& sum, Vec a, Vec b) {
  asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
}

// These move the pointer on by `step` bytes. GCC keeps a member in memory if it is an operand
// itself.
template <class V>
SKIFF_INLINE V load_8_bytes(const uint8_t*& from, size_t step) {
  V result;
  const uint8_t* at = from;
  asm volatile("ld1 {%0.8b}, [%1], %2" : "=w"(result), "+r"(at) : "r"(step));
  from = at;
  return result;
}

SKIFF_INLINE Vec load_floats(const float*& from, size_t step) {
  Vec result;
  const float* at = from;
  asm volatile("ld1 {%0.4s}, [%1], %2" : "=w"(result), "+r"(at) : "r"(step));
  from = at;
  return result;
}

SKIFF_INLINE void store_floats(float*& to, Vec x, size_t step) {
  float* at = to;
  asm volatile("st1 {%2.4s}, [%0], %3"
               : "+r"(at), "=m"(*reinterpret_cast<float(*)[kLanes]>(at))
               : "w"(x), "r"(step));
  to = at;
}

// Makes a rare case a branch, which costs less than selecting between its values and the others.
SKIFF_INLINE void as_branch() { asm volatile(""); }

}  // namespace skiff::SKIFF_ISA::in_order
