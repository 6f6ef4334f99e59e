#include "runtime/schedule/candidates/gemm_support.h"

#include <algorithm>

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
    share.a = gemm.element.at(product.a, first * product.a_row);
    share.c = gemm.element.at(product.c, first * product.c_row);
    const auto narrow = static_cast<ptrdiff_t>(product.residual_columns);
    share.residual =
        gemm.element.at(product.residual, first * (narrow != 0 ? narrow : product.c_row));
    share.first_panel = tile.first_panel;
    share.last_panel = tile.last_panel;
    gemm.multiply(share);
  });
}

GemmDriver gemm_for(const KernelRequest& request, bool dense_a) {
  const DType type = request.call.out().type;
  Operands operands = native_operands(request.isa, type);
  if (type == DType::f16 && request.options.emulates_float16) operands = Operands::f16;
  if (type == DType::bf16 && !dense_a) operands = Operands::f32;
  return GemmDriver(request.isa, type, operands);
}

Key packing_key(const GemmDriver& gemm, std::string_view method) {
  return Key{}.with(method, gemm.type, gemm.operands());
}

const void* packed_conv_weights(const KernelRequest& request, const GemmDriver& gemm,
                                int64_t groups) {
  const auto pack = [&] {
    const LoadedConstant weights(request.input(1));
    const auto n = static_cast<size_t>(weights.shape[0] / groups);
    const auto k = static_cast<size_t>(weights.elements() / weights.shape[0]);
    return pack_matrices(
        gemm,
        {weights.as<float>(), static_cast<size_t>(groups), n, k, 1, static_cast<ptrdiff_t>(k)},
        *request.call.pool);
  };
  return request.pack(packing_key(gemm, "conv").with(groups), {request.node.input(1)}, pack).data;
}

const void* packed_matmul_weights(const KernelRequest& request, const GemmDriver& gemm,
                                  const MatMulGeometry& g) {
  const auto pack = [&] {
    const LoadedConstant b(request.input(1));
    return pack_matrices(gemm,
                         {b.as<float>(), static_cast<size_t>(b.elements() / (g.n * g.k)),
                          static_cast<size_t>(g.n), static_cast<size_t>(g.k),
                          static_cast<ptrdiff_t>(g.b_row), static_cast<ptrdiff_t>(g.b_column)},
                         *request.call.pool);
  };
  const Key method = packing_key(gemm, "gemm").with(g.b_row, g.b_column, g.n);
  return request.pack(method, {request.node.input(1)}, pack).data;
}

const void* packed_bias(const KernelRequest& request) {
  if (!request.call.has_input(kBiasInput)) return nullptr;
  const auto copy = [&] {
    const Blob bias = request.input(kBiasInput).value.load();
    return Blob::copy_of(bias.data, bias.size);
  };
  return request.pack(Key{}.with("bias"), {request.node.input(kBiasInput)}, copy).data;
}

bool is_fast_float(const KernelRequest& request, const UnaryFunction& activation) {
  const Call& call = request.call;
  const DType type = call.out().type;
  const auto is_of = [&](size_t input, DType wanted) {
    return !call.has_input(input) || call.in(input).type == wanted;
  };
  return is_kernel_type(request, type) &&
         is_of(0, request.node.op == "ConvFromPlanes" ? DType::f32 : type) &&
         is_of(1, DType::f32) && is_of(kBiasInput, type) && is_of(kResidualInput, type) &&
         has_fast_kernel(activation.kind) &&
         !(request.is_constant(1) && call.in(1).elements() == 0);
}

}  // namespace skiff
