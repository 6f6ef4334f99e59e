#include "runtime/schedule/candidates/gemm_support.h"

#include <algorithm>

#include "platform/cpu.h"
#include "runtime/ops/elementwise.h"

namespace skiff {

void multiply_in_parallel(const GemmDriver& gemm, const Gemm& product, const ThreadPool& pool) {
  const ProductGrid grid{
      .rows = product.m, .columns = product.n, .panel_columns = gemm.panel_columns};
  const double work = static_cast<double>(product.m + grid.rows_for_b) *
                      static_cast<double>(product.n) * static_cast<double>(product.k + 4);
  for_tiles(pool, grid, work, [&](const Tile& tile, size_t) {
    Gemm share = product;
    const auto first = static_cast<ptrdiff_t>(tile.first_row);
    share.m = tile.last_row - tile.first_row;
    share.a += first * product.a_row;
    share.c += first * product.c_row;
    const auto narrow = static_cast<ptrdiff_t>(product.residual_columns);
    if (share.residual != nullptr) share.residual += first * (narrow != 0 ? narrow : product.c_row);
    share.first_panel = tile.first_panel;
    share.last_panel = tile.last_panel;
    gemm.multiply(share);
  });
}

bool takes_bfloat16(const KernelRequest& request) {
  return request.options.precision == Precision::bfloat16 && has_bfloat16_products();
}

GemmDriver gemm_kernels(const KernelRequest& request, Precision precision) {
  if (precision == Precision::bfloat16) return GemmDriver(Isa::avx512bf16, Operands::bf16);
  return GemmDriver(request.isa);
}

const float* packed_conv_weights(const KernelRequest& request, Precision precision,
                                 int64_t groups) {
  const auto pack = [&] {
    const LoadedConstant weights(request.input(1));
    const auto n = static_cast<size_t>(weights.shape[0] / groups);
    const auto k = static_cast<size_t>(weights.elements() / weights.shape[0]);
    return pack_matrices(
        gemm_kernels(request, precision),
        {weights.as<float>(), static_cast<size_t>(groups), n, k, 1, static_cast<ptrdiff_t>(k)},
        *request.call.pool);
  };
  return request.pack(Key{}.with("conv", precision, groups), {request.node.input(1)}, pack)
      .as<float>();
}

const float* packed_matmul_weights(const KernelRequest& request, Precision precision,
                                   const MatMulGeometry& g) {
  const auto pack = [&] {
    const LoadedConstant b(request.input(1));
    return pack_matrices(gemm_kernels(request, precision),
                         {b.as<float>(), static_cast<size_t>(b.elements() / (g.n * g.k)),
                          static_cast<size_t>(g.n), static_cast<size_t>(g.k),
                          static_cast<ptrdiff_t>(g.b_row), static_cast<ptrdiff_t>(g.b_column)},
                         *request.call.pool);
  };
  const Key method = Key{}.with("gemm", precision, g.b_row, g.b_column, g.n);
  return request.pack(method, {request.node.input(1)}, pack).as<float>();
}

const float* packed_bias(const KernelRequest& request) {
  if (!request.call.has_input(kBiasInput)) return nullptr;
  const auto copy = [&] {
    const Blob bias = request.input(kBiasInput).value.load();
    return Blob::copy_of(bias.data, bias.size);
  };
  return request.pack(Key{}.with("bias"), {request.node.input(kBiasInput)}, copy).as<float>();
}

bool is_fast_float(const KernelRequest& request, const UnaryFunction& activation) {
  return request.all_are(DType::f32) && has_fast_kernel(activation.kind) &&
         !(request.is_constant(1) && request.call.in(1).elements() == 0);
}

}  // namespace skiff
