// What float micro-kernels share: the start and the end of a tile, and the product of one row.
#pragma once

#include "kernels/micro_kernel.h"
#include "kernels/simd/stored.h"

#ifdef SKIFF_ISA_AVX512BF16
#include "kernels/simd/halves.h"
#endif

namespace skiff::SKIFF_ISA {

// sum += a b. Left to itself, GCC reorders these until the sums spill, or moves them between
// registers, and the loops have no issue slot to spare.
SKIFF_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#ifdef SKIFF_ISA_AVX512BF16  // the lanes of a and b hold pairs
  sum = _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
#elif defined(__FMA__) && (defined(SKIFF_ISA_AVX2) || defined(__AVX512F__))
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = fma(a, b, sum);
#endif
}

// The same for a number that serves one vector only. AVX-512 broadcasts it within the instruction.
SKIFF_INLINE void accumulate_once(Vec& sum, const float& a, Vec b) {
#if defined(__AVX512F__) && !defined(SKIFF_ISA_AVX512BF16)
  asm volatile("vfmadd231ps %1%{1to16%}, %2, %0" : "+v"(sum) : "m"(a), "v"(b));
#else
  accumulate(sum, splat(a), b);
#endif
}

SKIFF_INLINE void store_two(Stored* to, Vec first, Vec second) {
#ifdef __aarch64__  // GCC reorders a tile's stores, and then finds no pairs
  asm("stp %q1, %q2, %0"
      : "=Q"(*reinterpret_cast<Stored(*)[2 * kLanes]>(to))
      : "w"(first), "w"(second));
#else
  store(to, first);
  store(to + kLanes, second);
#endif
}

// A tile of a start that has too few columns, filled up with zeros.
template <size_t kVectors>
[[gnu::noinline]] void widen_start(const FloatStrip& strip, size_t rows, Stored* to) {
  const ptrdiff_t start_row = strip.start_row;
  const size_t columns = strip.start_columns;
  SKIFF_UNROLL
  for (size_t at = 0; at < kVectors * kLanes; at += kLanes) {
    const IntVec kept = lane_numbers() + static_cast<IntLane>(at) < static_cast<IntLane>(columns);
    const Stored* from = stored(strip.start) + (at < columns ? at : 0);
    for (size_t r = 0; r < rows; ++r, from += start_row)
      store(to + r * kVectors * kLanes + at, from_bits(bits_of(load(from)) & kept));
  }
}

struct TileStart {
  const Stored* first;  // or null
  ptrdiff_t row;
};

// The start of the next tile, which may be copied to `room`.
template <size_t kRows, size_t kVectors>
SKIFF_INLINE TileStart next_start(FloatStrip& strip, Stored* room) {
  TileStart start{stored(strip.start), strip.start_row};
  if (start.first == nullptr) return start;
  const Stored* const next = start.first + static_cast<ptrdiff_t>(kRows) * start.row;
  if (strip.start_columns < kVectors * kLanes) {
    widen_start<kVectors>(strip, kRows, room);
    start = {room, kVectors * kLanes};
  }
  strip.start = next;
  return start;
}

template <size_t kRows, size_t kVectors>
SKIFF_INLINE void add_start(TileStart start, Vec (&sums)[kRows][kVectors]) {
  if (start.first == nullptr) return;
  SKIFF_UNROLL
  for (size_t r = 0; r < kRows; ++r, start.first += start.row) {
    SKIFF_UNROLL
    for (size_t v = 0; v < kVectors; ++v) sums[r][v] += load(start.first + v * kLanes);
  }
}

template <size_t kRows, size_t kVectors>
SKIFF_INLINE void start_sums(FloatStrip& strip, Vec (&sums)[kRows][kVectors]) {
  alignas(sizeof(Vec)) Stored room[kRows * kVectors * kLanes];
  const TileStart start = next_start<kRows, kVectors>(strip, room);
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const Vec bias = load(stored(strip.bias) + v * kLanes);
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r) sums[r][v] = bias;
  }
  add_start(start, sums);
}

template <size_t kRows, size_t kVectors>
SKIFF_INLINE void store_sums(FloatStrip& strip, Vec (&sums)[kRows][kVectors]) {
  const auto apply = [&](float limit, const auto& bound) __attribute__((always_inline)) {
    const Vec limits = splat(limit);
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v) sums[r][v] = bound(sums[r][v], limits);
    }
  };
  if (strip.clamps) {
    apply(strip.low, [](Vec x, Vec low) { return at_least(x, low); });
    if (strip.high != __builtin_inff())
      apply(strip.high, [](Vec x, Vec high) { return at_most(x, high); });
  }
  const ptrdiff_t c_row = strip.c_row;
#ifdef SKIFF_ISA_AVX512BF16
  if (strip.rounds) {
    auto* row = static_cast<uint16_t*>(strip.c);
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r, row += c_row) {
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        store_as(row + v * kLanes, narrow_to_bfloats(sums[r][v]));
    }
    strip.c = row;
    return;
  }
#endif
  Stored* c = stored(strip.c);
  SKIFF_UNROLL
  for (size_t r = 0; r < kRows; ++r, c += c_row) {
    SKIFF_UNROLL
    for (size_t v = 0; v + 1 < kVectors; v += 2)
      store_two(c + v * kLanes, sums[r][v], sums[r][v + 1]);
    if constexpr (kVectors % 2 == 1) store(c + (kVectors - 1) * kLanes, sums[r][kVectors - 1]);
  }
  strip.c = c;
}

template <size_t kVectors>
void multiply_one_row(const FloatStrip& given, size_t count) {
  constexpr size_t kColumns = kVectors * kLanes, kSums = kPanelsForOneRow * kVectors;
  const FloatStrip strip = given;
  const Stored* const start = stored(strip.start);
  const size_t apart = count * kColumns;
  for (size_t column = 0; column < apart; column += kColumns) {
    Vec sums[kSums];
    const auto column_of = [&](size_t i) {
      return column + i / kVectors * apart + i % kVectors * kLanes;
    };
    SKIFF_UNROLL
    for (size_t i = 0; i < kSums; ++i) {
      sums[i] = strip.bias != nullptr ? load(stored(strip.bias) + column_of(i)) : Vec{};
      if (start != nullptr && !kComputesNarrow) sums[i] += load(start + column_of(i));
    }
    const Stored* a = stored(strip.a);
    const Stored* b = stored(strip.b) + column * strip.k;
    for (size_t rest = strip.k; rest != 0; --rest, a += strip.a_column, b += kColumns) {
      const Vec x = load_one(a);
      SKIFF_UNROLL
      for (size_t i = 0; i < kSums; ++i)
        accumulate(sums[i], x, load(b + i / kVectors * apart * strip.k + i % kVectors * kLanes));
    }
    SKIFF_UNROLL
    for (size_t i = 0; i < kSums; ++i) {
      if (start != nullptr && kComputesNarrow) sums[i] += load(start + column_of(i));
      store(stored(strip.c) + column_of(i),
            strip.clamps ? clamp(sums[i], splat(strip.low), splat(strip.high)) : sums[i]);
    }
  }
}

}  // namespace skiff::SKIFF_ISA
