// A register tile is a few output channels by a few vectors of positions.
#include "kernels/direct_convolution.h"

#include "kernels/simd/activation.h"
#include "kernels/simd/tiles/float_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

// Adds one term to each sum. The shorter side of the tile waits in registers.
template <size_t kOutputs, size_t kVectors>
SKIFF_INLINE void add_term(Vec (&sums)[kOutputs][kVectors], const float* const (&weights)[kOutputs],
                           size_t i, const float* const (&inputs)[kVectors], ptrdiff_t offset) {
  constexpr bool kHoldsWeights = kOutputs < kVectors;
  constexpr size_t kHeld = smaller(kOutputs, kVectors), kPassing = larger(kOutputs, kVectors);
  Vec held[kHeld];
  SKIFF_UNROLL
  for (size_t h = 0; h < kHeld; ++h)
    held[h] = kHoldsWeights ? splat(weights[h][i]) : load(inputs[h] + offset);
  SKIFF_UNROLL
  for (size_t p = 0; p < kPassing; ++p) {
    if constexpr (kHoldsWeights) {
      const Vec x = load(inputs[p] + offset);
      SKIFF_UNROLL
      for (size_t h = 0; h < kHeld; ++h) accumulate(sums[h][p], x, held[h]);
    } else {
      const Vec weight = splat(weights[p][i]);
      SKIFF_UNROLL
      for (size_t h = 0; h < kHeld; ++h) accumulate(sums[p][h], held[h], weight);
    }
  }
}

template <size_t kOutputs, size_t kVectors>
void multiply_outputs(const DirectProduct& product, size_t first) {
  static_assert(kVectors <= DirectProduct::kMostVectorsAtOnce);
  const StoreActivation activation(product.activation);
  const size_t k = product.k, plane = product.output_plane;
  const int32_t* const offsets = product.offsets;
  float* const output = product.output + first * plane;
  const float* weights[kOutputs];
  SKIFF_UNROLL
  for (size_t o = 0; o < kOutputs; ++o)
    weights[o] = product.weights + (first + o) * product.weight_row;
  for (size_t done = 0; done < product.vectors; done += kVectors) {
    const int32_t* const starts = product.starts + done;
    Vec sums[kOutputs][kVectors];
    SKIFF_UNROLL
    for (size_t o = 0; o < kOutputs; ++o) {
      const Vec bias = splat(product.bias != nullptr ? product.bias[first + o] : 0);
      SKIFF_UNROLL
      for (Vec& sum : sums[o]) sum = bias;
    }
    if (product.accumulates) {
      SKIFF_UNROLL
      for (size_t o = 0; o < kOutputs; ++o) {
        SKIFF_UNROLL
        for (size_t v = 0; v < kVectors; ++v) sums[o][v] += load(output + o * plane + starts[v]);
      }
    }
    const float* inputs[kVectors];
    SKIFF_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      inputs[v] = product.input + starts[v];
      asm("" : "+r"(inputs[v]));  // one register a vector, and one offset for all
    }
    for (size_t i = 0; i < k; ++i) add_term(sums, weights, i, inputs, offsets[i]);
    const Vec low = splat(activation.low), high = splat(activation.high);
    SKIFF_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      float* const to = output + starts[v];
      SKIFF_UNROLL
      for (size_t o = 0; o < kOutputs; ++o) store(to + o * plane, clamp(sums[o][v], low, high));
    }
  }
  activation.after_store(output, kOutputs * plane);
}

// Outputs are spread evenly, since a tile of one loads a vector for every product.
void multiply(const DirectProduct& product) {
  constexpr size_t kMost = DirectProduct::kMostOutputsAtOnce;
  constexpr void (*kTiles[kMost])(const DirectProduct&, size_t) = {
      multiply_outputs<1, 8>, multiply_outputs<2, 6>, multiply_outputs<3, 4>,
      multiply_outputs<4, 3>};
  for (size_t first = 0, count = 0; first < product.outputs; first += count) {
    const size_t left = product.outputs - first;
    count = left <= kMost ? left : (left < 2 * kMost ? (left + 1) / 2 : kMost);
    kTiles[count - 1](product, first);
  }
}

constexpr DirectConvKernels kKernels{multiply};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(DirectConvKernels, kKernels)
