// A row or two expand each weight in a register. More rows expand a panel once, in cache, for the
// float product. Either way memory is read at the weights' own size.
#include "kernels/compact_product.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kVectors = kNarrowPanelVectors;
constexpr size_t kColumns = kVectors * kLanes;
constexpr size_t kMostDirectRows = 2;

SKIFF_INLINE Vec widen_halves(const uint16_t* from) {
#if defined(SKIFF_ISA_AVX512)
  return _mm512_maskz_cvtph_ps(kAllLanes, load_as<__m256i>(from));
#elif defined(SKIFF_ISA_AVX2)
  return _mm256_cvtph_ps(load_as<__m128i>(from));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
  // Without a denormal float on the way, since a run flushes those.
  const IntVec half{from[0], from[1], from[2], from[3]};
  const IntVec size = half & 0x7fff;
  const IntVec normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
  const Vec value = size < 0x400 ? to_float(size) * 0x1p-24F : from_bits(normal);
  return half == size ? value : -value;
#endif
}

template <size_t Bits, bool HasZeros>
class Panel {
 public:
  SKIFF_INLINE Panel(const CompactMatrix& matrix, size_t k, size_t index)
      : k_(k),
        block_(matrix.block),
        values_(static_cast<const std::byte*>(matrix.values) +
                index * ((k + kAtOnce - 1) / kAtOnce) * kStepBytes),
        scales_(matrix.scales),
        zeros_(matrix.zeros),
        first_parameter_(index * (k / block_) * kColumns) {}

  // y = x times the panel, for one row.
  void multiply(const float* x, Vec (&y)[kVectors]) const {
    for (size_t first = 0; first < k_; first += block_) {
      Vec sums[kChains][kVectors] = {};
      walk(
          first, [&](size_t position, size_t member, size_t vector, Vec weight)
                     __attribute__((always_inline)) {
                       Vec& sum = sums[member % kChains][vector];
                       sum = fma(splat(x[position]), weight, sum);
                     });
      SKIFF_UNROLL
      for (size_t vector = 0; vector < kVectors; ++vector) {
        SKIFF_UNROLL
        for (size_t chain = 1; chain < kChains; ++chain) sums[0][vector] += sums[chain][vector];
        y[vector] = fma(sums[0][vector], scale(first, vector), y[vector]);
      }
    }
  }

  // Writes [k, columns].
  void expand(float* to) const {
    for (size_t first = 0; first < k_; first += block_) {
      Vec scales[kVectors];
      SKIFF_UNROLL
      for (size_t vector = 0; vector < kVectors; ++vector) scales[vector] = scale(first, vector);
      walk(
          first, [&](size_t position, size_t, size_t vector, Vec weight)
                     __attribute__((always_inline)) {
                       store(to + position * kColumns + vector * kLanes,
                             Bits == 16 ? weight : weight * scales[vector]);
                     });
    }
  }

 private:
  static constexpr size_t kChains = 8 / kVectors;
  static constexpr size_t kAtOnce = Bits == 16 ? 1 : 32 / Bits;
  static constexpr size_t kStepBytes = kColumns * kAtOnce * Bits / 8;
  static constexpr size_t kUnrolled = Bits == 16 ? 4 : kAtOnce;

  SKIFF_INLINE size_t parameter(size_t first, size_t vector) const {
    return first_parameter_ +
           static_cast<uint32_t>(first) / static_cast<uint32_t>(block_) * kColumns +
           vector * kLanes;
  }
  SKIFF_INLINE Vec scale(size_t first, size_t vector) const {
    return Bits == 16 ? splat(1) : load(scales_ + parameter(first, vector));
  }

  SKIFF_INLINE static Vec field(const std::byte* step, size_t member, size_t vector) {
    if constexpr (Bits == 16) {
      return widen_halves(reinterpret_cast<const uint16_t*>(step) + member * kColumns +
                          vector * kLanes);
    } else {
      const auto words = load_as<IntVec>(step + vector * sizeof(IntVec));
      return to_float(words << static_cast<int>(32 - Bits * (member + 1)) >>
                      static_cast<int>(32 - Bits));
    }
  }

  // Shows `visit` each vector of one block's weights, without their scale.
  template <class Visit>
  SKIFF_INLINE void walk(size_t first, const Visit& visit) const {
    Vec zeros[kVectors] = {};
    SKIFF_UNROLL
    for (size_t vector = 0; HasZeros && vector < kVectors; ++vector) {
      zeros[vector] = load(zeros_ + parameter(first, vector));
    }
    const std::byte* step = values_ + first / kAtOnce * kStepBytes;
    const auto show = [&](size_t position, size_t member, size_t chain)
        __attribute__((always_inline)) {
      SKIFF_UNROLL
      for (size_t vector = 0; vector < kVectors; ++vector) {
        const Vec weight = field(step, member, vector);
        visit(position + member, chain, vector, HasZeros ? weight - zeros[vector] : weight);
      }
    };
    size_t position = first;
    const size_t end = first + block_;
    for (; position + kUnrolled <= end;
         position += kUnrolled, step += kUnrolled / kAtOnce * kStepBytes) {
      SKIFF_UNROLL
      for (size_t member = 0; member < kUnrolled; ++member) show(position, member, member);
    }
    for (size_t member = 0; position + member < end; ++member) show(position, member, 0);
  }

  size_t k_, block_;
  const std::byte* values_;
  const float *scales_, *zeros_;
  size_t first_parameter_;
};

// The float product wants a last panel of only as many vectors as it needs.
void narrow_panel(float* panel, size_t k, size_t columns) {
  const size_t kept = (columns + kLanes - 1) / kLanes * kLanes;
  for (size_t position = 1; position < k && kept < kColumns; ++position) {
    for (size_t at = 0; at < kept; at += kLanes) {
      store(panel + position * kept + at, load(panel + position * kColumns + at));
    }
  }
}

template <size_t Bits, bool HasZeros>
void multiply_panels(const Gemm& product, const CompactMatrix& b, float* scratch) {
  const GemmDriver gemm(Isa::SKIFF_ISA);
  for (size_t index = product.first_panel; index < product.last_panel; ++index) {
    const Panel<Bits, HasZeros> panel(b, product.k, index);
    const size_t first = index * kColumns;
    const auto shifted = [first](const float* operand) {
      return operand != nullptr ? operand + first : nullptr;
    };
    const Gemm part{.m = product.m,
                    .n = smaller(kColumns, product.n - first),
                    .k = product.k,
                    .a = product.a,
                    .a_row = product.a_row,
                    .b = scratch,
                    .bias = shifted(product.bias),
                    .residual = shifted(product.residual),
                    .c = product.c + first,
                    .c_row = product.c_row};
    if (part.m > kMostDirectRows) {
      panel.expand(scratch);
      narrow_panel(scratch, part.k, part.n);
      gemm.multiply(part);
      continue;
    }
    for (ptrdiff_t row = 0; row < static_cast<ptrdiff_t>(part.m); ++row) {
      Vec y[kVectors] = {};
      panel.multiply(part.a + row * part.a_row, y);
      for (size_t at = 0; at < part.n; at += kLanes) {
        Vec value = y[at / kLanes];
        if (part.bias != nullptr) value += load_first(part.bias + at, part.n - at);
        if (part.residual != nullptr)
          value += load_first(part.residual + row * part.c_row + at, part.n - at);
        store_first(part.c + row * part.c_row + at, value, part.n - at);
      }
    }
  }
}

void multiply(const Gemm& product, const CompactMatrix& b, float* scratch) {
  if (b.bits == 16) return multiply_panels<16, false>(product, b, scratch);
  if (b.zeros == nullptr) {
    return (b.bits == 8 ? multiply_panels<8, false> : multiply_panels<4, false>)(product, b,
                                                                                 scratch);
  }
  (b.bits == 8 ? multiply_panels<8, true> : multiply_panels<4, true>)(product, b, scratch);
}

constexpr CompactProductKernels kKernels = {kColumns, multiply};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(CompactProductKernels, kKernels)
