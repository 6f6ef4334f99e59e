// The matrix product with both operands rounded to bfloat16, and sums in float32. A pair of
// bfloat16 has the size of a float, so this is simd/gemm.cpp on half the depth, compiled with a
// dot product of pairs in place of the multiply-add.
#include "kernels/simd/gemm.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kRows = 48;
constexpr size_t kDepth = 512;

constexpr size_t pairs_in(size_t count) { return (count + 1) / 2; }

void round_to_pairs(const float* from, ptrdiff_t step, size_t count, float* to) {
  for (size_t i = 0; i < count; i += 2 * kLanes) {
    const size_t rest = smaller(count - i, 2 * kLanes);
    const float* source = from + static_cast<ptrdiff_t>(i) * step;
    float gathered[2 * kLanes];
    if (step != 1) {
      for (size_t j = 0; j < rest; ++j) gathered[j] = source[static_cast<ptrdiff_t>(j) * step];
      source = gathered;
    }
    const Vec high = rest > kLanes ? load_first(source + kLanes, rest - kLanes) : Vec{};
    const auto pairs = _mm512_cvtne2ps_pbh(high, load_first(source, rest));
    store_first(to + i / 2, __builtin_bit_cast(Vec, pairs), pairs_in(rest));
  }
}

size_t packed_floats(size_t n, size_t k) { return gemm_packed_floats(n, pairs_in(k)); }

// Each kDepth of b is one block, a series of panels.
void pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column, float* packed,
          size_t first_panel, size_t last_panel) {
  constexpr size_t kColumns = kPanelVectors * kLanes;
  float panel[kColumns * kDepth / 2];
  for (size_t first = 0; first < k; first += kDepth) {
    const size_t depth = smaller(kDepth, k - first);
    for (size_t column = first_panel * kColumns; column < n && column / kColumns < last_panel;
         column += kColumns) {
      const size_t columns = smaller(kColumns, n - column);
      for (size_t j = 0; j < columns; ++j) {
        round_to_pairs(b + static_cast<ptrdiff_t>(first) * b_row +
                           static_cast<ptrdiff_t>(column + j) * b_column,
                       b_row, depth, panel + j * kDepth / 2);
      }
      gemm_pack(columns, pairs_in(depth), panel, 1, kDepth / 2,
                packed + packed_floats(n, first) + packed_floats(column, depth));
    }
  }
}

void multiply(const Gemm& g) {
  alignas(64) float pairs[kRows * kDepth / 2];
  for (size_t row = 0; row < g.m; row += kRows) {
    Gemm block = g;
    block.m = smaller(kRows, g.m - row);
    block.a = pairs;
    block.a_column = 1;
    block.c += static_cast<ptrdiff_t>(row) * g.c_row;
    if (g.residual != nullptr) block.residual += static_cast<ptrdiff_t>(row) * g.c_row;
    size_t first = 0;
    do {
      const size_t depth = smaller(kDepth, g.k - first);
      block.k = pairs_in(depth);
      block.a_row = static_cast<ptrdiff_t>(block.k);
      for (size_t r = 0; r < block.m; ++r) {
        round_to_pairs(g.a + static_cast<ptrdiff_t>(row + r) * g.a_row +
                           static_cast<ptrdiff_t>(first) * g.a_column,
                       g.a_column, depth, pairs + r * block.k);
      }
      first += depth;
      block.activation = first == g.k ? g.activation : Activation{};
      gemm(block);
      block.b += packed_floats(g.n, depth);
      block.bias = nullptr;
      block.residual = block.c;
    } while (first < g.k);
  }
}

}  // namespace
}  // namespace skiff::SKIFF_ISA

const skiff::GemmKernels& skiff::bfloat16_gemm_kernels() {
  using namespace SKIFF_ISA;
  static constexpr GemmKernels kKernels{
      kLanes, kPanelVectors * kLanes, packed_floats, pack, multiply, nullptr};
  return kKernels;
}
