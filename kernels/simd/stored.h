// Stored is the type of a tensor's elements in this build: float, or 16 bits that load() and
// store() convert. kernels/stored_types.h tells why.
#pragma once

#include "kernels/simd/vector.h"
#include "kernels/stored_types.h"

#if defined(SKIFF_STORAGE) && !defined(SKIFF_ISA_NEONFP16)
#include "kernels/simd/halves.h"
#endif

#ifdef SKIFF_STORAGE
#define SKIFF_STORED_TABLE(Table, table)                                                         \
  template <>                                                                                    \
  const skiff::Table&                                                                            \
  skiff::narrow_table<skiff::Table, skiff::Isa::SKIFF_FEATURES, skiff::DType::SKIFF_STORAGE>() { \
    return skiff::SKIFF_ISA::table;                                                              \
  }
#else
#define SKIFF_STORED_TABLE SKIFF_KERNEL_TABLE
#endif

namespace skiff::SKIFF_ISA {

#ifndef SKIFF_STORAGE

using Stored = float;
inline constexpr Isa kFeatures = Isa::SKIFF_ISA;

SKIFF_INLINE Vec load_one(const float* from) { return splat(*from); }

#else

struct Stored {
  uint16_t bits;
};
inline constexpr DType kStorage = DType::SKIFF_STORAGE;
inline constexpr Isa kFeatures = Isa::SKIFF_FEATURES;

#ifdef SKIFF_ISA_NEONFP16
using Halves = uint16x8_t;
SKIFF_INLINE Vec widen(Halves x) { return __builtin_bit_cast(Vec, x); }
SKIFF_INLINE Halves narrow(Vec x) { return __builtin_bit_cast(Halves, x); }
#else
SKIFF_INLINE Vec widen(Halves x) {
  return kStorage == DType::f16 ? widen_halves(x) : widen_bfloats(x);
}
SKIFF_INLINE Halves narrow(Vec x) {
  return kStorage == DType::f16 ? narrow_to_halves(x) : narrow_to_bfloats(x);
}
#endif

// Portable conversions are long, and few CPUs need them.
#ifdef SKIFF_ISA_PORTABLE
#define SKIFF_CONVERTS [[gnu::noinline]] inline
#else
#define SKIFF_CONVERTS SKIFF_INLINE
#endif

SKIFF_CONVERTS Vec load(const Stored* from) { return widen(load_as<Halves>(from)); }
SKIFF_CONVERTS void store(Stored* to, Vec x) { store_as(to, narrow(x)); }
SKIFF_CONVERTS Vec load_one(const Stored* from) {
  return widen(Halves{} + load_as<uint16_t>(from));
}

#ifdef SKIFF_ISA_AVX512

SKIFF_INLINE Vec load_first(const Stored* from, size_t count) {
  return widen(__builtin_bit_cast(Halves, _mm256_maskz_loadu_epi16(first_lanes(count), from)));
}

SKIFF_INLINE void store_first(Stored* to, Vec x, size_t count) {
  _mm256_mask_storeu_epi16(to, first_lanes(count), __builtin_bit_cast(__m256i, narrow(x)));
}

#else

// Fewer than four lanes go by way of a general register.
SKIFF_INLINE uint64_t load_few(const Stored* from, size_t count) {
  const uint64_t pair = (count & 2) != 0 ? load_as<uint32_t>(from) : 0;
  if ((count & 1) == 0) return pair;
  return pair | uint64_t{load_as<uint16_t>(from + (count & 2))} << 16 * (count & 2);
}

SKIFF_INLINE void store_few(Stored* to, uint64_t lanes, size_t count) {
  if ((count & 2) != 0) store_as(to, static_cast<uint32_t>(lanes));
  if ((count & 1) != 0)
    store_as(to + (count & 2), static_cast<uint16_t>(lanes >> 16 * (count & 2)));
}

using LaneQuads = uint64_t __attribute__((vector_size(sizeof(Halves))));

SKIFF_CONVERTS Vec load_first(const Stored* from, size_t count) {
  if (count >= kLanes) return load(from);
  LaneQuads quads{load_few(from + (count & 4), count)};
  if (kLanes > 4 && count >= 4) {
    quads[kLanes / 4 - 1] = quads[0];
    quads[0] = load_as<uint64_t>(from);
  }
  return widen(__builtin_bit_cast(Halves, quads));
}

SKIFF_CONVERTS void store_first(Stored* to, Vec x, size_t count) {
  if (count >= kLanes) return store(to, x);
  const auto quads = __builtin_bit_cast(LaneQuads, narrow(x));
  const bool has_quad = kLanes > 4 && count >= 4;
  if (has_quad) store_as(to, uint64_t{quads[0]});
  store_few(to + (count & 4), has_quad ? quads[kLanes / 4 - 1] : quads[0], count);
}

#endif
#endif

inline constexpr bool kIsNarrow = sizeof(Stored) == 2;

// As load(), but also where the lanes are float16.
SKIFF_INLINE Vec load_floats(const float* from) {
#ifdef SKIFF_ISA_NEONFP16
  return vcvt_high_f16_f32(vcvt_f16_f32(vld1q_f32(from)), vld1q_f32(from + 4));
#else
  return load(from);
#endif
}

SKIFF_INLINE const Stored* stored(const void* elements) {
  return static_cast<const Stored*>(elements);
}
SKIFF_INLINE Stored* stored(void* elements) { return static_cast<Stored*>(elements); }

}  // namespace skiff::SKIFF_ISA
