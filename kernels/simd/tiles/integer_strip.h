// What integer micro-kernels share: all of a strip but the products. Those come from a Tile:
//
//   Tile::tallest(vectors)         the rows of its largest tile, and
//   Tile::after(rows)              those of the next, down to 1
//   Tile::kRequantizes             whether it is worth the code to make bytes in registers
//   Tile::sum(strip, starts, sums) starts each column, and adds the products of the first rows
//   Tile::Short                    the Tile for fewer than four rows, which variants can share
#pragma once

#include "kernels/simd/requantize.h"

namespace skiff::SKIFF_ISA {

template <size_t kRows, size_t kVectors>
SKIFF_INLINE void start_columns(const Words* starts, Words (&sums)[kRows][kVectors]) {
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const Words start = starts[v];
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r) sums[r][v] = start;
  }
}

template <class Tile, size_t kRows, size_t kVectors>
[[gnu::noinline]] void multiply_tiles(IntegerStrip& strip, const Words* starts, size_t tiles,
                                      uint32_t*& to) {
  constexpr size_t kCacheLine = 64;
  constexpr bool kMakesBytes = Tile::kRequantizes && kRows >= 4;
  strip.rows -= tiles * kRows;
  do {
    if (const size_t bytes = kRows >= 4 ? strip.prefetch_bytes : 0; bytes != 0) {
      for (size_t at = 0; at < bytes; at += kCacheLine)
        __builtin_prefetch(strip.prefetch + at, 0, 2);
      strip.prefetch += bytes;
    }
    Words sums[kRows][kVectors];
    Tile::sum(strip, starts, sums);
    strip.a += kRows * strip.a_row;
    if (const uint32_t* const terms = strip.row_terms) {
      SKIFF_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        SKIFF_UNROLL
        for (size_t v = 0; v < kVectors; ++v) sums[r][v] += terms[r];
      }
      strip.row_terms += kRows;
    }
    if (uint8_t* const y = kMakesBytes ? strip.y : nullptr) {
      strip.y += kRows * strip.y_row;
      Requantizer(strip.requantization).store(sums, y, strip.y_row);
    } else {
      uint32_t* const first = to;
      to += kRows * strip.sums_row * kLanes;
      spill(sums, first, strip.sums_row);
    }
  } while (--tiles != 0);
}

template <class Tile, size_t kVectors, size_t kRows = Tile::tallest(kVectors)>
SKIFF_INLINE void multiply_rows(IntegerStrip& strip, const Words* starts, uint32_t*& to) {
  if (kRows < 4 && strip.y != nullptr) return;
  size_t tiles = strip.rows / kRows;
  // Two rows would wait for their loads, so eight are four and four.
  if (kRows == 6 && tiles != 0 && strip.rows - tiles * kRows == 2) --tiles;
  if (tiles != 0) {
    if constexpr (kRows >= 4) {
      multiply_tiles<Tile, kRows, kVectors>(strip, starts, tiles, to);
    } else {
      multiply_tiles<typename Tile::Short, kRows, kVectors>(strip, starts, tiles, to);
    }
  }
  if constexpr (kRows > 1) {
    if (strip.rows != 0) multiply_rows<Tile, kVectors, Tile::after(kRows)>(strip, starts, to);
  }
}

template <class Tile, size_t kVectors = kNarrowPanelVectors>
void multiply_integers(IntegerStrip& strip) {
  if constexpr (kVectors > 1) {
    if (strip.vectors != kVectors) return multiply_integers<Tile, kVectors - 1>(strip);
  }
  if (!Tile::kRequantizes && strip.y != nullptr) return;
  const uint32_t bias = strip.y != nullptr ? Requantizer::bias_of(strip.requantization) : 0;
  Words starts[kVectors];
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v)
    starts[v] = load_as<Words>(strip.starts + v * kLanes) + bias;
  uint32_t* to = strip.sums;
  multiply_rows<Tile, kVectors>(strip, starts, to);
}

}  // namespace skiff::SKIFF_ISA
