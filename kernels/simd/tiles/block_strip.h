// What the micro-kernels for block-quantized operands share: all but the integer products. Each
// block has its own scales, so its sums are taken in integers and then added up in floats.
//
//   Dot::kRows, Dot::kVectors           the tile for prompts
//   Dot::kUnit                          what an unpacked nibble is worth
//   Dot::planes(bits)                   2 where bytes are taken as two nibbles, the high one first
//   Dot::unpack(bits, plane, words, ..) the four even and four odd weights of a group, as bytes
//   Dot::start(bits, plane)             which of a block's `starts` corrects those bytes
//   Dot::arrange(weights)               prepares an unpacked vector of columns for sum_tile()
//   Dot::sum_tile(weights, a, start, sums)
//   Dot::sum_row(values, a, sums)       one row against a block of a whole panel
//   Dot::real(sum)                      such a sum as floats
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
  for (size_t group = 0; group < kQuads / 2; ++group) {
    const std::byte* words =
        values + (group * kBits / 4 * kEncodedVectors + vector) * sizeof(Words);
    Dot::template unpack<kBits>(plane, words, weights[2 * group], weights[2 * group + 1]);
  }
}

SKIFF_INLINE void prefetch_weights(const std::byte* values, size_t bytes) {
  SKIFF_UNROLL
  for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(values + kPrefetchBytes + at, 0, 3);
}

// For decoding. It streams the weights once, with the results in registers.
template <class Dot, size_t kBits>
[[gnu::noinline]] void multiply_block_row(const BlockStrip& strip) {
  constexpr size_t kValueBytes = ActivationBlock::kValues * kBits / 8 * kEncodedColumns;
  constexpr float kUnit = kBits == 4 ? Dot::kUnit : 1;
  const EncodedMatrix b = *strip.b;
  const size_t a_step = strip.a_step, block_step = b.block / ActivationBlock::kValues * a_step;
  const ActivationBlock* const last = strip.a + b.k / ActivationBlock::kValues * a_step;
  const std::byte* values = b.panels + strip.first_panel * b.panel_bytes();
  for (float *c = strip.c, *end = c + strip.panels * kEncodedColumns; c != end;
       c += kEncodedColumns) {
    Vec results[kEncodedVectors] = {}, scales[kEncodedVectors];
    for (const ActivationBlock* a = strip.a; a != last;) {
      const ActivationBlock* const next = a + block_step;
      prefetch_weights(values, 1);
      if (b.scale_bytes == 2) [[likely]] {
        unrolled<kEncodedVectors>(SKIFF_AT(v) { scales[v] = block_scales(2, values, v); });
      } else {
        unrolled<kEncodedVectors>(SKIFF_AT(v) { scales[v] = block_scales(4, values, v); });
      }
      if (b.zero_bytes != 0) [[unlikely]] {
        float sum = 0;
        for (const ActivationBlock* each = a; each != next; each += a_step)
          sum += each->negated_sum;
        unrolled<kEncodedVectors>(SKIFF_AT(v) {
          results[v] = fma(block_zero_points(b.scale_bytes, values, v) * scales[v],
                           splat(sum / kUnit), results[v]);
        });
      }
      values += b.header_bytes();
      do {
        prefetch_weights(values, kValueBytes);
        Words sums[kEncodedVectors];
        Dot::template sum_row<kBits>(values, *a, sums);
        unrolled<kEncodedVectors>(SKIFF_AT(v) {
          results[v] = fma(Dot::real(sums[v]), scales[v] * a->scale, results[v]);
        });
        a += a_step, values += kValueBytes;
      } while (a != next);
    }
    unrolled<kEncodedVectors>(SKIFF_AT(v) {
      store(c + v * kLanes, fma(results[v], splat(kUnit), load(c + v * kLanes)));
    });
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
    // All are read before any is written, so that the compiler may interleave them.
    Vec results[kRows][kVectors];
    const auto place = [c](size_t i) __attribute__((always_inline)) {
      return c + i / kVectors * kEncodedColumns + i % kVectors * kLanes;
    };
    unrolled<kRows * kVectors>(SKIFF_AT(i) {
      constexpr size_t kRow = i / kVectors, kVector = i % kVectors;
      results[kRow][kVector] =
          fma(Dot::real(sums[kRow][kVector]), scales[kVector] * a[kRow].scale, load(place(i)));
    });
    unrolled<kRows * kVectors>(
        SKIFF_AT(i) { store(place(i), results[i / kVectors][i % kVectors]); });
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
  if (strip.rows == 1)
    return (b.bits == 4 ? multiply_block_row<Dot, 4> : multiply_block_row<Dot, 8>)(strip);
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
