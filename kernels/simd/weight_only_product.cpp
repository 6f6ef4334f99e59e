// A row or two expand each weight in a register. More rows expand a panel once, in cache, for the
// float product. Either way memory is read at the weights' own size.
#include "kernels/weight_only_product.h"

#include "kernels/simd/encoded_block.h"
#include "kernels/simd/stored.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kVectors = kNarrowPanelVectors;
constexpr size_t kColumns = kVectors * kLanes;
constexpr size_t kMostDirectRows = 2;

// One or two encoded panels, side by side.
template <size_t Bits, bool HasZeros>
class Panel {
 public:
  SKIFF_INLINE Panel(const EncodedMatrix& matrix, size_t index)
      : k_(matrix.k),
        block_(matrix.block),
        scale_bytes_(matrix.scale_bytes),
        has_zeros_(matrix.zero_bytes != 0),
        header_bytes_(matrix.header_bytes()),
        block_bytes_(matrix.block_bytes()),
        panel_bytes_(matrix.panel_bytes()),
        blocks_(matrix.panels + index * (kVectors / kEncodedVectors) * panel_bytes_) {}

  // y = x times the panel, for one row.
  SKIFF_INLINE void multiply(const float* x, Vec (&y)[kVectors]) const {
    const std::byte* block = blocks_;
    for (size_t first = 0; first < k_; first += block_, block += block_bytes_) {
      Vec sums[kChains][kVectors] = {};
      walk(
          block, first,
          [&](size_t position, size_t member, size_t vector, Vec weight)
              __attribute__((always_inline)) {
                Vec& sum = sums[member % kChains][vector];
                sum = fma(splat(x[position]), weight, sum);
              });
      SKIFF_UNROLL
      for (size_t vector = 0; vector < kVectors; ++vector) {
        SKIFF_UNROLL
        for (size_t chain = 1; chain < kChains; ++chain) sums[0][vector] += sums[chain][vector];
        y[vector] = fma(sums[0][vector], scale(block, vector), y[vector]);
      }
    }
  }

  // Writes [k, columns].
  SKIFF_INLINE void expand(float* to) const {
    const std::byte* block = blocks_;
    for (size_t first = 0; first < k_; first += block_, block += block_bytes_) {
      Vec scales[kVectors];
      SKIFF_UNROLL
      for (size_t vector = 0; vector < kVectors; ++vector) scales[vector] = scale(block, vector);
      walk(
          block, first,
          [&](size_t position, size_t, size_t vector, Vec weight) __attribute__((always_inline)) {
            store(to + position * kColumns + vector * kLanes,
                  Bits == 16 ? weight : weight * scales[vector]);
          });
    }
  }

 private:
  static constexpr size_t kChains = 8 / kVectors;
  static constexpr size_t kUnrolled = Bits == 16 ? 4 : 8;
  static constexpr size_t kStepBytes = kUnrolled * Bits / 8 * kEncodedColumns;

  SKIFF_INLINE const std::byte* in_panel(const std::byte* first, size_t vector) const {
    return first + vector / kEncodedVectors * panel_bytes_;
  }
  SKIFF_INLINE Vec scale(const std::byte* block, size_t vector) const {
    if constexpr (Bits == 16) return splat(1);
    return block_scales(scale_bytes_, in_panel(block, vector), vector % kEncodedVectors);
  }

  SKIFF_INLINE Vec field(const std::byte* step, size_t member, size_t vector) const {
    step = in_panel(step, vector);
    vector %= kEncodedVectors;
    if constexpr (Bits == 16) {
      return widen_halves(reinterpret_cast<const uint16_t*>(step) + member * kEncodedColumns +
                          vector * kLanes);
    } else {
      const size_t row = Bits == 8 ? member % 2 : 0, place = Bits == 8 ? member / 2 : member;
      const auto words = load_as<IntVec>(step + (row * kEncodedVectors + vector) * sizeof(IntVec));
      return to_float(words << static_cast<int>(32 - Bits * (place + 1)) >>
                      static_cast<int>(32 - Bits));
    }
  }

  // Shows `visit` each vector of one block's weights, without their scale.
  template <class Visit>
  SKIFF_INLINE void walk(const std::byte* block, size_t first, const Visit& visit) const {
    Vec zeros[kVectors] = {};
    if (HasZeros && has_zeros_) {
      SKIFF_UNROLL
      for (size_t vector = 0; vector < kVectors; ++vector)
        zeros[vector] =
            block_zero_points(scale_bytes_, in_panel(block, vector), vector % kEncodedVectors);
    }
    const std::byte* step = block + header_bytes_;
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
    for (; position + kUnrolled <= end; position += kUnrolled, step += kStepBytes) {
      SKIFF_UNROLL
      for (size_t member = 0; member < kUnrolled; ++member) show(position, member, member);
    }
    for (size_t member = 0; position + member < end; ++member) show(position, member, 0);
  }

  size_t k_, block_, scale_bytes_;
  bool has_zeros_;
  size_t header_bytes_, block_bytes_, panel_bytes_;
  const std::byte* blocks_;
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
void multiply_row(const EncodedMatrix& b, size_t index, const float* x, float* y) {
  Vec sums[kVectors] = {};
  Panel<Bits, HasZeros>(b, index).multiply(x, sums);
  SKIFF_UNROLL
  for (size_t vector = 0; vector < kVectors; ++vector) store(y + vector * kLanes, sums[vector]);
}

// Many rows share its cost, so one copy serves weights with and without zero points.
template <size_t Bits>
void expand_panel(const EncodedMatrix& b, size_t index, float* to) {
  Panel<Bits, Bits != 16>(b, index).expand(to);
}

struct PanelKernels {
  void (*multiply_row[2])(const EncodedMatrix&, size_t, const float*, float*);  // by zero points
  void (*expand)(const EncodedMatrix&, size_t, float*);
};

template <size_t Bits>
constexpr PanelKernels kPanelKernels{{multiply_row<Bits, false>, multiply_row<Bits, Bits != 16>},
                                     expand_panel<Bits>};

void multiply(const Gemm& product, const EncodedMatrix& b, float* scratch) {
  const GemmDriver gemm(Isa::SKIFF_ISA);
  const PanelKernels& panel =
      b.bits == 16 ? kPanelKernels<16> : (b.bits == 8 ? kPanelKernels<8> : kPanelKernels<4>);
  for (size_t index = product.first_panel; index < product.last_panel; ++index) {
    const size_t first = index * kColumns;
    const Gemm part{.m = product.m,
                    .n = smaller(kColumns, product.n - first),
                    .k = product.k,
                    .a = product.a,
                    .a_row = product.a_row,
                    .b = scratch,
                    .bias = gemm.element.at(product.bias, first),
                    .residual = gemm.element.at(product.residual, first),
                    .c = gemm.element.at(product.c, first),
                    .c_row = product.c_row};
    if (part.m > kMostDirectRows) {
      panel.expand(b, index, scratch);
      narrow_panel(scratch, part.k, part.n);
      gemm.multiply(part);
      continue;
    }
    for (ptrdiff_t row = 0; row < static_cast<ptrdiff_t>(part.m); ++row) {
      float y[kColumns];
      panel.multiply_row[b.zero_bytes != 0](b, index, stored(part.a) + row * part.a_row, y);
      for (size_t at = 0; at < part.n; at += kLanes) {
        Vec value = load(y + at);
        if (part.bias != nullptr) value += load_first(stored(part.bias) + at, part.n - at);
        if (part.residual != nullptr)
          value += load_first(stored(part.residual) + row * part.c_row + at, part.n - at);
        store_first(stored(part.c) + row * part.c_row + at, value, part.n - at);
      }
    }
  }
}

constexpr WeightOnlyKernels kKernels = {kColumns, multiply};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(WeightOnlyKernels, kKernels)
