// The driver of the micro-kernels for block-quantized operands.
#include "kernels/block_product.h"

#include "kernels/blocking.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/encoded_block.h"
#include "kernels/simd/integer_vector.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kValues = ActivationBlock::kValues, kVectors = kValues / kLanes;
// Results stay in the first-level cache until they are complete.
constexpr size_t kTileFloats = 4096;

using Bytes16 = uint8_t __attribute__((vector_size(16)));

SKIFF_INLINE void quantize_block(const float* x, ActivationBlock& block) {
  // As integers, so that a NaN is the largest.
  IntVec sizes{};
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const IntVec size = bits_of(abs(load(x + v * kLanes)));
    sizes = size > sizes ? size : sizes;
  }
  const float largest = fold_lanes(from_bits(sizes), [](Quad a, Quad b) {
    using IntQuad = int32_t __attribute__((vector_size(16)));
    const auto left = __builtin_bit_cast(IntQuad, a), right = __builtin_bit_cast(IntQuad, b);
    return __builtin_bit_cast(Quad, left > right ? left : right);
  });
  const Vec inverse = splat(largest > kLeastBlockMagnitude ? 127 / largest : 0);
  constexpr size_t kParts = (kVectors + 3) / 4;
  ByteVec unsigned_bytes[kParts];
  Words total{};
  SKIFF_UNROLL
  for (size_t part = 0; part < kParts; ++part) {
    IntVec rounded[4] = {};
    SKIFF_UNROLL
    for (size_t v = 0; v < smaller<size_t>(kVectors, 4); ++v) {
      rounded[v] = nearest(load(x + (4 * part + v) * kLanes) * inverse);
      total += words(rounded[v]);
    }
    unsigned_bytes[part] = narrow(rounded, HalfVec{} + 128);
  }
  SKIFF_UNROLL
  for (size_t at = 0; at < kValues; at += sizeof(Bytes16)) {
    const Bytes16 some = load_as<Bytes16>(reinterpret_cast<uint8_t*>(unsigned_bytes) + at) ^ 128;
    store_as(block.values + at, __builtin_shufflevector(some, some, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10,
                                                        12, 14, 9, 11, 13, 15));
  }
  const bool is_finite = largest < __builtin_inff();
  const float sum = is_finite ? sum_lanes(to_float(integers(total))) : 0;
  block.scale = is_finite ? largest * (1.0F / 127) : __builtin_nanf("");
  block.negated_sum = -sum * block.scale;
  block.starts[ActivationBlock::kForNibbles] = -8 * static_cast<int32_t>(sum);
  block.starts[ActivationBlock::kForBytes] = -128 * static_cast<int32_t>(sum);
  block.starts[ActivationBlock::kForUnsigned] = 0;
}

void quantize(const float* x, size_t k, ActivationBlock* to, size_t step) {
  for (const float* end = x + k; x != end; x += kValues, to += step) quantize_block(x, *to);
}

// Some rows of some panels, as [panels][padded rows][columns].
struct ResultTile {
  size_t first_row, rows, padded_rows, first_panel, panels;

  // Shows `visit` the place of each vector in the tile and in C, its column and its count.
  template <class Visit>
  SKIFF_INLINE void for_vectors(size_t n, size_t row_count, const Visit& visit) const {
    for (size_t panel = 0; panel < panels; ++panel) {
      const size_t column = (first_panel + panel) * kEncodedColumns;
      const size_t count = smaller(kEncodedColumns, n - column);
      for (size_t row = 0; row < row_count; ++row) {
        const size_t own = (panel * padded_rows + row) * kEncodedColumns;
        const size_t place = (first_row + row) * n + column;
        if (count == kEncodedColumns) {
          SKIFF_UNROLL
          for (size_t at = 0; at < kEncodedColumns; at += kLanes)
            visit(own + at, place + at, column + at, kLanes);
        } else {
          for (size_t at = 0; at < count; at += kLanes)
            visit(own + at, place + at, column + at, count - at);
        }
      }
    }
  }
};

void multiply_tile(const BlockProduct& p, const ResultTile& tile, const BlockOperand& b,
                   const float* residual, float* results) {
  __builtin_memset(results, 0, tile.panels * tile.padded_rows * kEncodedColumns * sizeof(float));
  if (const float* const bias = b.bias; bias != nullptr || residual != nullptr) {
    tile.for_vectors(
        p.n, tile.rows,
        [&](size_t own, size_t place, size_t column, size_t count) __attribute__((always_inline)) {
          Vec start = bias != nullptr ? load_first(bias + column, count) : Vec{};
          if (residual != nullptr) start += load_first(residual + place, count);
          store(results + own, start);
        });
  }
  p.kernel->multiply_blocks({tile.padded_rows, p.a + tile.first_row, p.a_step, &b.weights,
                             tile.first_panel, tile.panels, results});
}

void multiply(const BlockProduct& p) {
  alignas(64) float results[kTileFloats], factors[kTileFloats];
  const size_t granule = p.kernel->rows;
  const auto whole_tiles = [&](size_t rows) { return (rows + granule - 1) / granule * granule; };
  // Fewer rows would not repay the unpacking of the weights.
  constexpr size_t kLeastRows = 32;
  const size_t row_bytes = p.b->weights.k / kValues * sizeof(ActivationBlock);
  const size_t most_rows = smaller(larger(2 * kBlocking.most_block_bytes / row_bytes, kLeastRows),
                                   kTileFloats / kEncodedColumns);
  const size_t parts = (p.last_row - p.first_row + most_rows - 1) / most_rows;
  const size_t step = whole_tiles((p.last_row - p.first_row + parts - 1) / parts);
  for (size_t row = p.first_row; row < p.last_row; row += step) {
    const size_t rows = smaller(step, p.last_row - row);
    const size_t padded_rows = rows == 1 ? 1 : whole_tiles(rows);
    const size_t most_panels = kTileFloats / kEncodedColumns / padded_rows;
    for (size_t panel = p.first_panel; panel < p.last_panel; panel += most_panels) {
      const ResultTile tile{row, rows, padded_rows, panel,
                            smaller(most_panels, p.last_panel - panel)};
      multiply_tile(p, tile, *p.b, p.residual, results);
      if (p.activation.kind != UnaryKind::identity)
        apply_unary(p.activation, results, results, tile.panels * padded_rows * kEncodedColumns);
      const bool is_gated = p.factor != nullptr;
      if (is_gated) multiply_tile(p, tile, *p.factor, nullptr, factors);
      float* const c = p.c;
      tile.for_vectors(
          p.n,
          rows, [&](size_t own, size_t place, size_t, size_t count) __attribute__((always_inline)) {
            const Vec value = load(results + own);
            store_first(c + place, is_gated ? value * load(factors + own) : value, count);
          });
    }
  }
}

// Without a micro-kernel nothing calls these, so they need not be linked.
constexpr BlockProductKernels kKernels = Isa::SKIFF_ISA == Isa::portable
                                             ? BlockProductKernels{}
                                             : BlockProductKernels{quantize, multiply};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(BlockProductKernels, kKernels)
