// Single instructions that stay in the order in which they are written. A core that runs in order
// needs that, and compilers spill a loop that uses every register when they may reorder it.
//
// Operands are copies, since GCC keeps a member in memory if it is one itself.
#pragma once

#include "kernels/simd/unrolled.h"

// The lanes of a Vec.
#ifdef SKIFF_ISA_NEONFP16
#define SKIFF_LANES ".8h"
#else
#include "kernels/simd/integer_vector.h"
#define SKIFF_LANES ".4s"
#endif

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
SKIFF_INSTRUCTION(larger_floats, "fmax %0" SKIFF_LANES ", %1" SKIFF_LANES ", %2" SKIFF_LANES)
SKIFF_INSTRUCTION(smaller_floats, "fmin %0" SKIFF_LANES ", %1" SKIFF_LANES ", %2" SKIFF_LANES)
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
  asm volatile("fmla %0" SKIFF_LANES ", %1" SKIFF_LANES ", %2" SKIFF_LANES
               : "+w"(sum)
               : "w"(a), "w"(b));
}

SKIFF_INLINE void finish_stores() { asm volatile("" : : : "memory"); }

// Loads of 16, 8, 4 and 2 bytes, which clear the rest of the register. The compiler does not know
// what they read, so call finish_stores() if this file's code has written it.
#define SKIFF_LOAD(name, text)                                    \
  template <class V>                                              \
  SKIFF_INLINE void name(V& to, const void* from, ptrdiff_t at) { \
    V loaded;                                                     \
    asm volatile(text : "=w"(loaded) : "r"(from), "r"(at));       \
    to = loaded;                                                  \
  }
SKIFF_LOAD(load_whole, "ldr %q0, [%1, %2]")
SKIFF_LOAD(load_low, "ldr %d0, [%1, %2]")
SKIFF_LOAD(load_lane, "ldr %s0, [%1, %2]")
SKIFF_LOAD(load_half_lane, "ldr %h0, [%1, %2]")
#undef SKIFF_LOAD

SKIFF_INLINE void load_high(uint64_t& to, const void* from, ptrdiff_t at) {
  uint64_t loaded = 0;
  asm volatile("ldr %0, [%1, %2]" : "=r"(loaded) : "r"(from), "r"(at));
  to = loaded;
}

// The same at a constant distance.
template <int kAt, class V>
SKIFF_INLINE void load_whole(V& to, const void* from) {
  V loaded;
  asm volatile("ldr %q0, [%1, %2]" : "=w"(loaded) : "r"(from), "i"(kAt));
  to = loaded;
}

template <int kAt, class V>
SKIFF_INLINE void load_two(V& first, V& second, const void* from) {
  V one, other;
  asm volatile("ldp %q0, %q1, [%2, %3]" : "=w"(one), "=w"(other) : "r"(from), "i"(kAt));
  first = one;
  second = other;
}

template <int kAt, class V>
SKIFF_INLINE void load_low(V& to, const void* from) {
  V loaded;
  asm volatile("ldr %d0, [%1, %2]" : "=w"(loaded) : "r"(from), "i"(kAt));
  to = loaded;
}

template <int kAt>
SKIFF_INLINE void load_high(uint64_t& to, const void* from) {
  uint64_t loaded = 0;
  asm volatile("ldr %0, [%1, %2]" : "=r"(loaded) : "r"(from), "i"(kAt));
  to = loaded;
}

// Completes a vector from load_low() with what load_high() gave.
template <class V>
SKIFF_INLINE void insert_high(V& to, uint64_t high) {
  V whole = to;
  asm volatile("ins %0.d[1], %1" : "+w"(whole) : "r"(high));
  to = whole;
}

template <class T>
SKIFF_INLINE void advance(T& position, ptrdiff_t bytes) {
  T moved = position;
  asm volatile("add %0, %0, %1" : "+r"(moved) : "rI"(bytes));
  position = moved;
}

template <int kLevel>
SKIFF_INLINE void prefetch(const void* at) {
  asm volatile("prfm pldl%1keep, [%0]" : : "r"(at), "i"(kLevel));
}

// Keeps an address in a register of its own, so that several can share one offset.
template <class T>
SKIFF_INLINE const T* apart(const T* address) {
  asm("" : "+r"(address));
  return address;
}

// These move the pointer on by `step` bytes.
template <class V>
SKIFF_INLINE V load_8_bytes(const uint8_t*& from, size_t step) {
  V result;
  const uint8_t* at = from;
  asm volatile("ld1 {%0.8b}, [%1], %2" : "=w"(result), "+r"(at) : "r"(step));
  from = at;
  return result;
}

template <class Lane>
SKIFF_INLINE Vec load_floats(const Lane*& from, size_t step) {
  Vec result;
  const Lane* at = from;
  asm volatile("ld1 {%0" SKIFF_LANES "}, [%1], %2" : "=w"(result), "+r"(at) : "r"(step));
  from = at;
  return result;
}

template <class Lane>
SKIFF_INLINE void store_floats(Lane*& to, Vec x, size_t step) {
  Lane* at = to;
  asm volatile("st1 {%2" SKIFF_LANES "}, [%0], %3"
               : "+r"(at), "=m"(*reinterpret_cast<Lane(*)[kLanes]>(at))
               : "w"(x), "r"(step));
  to = at;
}

// Makes a rare case a branch, which costs less than selecting between its values and the others.
SKIFF_INLINE void as_branch() { asm volatile(""); }

// The lower or the upper 64 bits of both.
template <int kHalf, class Words>
SKIFF_INLINE Words halves_of(Words a, Words b) {
  return __builtin_shufflevector(a, b, 2 * kHalf, 2 * kHalf + 1, 2 * kHalf + 4, 2 * kHalf + 5);
}

// Needs the dot product. It is in assembly, so that a tile's instructions stay in order.
template <int kLane, class Words>
SKIFF_INLINE void sdot_by_lane(Words& sum, Words b, Words a) {
  asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(kLane));
}

}  // namespace skiff::SKIFF_ISA::in_order
