// What the micro-kernels for block-quantized operands share: all but the integer products. Each
// block has its own scales, so its sums are taken in integers and then added up in floats.
//
//   Dot::kRows, Dot::kVectors           the tile for prompts
//   Dot::kUnit                          what an unpacked nibble is worth
//   Dot::planes(bits)                   2 where bytes are taken as two nibbles, the high one first
//   Dot::unpack(bits, plane, words, ..) the four even and four odd weights of an octet, as bytes
//   Dot::sum(weights, a, start)         one row against one vector of columns
//   Dot::arrange(weights)               prepares a vector of columns for sum_tile()
//   Dot::sum_tile(weights, a, start, sums)
#pragma once

#include "kernels/micro_kernel.h"
#include "kernels/simd/encoded_block.h"
#include "kernels/simd/integer_vector.h"
#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA {

inline constexpr size_t kQuads = ActivationBlock::kValues / 4;
using BlockWeights = Words[kQuads];

// The hardware alone does not keep enough of one core's reads under way.
inline constexpr size_t kPrefetchBytes = 4096;

template <class Dot, size_t kBits>
SKIFF_INLINE void unpack_block(const std::byte* values, size_t vector, size_t plane,
                               BlockWeights& weights) {
  SKIFF_UNROLL
  for (size_t octet = 0; octet < kQuads / 2; ++octet) {
    const std::byte* words =
        values + (octet * kBits / 4 * kEncodedVectors + vector) * sizeof(Words);
    Dot::template unpack<kBits>(plane, words, weights[2 * octet], weights[2 * octet + 1]);
  }
}

SKIFF_INLINE void prefetch_weights(const std::byte* values, size_t bytes) {
  SKIFF_UNROLL
  for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(values + kPrefetchBytes + at, 0, 3);
}

// For decoding. It streams the weights once, with the results in registers.
template <class Dot, size_t kBits, bool kHasZeros>
[[gnu::noinline]] void multiply_block_row(const BlockStrip& strip) {
  constexpr size_t kValueBytes = ActivationBlock::kValues * kBits / 8 * kEncodedColumns;
  constexpr float kUnit = kBits == 4 ? Dot::kUnit : 1;
  constexpr size_t kPlanes = Dot::planes(kBits);
  const EncodedMatrix& b = *strip.b;
  const size_t scale_bytes = b.scale_bytes, header_bytes = b.header_bytes();
  const size_t shares = b.block / ActivationBlock::kValues, a_step = strip.a_step;
  const ActivationBlock* const last = strip.a + b.k / ActivationBlock::kValues * a_step;
  const std::byte* values = b.panels + strip.first_panel * b.panel_bytes();
  for (float *c = strip.c, *end = c + strip.panels * kEncodedColumns; c != end;
       c += kEncodedColumns) {
    Vec results[kEncodedVectors] = {};
    const std::byte* header = nullptr;
    size_t left = 0;
    for (const ActivationBlock* a = strip.a; a != last; a += a_step, values += kValueBytes) {
      if (left-- == 0) {
        __builtin_prefetch(values + kPrefetchBytes, 0, 3);
        header = values, values += header_bytes, left = shares - 1;
      }
      prefetch_weights(values, kValueBytes);
      SKIFF_UNROLL
      for (size_t v = 0; v < kEncodedVectors; ++v) {
        Words sum{};
        SKIFF_UNROLL
        for (size_t plane = 0; plane < kPlanes; ++plane) {
          BlockWeights weights;
          unpack_block<Dot, kBits>(values, v, plane, weights);
          sum = (sum << 4) + Dot::sum(weights, *a, Dot::start(kBits, plane));
        }
        const Vec scales = block_scales(scale_bytes, header, v);
        results[v] = fma(to_float(integers(sum)), scales * a->scale, results[v]);
        if constexpr (kHasZeros) {
          results[v] = fma(block_zero_points(scale_bytes, header, v) * scales,
                           splat(a->negated_sum / kUnit), results[v]);
        }
      }
    }
    SKIFF_UNROLL
    for (size_t v = 0; v < kEncodedVectors; ++v)
      store(c + v * kLanes, fma(results[v], splat(kUnit), load(c + v * kLanes)));
  }
}

// For prompts. A block of weights is unpacked once, and stays in registers while the rows pass by.
template <class Dot>
SKIFF_INLINE void add_block(const EncodedMatrix& b, const std::byte* header,
                            const std::byte* values, size_t vector, size_t plane,
                            const ActivationBlock* a, size_t rows, float* c) {
  constexpr size_t kRows = Dot::kRows, kVectors = Dot::kVectors;
  const float unit = b.bits == 4 ? Dot::kUnit : (plane + 1 < Dot::planes(8) ? 16 : 1);
  BlockWeights weights[kVectors];
  Vec scales[kVectors];
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    if (b.bits == 4) {
      unpack_block<Dot, 4>(values, vector + v, plane, weights[v]);
    } else {
      unpack_block<Dot, 8>(values, vector + v, plane, weights[v]);
    }
    Dot::arrange(weights[v]);
    scales[v] = block_scales(b.scale_bytes, header, vector + v) * unit;
  }
  const size_t start = Dot::start(b.bits, plane);
  c += vector * kLanes;
  for (const ActivationBlock* end = a + rows; a != end; a += kRows, c += kRows * kEncodedColumns) {
    Words sums[kRows][kVectors];
    Dot::sum_tile(weights, a, start, sums);
    unrolled<kRows * kVectors>(SKIFF_AT(i) {
      constexpr size_t kRow = i / kVectors, kVector = i % kVectors;
      float* const to = c + kRow * kEncodedColumns + kVector * kLanes;
      store(to, fma(to_float(integers(sums[kRow][kVector])), scales[kVector] * a[kRow].scale,
                    load(to)));
    });
  }
}

SKIFF_INLINE void subtract_zero_points(const EncodedMatrix& b, const std::byte* header,
                                       const ActivationBlock* a, size_t rows, float* c) {
  Vec offsets[kEncodedVectors];
  SKIFF_UNROLL
  for (size_t v = 0; v < kEncodedVectors; ++v)
    offsets[v] =
        block_zero_points(b.scale_bytes, header, v) * block_scales(b.scale_bytes, header, v);
  for (const ActivationBlock* end = a + rows; a != end; ++a) {
    const Vec sum = splat(a->negated_sum);
    SKIFF_UNROLL
    for (size_t v = 0; v < kEncodedVectors; ++v, c += kLanes)
      store(c, fma(offsets[v], sum, load(c)));
  }
}

template <class Dot>
void multiply_blocks(const BlockStrip& strip) {
  const EncodedMatrix b = *strip.b;
  if (strip.rows == 1) {
    if (b.bits == 4) {
      return (b.zero_bytes != 0 ? multiply_block_row<Dot, 4, true>
                                : multiply_block_row<Dot, 4, false>)(strip);
    }
    return (b.zero_bytes != 0 ? multiply_block_row<Dot, 8, true>
                              : multiply_block_row<Dot, 8, false>)(strip);
  }
  const size_t value_bytes = ActivationBlock::kValues * b.bits / 8 * kEncodedColumns;
  const size_t rows = strip.rows, planes = Dot::planes(b.bits);
  const std::byte* values = b.panels + strip.first_panel * b.panel_bytes();
  for (size_t panel = 0; panel < strip.panels; ++panel) {
    float* const c = strip.c + panel * rows * kEncodedColumns;
    const ActivationBlock* a = strip.a;
    for (size_t first = 0; first < b.k; first += b.block) {
      const std::byte* const header = values;
      values += b.header_bytes();
      for (size_t at = 0; at < b.block;
           at += ActivationBlock::kValues, values += value_bytes, a += strip.a_step) {
        for (size_t line = 0; line <= value_bytes; line += 64)
          __builtin_prefetch(values + kPrefetchBytes + line, 0, 3);
        for (size_t vector = 0; vector < kEncodedVectors; vector += Dot::kVectors) {
          for (size_t plane = 0; plane < planes; ++plane)
            add_block<Dot>(b, header, values, vector, plane, a, rows, c);
        }
        if (b.zero_bytes != 0) subtract_zero_points(b, header, a, rows, c);
      }
    }
  }
}

// For a Dot whose tile is its rows one by one.
template <class Dot>
struct RowByRow {
  SKIFF_INLINE static void arrange(BlockWeights& /*weights*/) {}

  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE static void sum_tile(const BlockWeights (&weights)[kVectors],
                                    const ActivationBlock* a, size_t start,
                                    Words (&sums)[kRows][kVectors]) {
    unrolled<kRows * kVectors>(SKIFF_AT(i) {
      sums[i / kVectors][i % kVectors] = Dot::sum(weights[i % kVectors], a[i / kVectors], start);
    });
  }
};

template <class Dot>
constexpr MicroKernel block_row(const char* name) {
  return {.name = name,
          .operands = Operands::blocks,
          .needs = Isa::SKIFF_ISA,
          .rows = Dot::kRows,
          .vectors = kEncodedVectors,
          .lanes = kLanes,
          .group = ActivationBlock::kValues,
          .run = 4,
          .multiply_blocks = multiply_blocks<Dot>};
}

}  // namespace skiff::SKIFF_ISA
