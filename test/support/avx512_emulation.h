// The AVX-512 intrinsics that the kernels use, lane by lane, so that a machine with only AVX2 can
// test those kernels. The build includes this before each of them under SKIFF_EMULATE_AVX512.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace skiff_emulation {

using Floats = float __attribute__((vector_size(64)));

template <class Lane>
static inline Floats each_lane(unsigned mask, const Lane& lane) {
  Floats result{};
#pragma GCC unroll 1
  for (int i = 0; i < 16; ++i) result[i] = (mask >> i & 1) != 0 ? lane(i) : 0;
  return result;
}

[[gnu::noinline, gnu::unused]] static Floats set1(float x) {
  return each_lane(0xffff, [&](int) { return x; });
}
[[gnu::noinline, gnu::unused]] static Floats fmadd(Floats a, Floats b, Floats c) {
  return each_lane(0xffff, [&](int i) { return __builtin_fmaf(a[i], b[i], c[i]); });
}
[[gnu::noinline, gnu::unused]] static Floats max(unsigned mask, Floats a, Floats b) {
  return each_lane(mask, [&](int i) { return a[i] > b[i] ? a[i] : b[i]; });
}
[[gnu::noinline, gnu::unused]] static Floats min(unsigned mask, Floats a, Floats b) {
  return each_lane(mask, [&](int i) { return a[i] < b[i] ? a[i] : b[i]; });
}
[[gnu::noinline, gnu::unused]] static Floats sqrt(unsigned mask, Floats a) {
  return each_lane(mask, [&](int i) { return __builtin_sqrtf(a[i]); });
}
[[gnu::noinline, gnu::unused]] static Floats load(unsigned mask, const float* from) {
  return each_lane(mask, [&](int i) { return from[i]; });
}
[[gnu::noinline, gnu::unused]] static void store(float* to, unsigned mask, Floats x) {
  for (int i = 0; i < 16; ++i) {
    if ((mask >> i & 1) != 0) to[i] = x[i];
  }
}

}  // namespace skiff_emulation

#define _mm512_set1_ps skiff_emulation::set1
#define _mm512_fmadd_ps skiff_emulation::fmadd
#define _mm512_maskz_max_ps skiff_emulation::max
#define _mm512_maskz_min_ps skiff_emulation::min
#define _mm512_maskz_sqrt_ps skiff_emulation::sqrt
#define _mm512_maskz_loadu_ps skiff_emulation::load
#define _mm512_mask_storeu_ps skiff_emulation::store
