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

// The integer intrinsics see a register as lanes of any width.
using Integers = long long __attribute__((vector_size(64)));

template <class Lane, class Register>
static inline int64_t lane_of(const Register& x, int index) {
  Lane lane;
  __builtin_memcpy(&lane, reinterpret_cast<const char*>(&x) + index * sizeof lane, sizeof lane);
  return lane;
}

template <class Lane, class Register = Integers, class Value>
static inline Register from_lanes(const Value& value) {
  Lane lanes[sizeof(Register) / sizeof(Lane)];
  int index = 0;
#pragma GCC unroll 1
  for (Lane& lane : lanes) lane = static_cast<Lane>(value(index++));
  return __builtin_bit_cast(Register, lanes);
}

static inline int64_t saturate(int64_t x, int64_t low, int64_t high) {
  return x < low ? low : (x > high ? high : x);
}

template <class From, class To, class Register>
[[gnu::noinline]] static Integers extend(Register x) {
  return from_lanes<To>([&](int i) { return lane_of<From>(x, i); });
}

[[gnu::noinline, gnu::unused]] static Integers sum_differences(Integers a, Integers b) {
  return from_lanes<int64_t>([&](int i) {
    int64_t sum = 0;
    for (int at = 8 * i; at < 8 * i + 8; ++at)
      sum += __builtin_llabs(lane_of<uint8_t>(a, at) - lane_of<uint8_t>(b, at));
    return sum;
  });
}

// In each 16 bytes, the lanes of a and then those of b.
template <class From, class To, int64_t Low, int64_t High>
[[gnu::noinline]] static Integers pack(Integers a, Integers b) {
  constexpr int kHalf = 16 / sizeof(From);
  return from_lanes<To>([&](int i) {
    const int source = i / (2 * kHalf) * kHalf + i % kHalf;
    return saturate(lane_of<From>(i / kHalf % 2 == 0 ? a : b, source), Low, High);
  });
}

template <class Lane, int64_t Low, int64_t High>
[[gnu::noinline]] static Integers add_saturating(Integers a, Integers b) {
  return from_lanes<Lane>(
      [&](int i) { return saturate(lane_of<Lane>(a, i) + lane_of<Lane>(b, i), Low, High); });
}

template <class Left, class Right>
[[gnu::noinline]] static Integers dot(Integers sum, Integers a, Integers b) {
  constexpr int kGroup = 4 / sizeof(Left);
  return from_lanes<uint32_t>([&](int i) {
    int64_t total = lane_of<int32_t>(sum, i);
    for (int j = kGroup * i; j < kGroup * (i + 1); ++j) {
      total += lane_of<Left>(a, j) * lane_of<Right>(b, j);
    }
    return total;
  });
}

[[gnu::noinline, gnu::unused]] static Integers dot_saturating(Integers a, Integers b) {
  return from_lanes<int16_t>([&](int i) {
    const auto product = [&](int j) { return lane_of<uint8_t>(a, j) * lane_of<int8_t>(b, j); };
    return saturate(product(2 * i) + product(2 * i + 1), INT16_MIN, INT16_MAX);
  });
}
[[gnu::noinline, gnu::unused]] static Floats from_halves(unsigned mask, __m256i x) {
  return each_lane(
      mask, [&](int i) { return _cvtsh_ss(static_cast<uint16_t>(lane_of<uint16_t>(x, i))); });
}
[[gnu::noinline, gnu::unused]] static __m256i to_halves(unsigned mask, Floats x, int /*rounding*/) {
  uint16_t halves[16];
  for (int i = 0; i < 16; ++i)
    halves[i] = (mask >> i & 1) != 0 ? _cvtss_sh(x[i], _MM_FROUND_TO_NEAREST_INT) : 0;
  return __builtin_bit_cast(__m256i, halves);
}
[[gnu::noinline, gnu::unused]] static Integers from_bytes(unsigned mask, __m128i x) {
  return from_lanes<int32_t>(
      [&](int i) { return (mask >> i & 1) != 0 ? lane_of<int8_t>(x, i) : 0; });
}
[[gnu::noinline, gnu::unused]] static Integers to_integers(unsigned mask, Floats x) {
  return from_lanes<int32_t>([&](int i) {
    if ((mask >> i & 1) == 0) return 0;
    return x[i] >= -0x1p31F && x[i] < 0x1p31F ? static_cast<int32_t>(__builtin_rintf(x[i]))
                                              : INT32_MIN;
  });
}
[[gnu::noinline, gnu::unused]] static Integers shuffle(Integers table, Integers indices) {
  return from_lanes<uint8_t>([&](int i) {
    const auto index = static_cast<int>(lane_of<int8_t>(indices, i));
    return index < 0 ? 0 : lane_of<uint8_t>(table, i / 16 * 16 + index % 16);
  });
}
[[gnu::noinline, gnu::unused]] static __m128i load_bytes(unsigned mask, const uint8_t* from) {
  return from_lanes<uint8_t, __m128i>([&](int i) { return (mask >> i & 1) != 0 ? from[i] : 0; });
}
[[gnu::noinline, gnu::unused]] static Integers widen_bytes(unsigned mask, __m128i x) {
  return from_lanes<uint32_t>(
      [&](int i) { return (mask >> i & 1) != 0 ? lane_of<uint8_t>(x, i) : 0; });
}
[[gnu::noinline, gnu::unused]] static Integers repeat(unsigned mask, __m128i x) {
  return from_lanes<uint32_t>(
      [&](int i) { return (mask >> i & 1) != 0 ? lane_of<uint32_t>(x, i % 4) : 0; });
}

[[gnu::noinline, gnu::unused]] static Integers widen_shorts(unsigned mask, __m256i x) {
  return from_lanes<uint32_t>(
      [&](int i) { return (mask >> i & 1) != 0 ? lane_of<uint16_t>(x, i) : 0; });
}
[[gnu::noinline, gnu::unused]] static __m256i load_shorts(unsigned mask, const void* from) {
  return from_lanes<uint16_t, __m256i>(
      [&](int i) { return (mask >> i & 1) != 0 ? static_cast<const uint16_t*>(from)[i] : 0; });
}
[[gnu::noinline, gnu::unused]] static void store_shorts(void* to, unsigned mask, __m256i x) {
  for (int i = 0; i < 16; ++i) {
    if ((mask >> i & 1) != 0)
      static_cast<uint16_t*>(to)[i] = static_cast<uint16_t>(lane_of<uint16_t>(x, i));
  }
}

// Rounds to nearest even.
[[gnu::noinline, gnu::unused]] static __m256i to_bfloat16(Floats x) {
  return from_lanes<uint16_t, __m256i>([&](int i) {
    const auto bits = __builtin_bit_cast(uint32_t, float{x[i]});
    return (x[i] == x[i] ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) >> 16;
  });
}
[[gnu::noinline, gnu::unused]] static Floats dot_bfloat16(Floats sum, __m512bh a, __m512bh b) {
  using Words = uint32_t __attribute__((vector_size(64)));
  const auto odd = [](__m512bh x) {
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Words, x) >> 16 << 16);
  };
  const auto even = [](__m512bh x) {
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Words, x) << 16);
  };
  return sum + odd(a) * odd(b) + even(a) * even(b);
}

}  // namespace skiff_emulation

#define _mm512_cvtneps_pbh skiff_emulation::to_bfloat16
#define _mm512_maskz_cvtepu16_epi32 skiff_emulation::widen_shorts
#define _mm256_maskz_loadu_epi16 skiff_emulation::load_shorts
#define _mm256_mask_storeu_epi16 skiff_emulation::store_shorts
#define _mm512_dpbf16_ps skiff_emulation::dot_bfloat16
#define _mm512_set1_ps skiff_emulation::set1
#define _mm512_fmadd_ps skiff_emulation::fmadd
#define _mm512_maskz_max_ps skiff_emulation::max
#define _mm512_maskz_min_ps skiff_emulation::min
#define _mm512_maskz_sqrt_ps skiff_emulation::sqrt
#define _mm512_maskz_loadu_ps skiff_emulation::load
#define _mm512_mask_storeu_ps skiff_emulation::store
#define _mm_maskz_loadu_epi8 skiff_emulation::load_bytes
#define _mm512_maskz_cvtepu8_epi32 skiff_emulation::widen_bytes
#define _mm512_maskz_broadcast_i32x4 skiff_emulation::repeat
#define _mm512_maskz_cvtps_epi32 skiff_emulation::to_integers
#define _mm512_cvtepu8_epi16 skiff_emulation::extend<uint8_t, int16_t>
#define _mm512_cvtepi8_epi16 skiff_emulation::extend<int8_t, int16_t>
#define _mm512_packs_epi32 skiff_emulation::pack<int32_t, int16_t, INT16_MIN, INT16_MAX>
#define _mm512_packus_epi16 skiff_emulation::pack<int16_t, uint8_t, 0, UINT8_MAX>
#define _mm512_adds_epi16 skiff_emulation::add_saturating<int16_t, INT16_MIN, INT16_MAX>
#define _mm512_adds_epu8 skiff_emulation::add_saturating<uint8_t, 0, UINT8_MAX>
#define _mm512_shuffle_epi8 skiff_emulation::shuffle
#define _mm512_madd_epi16(a, b) skiff_emulation::dot<int16_t, int16_t>(__m512i{}, a, b)
#define _mm512_sad_epu8 skiff_emulation::sum_differences
#define _mm512_maddubs_epi16 skiff_emulation::dot_saturating
#define _mm512_maskz_cvtph_ps skiff_emulation::from_halves
#undef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtps_ph skiff_emulation::to_halves
#define _mm512_maskz_cvtepi8_epi32 skiff_emulation::from_bytes
#define _mm512_dpbusd_epi32 skiff_emulation::dot<uint8_t, int8_t>
