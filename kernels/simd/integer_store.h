// From sums to results, for all integer convolutions.
#pragma once

#include "kernels/integer_linear.h"
#include "kernels/simd/requantize.h"

namespace skiff::SKIFF_ISA {

void store_sums(const IntegerJob& job, const SumBlock& block);

// Whether a Requantizer can store these channels.
SKIFF_INLINE bool stores_plain_bytes(const IntegerJob& job, size_t channels) {
  return job.result->kind == IntegerResult::Kind::bytes && job.residual == nullptr &&
         channels % kLanes == 0;
}

// For the channels from `channel` on, which must be whole vectors.
SKIFF_INLINE Requantization requantization_of(const IntegerJob& job, size_t channel,
                                              size_t channels) {
  const PackedIntegers& packed = job.packed;
  uint32_t immodest = kHasModestWay ? 0 : 1;
  for (size_t at = 0; kHasModestWay && at < channels; at += 4)
    immodest |= load_as<uint32_t>(packed.immodest + channel + at);
  return {packed.factors + channel, packed.offsets + channel, job.result->coding, immodest == 0};
}

// Writes the window of each of `count` pixels as one row.
void gather_patches(const IntegerJob& job, size_t first, size_t count, uint8_t* to, size_t stride);

// The methods of IntegerLinearKernels, each in a file of its own.

inline constexpr size_t kPanel = kNarrowPanelVectors * kLanes;
size_t product_scratch_bytes(const ConvGeometry& geometry, const PackedIntegers& packed,
                             size_t pixels);
void run_product(const IntegerJob& job);

size_t winograd_scratch_bytes(const ConvGeometry& geometry, const PackedIntegers& packed,
                              size_t pixels);
void run_winograd(const IntegerJob& job);

}  // namespace skiff::SKIFF_ISA
