#include "kernels/simd/integer_store.h"

#include "kernels/selection.h"

namespace skiff::SKIFF_ISA {
namespace {

// Whether narrowing alone brings each sum with a residual into its range. That is the usual case,
// since converters express a ReLU by the zero point.
[[maybe_unused]] bool needs_no_clamp(const BinaryRule& addition) {
  constexpr float kMostFactors = 0x1p22F / 256;
  return addition.out.high - addition.out.low == 255 &&
         __builtin_fabsf(addition.a_factor) + __builtin_fabsf(addition.b_factor) < kMostFactors;
}

// `Vectors` neighbouring vectors of channels, of which the last has `count`, for as many pixels at
// a time as make four.
template <bool Adds, size_t Vectors, bool Clamps = true>
SKIFF_INLINE void store_byte_column(const IntegerJob& job, const SumBlock& block, size_t vector,
                                    size_t count) {
  constexpr size_t kPixels = 4 / Vectors;
  const IntegerResult& result = *job.result;
  const auto stride = static_cast<size_t>(job.geometry->output_channels);
  const size_t channel = block.channel + vector * kLanes;
  Vec factors[Vectors], offsets[Vectors];
  SKIFF_UNROLL
  for (size_t v = 0; v < Vectors; ++v) {
    factors[v] = load(job.packed.factors + channel + v * kLanes);
    offsets[v] = load(job.packed.offsets + channel + v * kLanes);
  }
  const Encoder encoder(Adds ? result.addition.out : result.coding);
  const Decoder decoder(result.addition.b);
  const Vec least = splat(static_cast<float>(result.coding.low - result.coding.zero));
  const Vec most = splat(static_cast<float>(result.coding.high - result.coding.zero));
  const Vec own_factor = splat(result.addition.a_factor);
  const Vec residual_factor = splat(result.addition.b_factor);
  const size_t start = block.pixel * stride + channel;
  uint8_t* y = static_cast<uint8_t*>(job.y) + start;
  const uint8_t* residual = Adds ? static_cast<const uint8_t*>(job.residual) + start : nullptr;
  const Words* sums = reinterpret_cast<const Words*>(block.sums) + vector;
  const size_t pixels = block.pixels, sums_stride = block.stride;
  for (size_t first = 0; first < pixels; first += kPixels) {
    Vec steps[4];
    SKIFF_UNROLL
    for (size_t part = 0; part < 4; ++part) {
      const size_t pixel = Vectors == 4 ? first : smaller(first + part / Vectors, pixels - 1),
                   v = part % Vectors;
      steps[part] = to_float(integers(sums[pixel * sums_stride + v])) * factors[v] + offsets[v];
      if constexpr (Adds) {
        const uint8_t* const row = residual + pixel * stride;
        const Vec other =
            Vectors == 4 ? decoder(row, part) : decoder(widen_bytes(row + v * kLanes, count));
        steps[part] =
            nearest_float(clamp(steps[part], least, most)) * own_factor + other * residual_factor;
      }
    }
    const ByteVec encoded = Clamps ? encoder(steps) : encoder.saturated(steps);
    SKIFF_UNROLL
    for (size_t pixel = 0; pixel < kPixels; ++pixel) {
      copy_bytes(y + (pixel == 0 ? first : smaller(first + pixel, pixels - 1)) * stride,
                 reinterpret_cast<const uint8_t*>(&encoded) + pixel * Vectors * kLanes,
                 (Vectors - 1) * kLanes + count);
    }
  }
}

template <bool Adds>
void store_byte_block(const IntegerJob& job, const SumBlock& block) {
  if (block.channels == kPanel) {
    // On ARM the clamps are too small a part of the loop for a second copy of it.
    if constexpr (Adds && kIsX86) {
      if (needs_no_clamp(job.result->addition))
        return store_byte_column<Adds, kNarrowPanelVectors, false>(job, block, 0, kLanes);
    }
    return store_byte_column<Adds, kNarrowPanelVectors>(job, block, 0, kLanes);
  }
  const size_t whole = block.channels / kLanes;
  for (size_t vector = 0; vector < whole; ++vector) {
    store_byte_column<Adds, 1>(job, block, vector, kLanes);
  }
  const size_t rest = block.channels % kLanes;
  // Channels mostly come in eights, and a count that is known here makes each store one move.
  if (kLanes == 16 && rest == 8) return store_byte_column<Adds, 1>(job, block, whole, 8);
  if (rest != 0) store_byte_column<Adds, 1>(job, block, whole, rest);
}

// float32 and int32.
void store_word_block(const IntegerJob& job, const SumBlock& block) {
  const auto stride = static_cast<size_t>(job.geometry->output_channels);
  const bool raw = job.result->kind == IntegerResult::Kind::sums;
  const Vec low = splat(job.result->low), high = splat(job.result->high);
  const PackedIntegers packed = job.packed;
  const size_t channel = block.channel, channels = block.channels;
  const int32_t operand_flip = packed.x_flip;
  for (size_t row = 0; row < block.pixels; ++row) {
    const size_t pixel = block.pixel + row;
    const size_t parameter = pixel * job.per_pixel;
    const Vec scale = splat(job.x_scales != nullptr ? job.x_scales[parameter] : 1);
    const Words zero = splat_word(
        job.x_zeros != nullptr ? (job.x_zeros[parameter] ^ job.x_coding.flip) - operand_flip : 0);
    float* y = static_cast<float*>(job.y) + pixel * stride + channel;
    const auto* residual = static_cast<const float*>(job.residual);
    const Words* sums = reinterpret_cast<const Words*>(block.sums) + row * block.stride;
    for (size_t at = 0; at < channels; at += kLanes) {
      const IntVec sum =
          integers(sums[at / kLanes] - zero * load_as<Words>(packed.column_sums + channel + at));
      Vec value = to_float(sum) * (load(packed.factors + channel + at) * scale) +
                  load(packed.offsets + channel + at);
      if (residual != nullptr) {
        value += load_first(residual + pixel * stride + channel + at, channels - at);
      }
      store_first(y + at, raw ? from_bits(sum) : clamp(value, low, high), channels - at);
    }
  }
}

constexpr IntegerLinearKernels kKernels = {
    .product = {kPanel, 1, product_scratch_bytes, run_product},
    .winograd = {kPanel, 4, winograd_scratch_bytes,
                 has(Component::int16_products) ? run_winograd : nullptr},
    .store_sums = store_sums,
};

}  // namespace

void store_sums(const IntegerJob& job, const SumBlock& block) {
  if (job.result->kind != IntegerResult::Kind::bytes) return store_word_block(job, block);
  if (job.residual != nullptr) return store_byte_block<true>(job, block);
  store_byte_block<false>(job, block);
}

}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(IntegerLinearKernels, kKernels)
