// The micro-kernels for block-quantized operands on x86. Its instructions want one operand
// unsigned, so the weights get an offset, for which a block of activations has the correction.
#include "kernels/simd/tiles/block_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

struct BroadcastBlocks {
  static constexpr size_t kVectors = kRegisters / 16, kRows = kHasQuads ? 4 : 2;
  static constexpr float kUnit = 1;

  // Without VNNI, only products with nibbles can be summed in 16 bits.
  SKIFF_INLINE static constexpr size_t planes(size_t bits) {
    return bits == 8 && !kHasQuads ? 2 : 1;
  }
  SKIFF_INLINE static constexpr size_t start(size_t bits, size_t plane) {
    if (bits == 8 && kHasQuads) return ActivationBlock::kForBytes;
    return plane == 0 ? ActivationBlock::kForNibbles : ActivationBlock::kForUnsigned;
  }

  template <size_t kBits>
  SKIFF_INLINE static void unpack(size_t plane, const std::byte* from, Words& even, Words& odd) {
    constexpr uint32_t kLow = 0x0f0f0f0f;
    if constexpr (kBits == 4) {
      const Words both = load_as<Words>(from) ^ 0x88888888;
      even = both & kLow;
      odd = both >> 4 & kLow;
    } else {
      even = load_as<Words>(from) ^ 0x80808080;
      odd = load_as<Words>(from + kEncodedVectors * sizeof(Words)) ^ 0x80808080;
      if constexpr (!kHasQuads) {
        const uint32_t shift = plane == 0 ? 4 : 0;
        even = even >> shift & kLow;
        odd = odd >> shift & kLow;
      }
    }
  }

  SKIFF_INLINE static Vec real(Words sum) { return to_float(integers(sum)); }
  SKIFF_INLINE static void arrange(BlockWeights& /*weights*/) {}

  template <size_t kBits>
  SKIFF_INLINE static void sum_row(const std::byte* values, const ActivationBlock& a,
                                   Words (&sums)[kEncodedVectors]) {
    constexpr size_t kPlanes = planes(kBits);
    unrolled<kEncodedVectors * kPlanes>(SKIFF_AT(i) {
      constexpr size_t kVector = i / kPlanes, kPlane = i % kPlanes;
      BlockWeights weights;
      unpack_block<BroadcastBlocks, kBits>(values, kVector, kPlane, weights);
      const Words own = sum(weights, a, start(kBits, kPlane));
      sums[kVector] = kPlane == 0 ? own : (sums[kVector] << 4) + own;
    });
  }

  SKIFF_INLINE static Words quad(const ActivationBlock& a, size_t index) {
    return splat_word(load_as<uint32_t>(a.values + 4 * index));
  }

#ifdef SKIFF_HAS_QUADS
  SKIFF_INLINE static Words sum(const BlockWeights& weights, const ActivationBlock& a,
                                size_t start) {
    Words sum = splat_word(static_cast<uint32_t>(a.starts[start]));
    SKIFF_UNROLL
    for (size_t index = 0; index < kQuads; ++index)
      sum = dot_quads(sum, weights[index], quad(a, index));
    return sum;
  }

  // The sums take turns, since each instruction waits for the one before it on the same sum.
  SKIFF_INLINE static void sum_tile(const BlockWeights (&weights)[kVectors],
                                    const ActivationBlock* a, size_t start,
                                    Words (&sums)[kRows][kVectors]) {
    unrolled<kRows * kVectors>(SKIFF_AT(i) {
      sums[i / kVectors][i % kVectors] =
          splat_word(static_cast<uint32_t>(a[i / kVectors].starts[start]));
    });
    unrolled<kQuads * kRows>(SKIFF_AT(i) {
      const Words repeated = quad(a[i % kRows], i / kRows);
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        sums[i % kRows][v] = dot_quads(sums[i % kRows][v], weights[v][i / kRows], repeated);
    });
  }
#else
  // Sixteen products of at most 15 times 127 fit in int16.
  SKIFF_INLINE static Words sum(const BlockWeights& weights, const ActivationBlock& a,
                                size_t start) {
    HalfVec pairs = byte_pairs(weights[0], quad(a, 0));
    SKIFF_UNROLL
    for (size_t index = 1; index < kQuads; ++index)
      pairs = add_byte_pairs(pairs, weights[index], quad(a, index));
    return dot_pairs(splat_word(static_cast<uint32_t>(a.starts[start])), words(pairs),
                     words(HalfVec{} + 1));
  }

  SKIFF_INLINE static void sum_tile(const BlockWeights (&weights)[kVectors],
                                    const ActivationBlock* a, size_t start,
                                    Words (&sums)[kRows][kVectors]) {
    unrolled<kRows * kVectors>(SKIFF_AT(i) {
      sums[i / kVectors][i % kVectors] = sum(weights[i % kVectors], a[i / kVectors], start);
    });
  }
#endif
};

}  // namespace

extern const MicroKernel kBroadcastBlocks = block_row<BroadcastBlocks>("broadcast");

}  // namespace skiff::SKIFF_ISA
