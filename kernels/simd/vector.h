// The vector type over which each kernel is written once. Vec is a compiler vector of kLanes
// floats, so + - * /, comparisons, ?: and [] work on it. The instruction set's header adds:
//
//   splat(x), fma(a, b, c) = a b + c, sqrt(x)
//   at_least(x, low), at_most(x, high)    a NaN in x stays
//   load_first(p, n), store_first(p, x, n)   min(n, kLanes) lanes, touching no others
//
// Code here must not call an inline function or a template from outside its own namespace, such as
// std::min, unless that is always_inline: the linker could hand its wide copy to an older CPU.
#pragma once

#include "kernels/dispatch.h"

#if defined(SKIFF_ISA_AVX512) || defined(SKIFF_ISA_AVX512VNNI)
#include "kernels/x86/avx512_vector.h"
#elif defined(SKIFF_ISA_AVX2) || defined(SKIFF_ISA_AVXVNNI)
#include "kernels/x86/avx2_vector.h"
#elif defined(SKIFF_ISA_NEONFP16)
#include "kernels/arm/neonfp16_vector.h"
#elif defined(SKIFF_ISA_NEON) || defined(SKIFF_ISA_NEONDOT) || defined(SKIFF_ISA_NEONI8MM)
#include "kernels/arm/neon_vector.h"
#else
#include "kernels/simd/portable_vector.h"
#endif

// Publishes this instruction set's table. It stands outside any namespace.
#define SKIFF_KERNEL_TABLE(Table, table)                                           \
  template <>                                                                      \
  const skiff::Table& skiff::kernel_table<skiff::Table, skiff::Isa::SKIFF_ISA>() { \
    return skiff::SKIFF_ISA::table;                                                \
  }
#ifndef SKIFF_UNROLL
#define SKIFF_UNROLL _Pragma("GCC unroll 32")
#endif
namespace skiff::SKIFF_ISA {

// The width of a panel for the products that need more registers beside their sums.
inline constexpr size_t kNarrowPanelVectors = kRegisters / 8;

template <class T>
SKIFF_INLINE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SKIFF_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

// Whether lanes are float16. The files that are compiled so use only what stored.h adds to this.
#ifdef SKIFF_ISA_NEONFP16
inline constexpr bool kComputesNarrow = true;
using IntLane = int16_t;
#else
inline constexpr bool kComputesNarrow = false;
using IntLane = int32_t;

SKIFF_INLINE Vec load(const float* from) { return load_as<Vec>(from); }
SKIFF_INLINE void store(float* to, Vec x) { store_as(to, x); }
#endif

SKIFF_INLINE IntVec bits_of(Vec x) { return __builtin_bit_cast(IntVec, x); }
SKIFF_INLINE Vec from_bits(IntVec bits) { return __builtin_bit_cast(Vec, bits); }
SKIFF_INLINE Vec clamp(Vec x, Vec low, Vec high) { return at_most(at_least(x, low), high); }

// GCC for ARM keeps a loop's value on the stack if it starts as a constant from memory.
SKIFF_INLINE Vec in_register(Vec x) {
#ifdef __aarch64__
  asm("" : "+w"(x));
#endif
  return x;
}

// Vectors in a turn of a loop with a short body. A small ARM core runs in order, so only other
// vectors can fill the wait for a result.
#ifdef __aarch64__
inline constexpr size_t kInterleaved = 4;
#else
inline constexpr size_t kInterleaved = 1;
#endif

// Stores value(at) for as many whole turns as `length` has, and returns where those end. Each turn
// reads before it writes, so the compiler may interleave its vectors even where y is an operand.
template <size_t kVectors, class Element, class Value>
SKIFF_INLINE size_t fill_turns(Element* y, size_t length, const Value& value) {
  size_t at = 0;
  for (; at + kVectors * kLanes <= length; at += kVectors * kLanes) {
    Vec results[kVectors];
    SKIFF_UNROLL
    for (size_t v = 0; v < kVectors; ++v) results[v] = value(at + v * kLanes);
    SKIFF_UNROLL
    for (size_t v = 0; v < kVectors; ++v) store(y + at + v * kLanes, results[v]);
  }
  return at;
}

// 0, 1, 2, ...
SKIFF_INLINE IntVec lane_numbers() {
  constexpr IntLane kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_as<IntVec>(kNumbers);
}

// The first `count` lanes of x, and `rest` in the others.
SKIFF_INLINE Vec keep_first(Vec x, size_t count, Vec rest) {
  return lane_numbers() < static_cast<IntLane>(count) ? x : rest;
}

#ifndef SKIFF_ISA_NEONFP16

SKIFF_INLINE Vec to_float(IntVec x) { return __builtin_convertvector(x, Vec); }
SKIFF_INLINE Vec abs(Vec x) { return from_bits(bits_of(x) & INT32_MAX); }

template <class Combine>
SKIFF_INLINE float fold_lanes(Vec x, const Combine& combine) {
  struct Quads {
    Quad part[kLanes / 4];
  };
  const auto quads = __builtin_bit_cast(Quads, x);
  Quad quad = quads.part[0];
  SKIFF_UNROLL
  for (size_t index = 1; index < kLanes / 4; ++index) quad = combine(quad, quads.part[index]);
  quad = combine(quad, __builtin_shufflevector(quad, quad, 2, 3, 0, 1));
  return combine(quad, __builtin_shufflevector(quad, quad, 1, 0, 3, 2))[0];
}

SKIFF_INLINE float sum_lanes(Vec x) {
  return fold_lanes(x, [](Quad a, Quad b) { return a + b; });
}

// May drop a NaN.
SKIFF_INLINE float max_lanes(Vec x) {
  return fold_lanes(x, [](Quad a, Quad b) { return a > b ? a : b; });
}

#endif

}  // namespace skiff::SKIFF_ISA
