#include "runtime/schedule/candidates/gemm_support.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "platform/interruption.h"
#include "platform/precision.h"
#include "runtime/ops/elementwise.h"

namespace skiff {

GemmSplit::GemmSplit(size_t panel_columns, size_t m, size_t n, size_t threads)
    : rows(m), panels((n + panel_columns - 1) / panel_columns), row_parts(threads) {
  // Beside its share of the products, a thread pays for reading its columns of b, and more for its
  // rows of a, some of which another core wrote.
  double least = 0;
  for (size_t columns = 1; columns <= std::min(threads, panels); ++columns) {
    if (threads % columns != 0) continue;
    const size_t row_share = (m * columns + threads - 1) / threads;
    const size_t column_share = (panels + columns - 1) / columns * panel_columns;
    const double cost = static_cast<double>(row_share + 3) * static_cast<double>(column_share + 8);
    if (columns == 1 || cost < least) {
      least = cost;
      column_parts = columns;
      row_parts = threads / columns;
    }
  }
}

void multiply_in_parallel(const GemmKernels& kernels, const Gemm& product, const ThreadPool& pool) {
  // Reading the weights costs about as much as three more rows.
  const double work = static_cast<double>(product.m + 3) * static_cast<double>(product.n) *
                      static_cast<double>(product.k + 4);
  const size_t parts = interruptible_parts(work, static_cast<size_t>(pool.threads_for(work)));
  if (parts == 1) return kernels.multiply(product);
  const GemmSplit split(kernels.panel_columns, product.m, product.n, parts);
  pool.for_each(split.parts(), work, [&](size_t part, size_t) {
    Gemm share = product;
    const auto first = static_cast<ptrdiff_t>(split.first_row(part));
    share.m = split.last_row(part) - split.first_row(part);
    share.a += first * product.a_row;
    share.c += first * product.c_row;
    const auto narrow = static_cast<ptrdiff_t>(product.residual_columns);
    if (share.residual != nullptr) share.residual += first * (narrow != 0 ? narrow : product.c_row);
    share.first_panel = split.first_panel(part);
    share.last_panel = split.last_panel(part);
    kernels.multiply(share);
  });
}

bool takes_bfloat16(const KernelRequest& request) {
  return request.options.precision == Precision::bfloat16 && has_bfloat16_products();
}

const GemmKernels& gemm_kernels(const KernelRequest& request,
                                [[maybe_unused]] Precision precision) {
#ifdef __x86_64__
  if (precision == Precision::bfloat16) return bfloat16_gemm_kernels();
#endif
  return float_kernels<GemmKernels>(request.isa);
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
