// A float matrix product whose weights are the expansion of something smaller.
#include "kernels/compact_product.h"
#include "kernels/dispatch.h"
#include "kernels/strided_copy.h"
#include "runtime/ops/integer.h"
#include "runtime/ops/matmul.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {
namespace {

// A matrix of the weights' layout, as [columns, depth].
struct ByColumns : LoadedConstant {
  ByColumns(const Tensor& tensor, bool already) : LoadedConstant(tensor) {
    if (already) return;
    const Buffer transposed(bytes());
    shape = {shape[1], shape[0]};
    StridedCopy(shape, {1, shape[0]}, shape.strides(), type).run(data, transposed.data());
    storage = transposed;
    data = transposed.data();
  }
};

class CompactMatMul final : public Kernel {
 public:
  explicit CompactMatMul(const KernelRequest& request)
      : kernels_(vector_kernels<CompactProductKernels>(request.isa)),
        elementwise_(vector_kernels<ElementwiseKernels>(request.isa)),
        g_(request.op_as<MatMul>().geometry()),
        activation_(Activation::of(request.op_as<MatMul>().activation())) {
    const Tensor& b = request.input(1);
    const bool by_columns = request.node.attributes.flag("transpose_b");
    const auto pack = [&] {
      std::optional<ByColumns> scales, zero_points;
      if (b.compact_scale != kAbsent) scales.emplace(request.graph[b.compact_scale], by_columns);
      if (b.compact_zero_point != kAbsent)
        zero_points.emplace(request.graph[b.compact_zero_point], by_columns);
      return pack_compact(ByColumns(request.graph[b.compact], by_columns),
                          scales ? &*scales : nullptr, zero_points ? &*zero_points : nullptr,
                          kernels_.columns, *request.call.pool);
    };
    b_ = compact_matrix(request
                            .pack(Key{}.with("compact", by_columns),
                                  {b.compact, b.compact_scale, b.compact_zero_point}, pack)
                            .data);
  }

  static Fit fit(const KernelRequest& request) {
    const MatMul& op = request.op_as<MatMul>();
    const Tensor& b = request.input(1);
    if (b.compact == kAbsent || b.shape.rank() != 2 ||
        request.node.attributes.flag("transpose_a") || !is_fast_float(request, op.activation())) {
      return Fit::no;
    }
    if (b.compact_scale == kAbsent) return Fit::best;
    const int depth_axis = request.node.attributes.flag("transpose_b") ? 1 : 0;
    const Shape& scales = request.graph[b.compact_scale].shape;
    const int64_t blocks = scales[depth_axis], columns = scales[1 - depth_axis];
    const bool fits = is_byte(request.graph[b.compact].type) &&
                      (columns == 1 || columns == op.geometry().n) &&
                      (blocks == 1 || op.geometry().k / blocks % 8 == 0);
    return fits ? Fit::best : Fit::no;
  }

  size_t scratch_bytes(const Call& call) const override {
    return panel_floats() * sizeof(float) * static_cast<size_t>(call.pool->threads());
  }

  void run(const Call& call) override {
    const auto m = static_cast<size_t>(g_.m), n = static_cast<size_t>(g_.n);
    const Gemm whole{.m = m,
                     .n = n,
                     .k = static_cast<size_t>(g_.k),
                     .a = call.in().as<float>(),
                     .a_row = static_cast<ptrdiff_t>(g_.k),
                     .bias = floats_or_null(call, kBiasInput),
                     .residual = floats_or_null(call, kResidualInput),
                     .c = call.out().as<float>(),
                     .c_row = static_cast<ptrdiff_t>(n)};
    const size_t columns = kernels_.columns;
    // Expanding a weight takes as long as two multiply-adds.
    const double work = static_cast<double>(g_.m + 2) * static_cast<double>(g_.n * g_.k);
    call.pool->for_ranges(
        (n + columns - 1) / columns, work, [&](size_t begin, size_t end, size_t part) {
          Gemm share = whole;
          share.first_panel = begin;
          share.last_panel = end;
          kernels_.multiply(share, b_,
                            reinterpret_cast<float*>(call.scratch) + part * panel_floats());
          for (size_t row = 0; row < m && activation_.kind != UnaryKind::identity; ++row) {
            float* y = whole.c + row * n + begin * columns;
            elementwise_.unary(activation_, y, y, std::min(end * columns, n) - begin * columns);
          }
        });
  }

 private:
  size_t panel_floats() const { return static_cast<size_t>(g_.k) * kernels_.columns; }

  const CompactProductKernels& kernels_;
  const ElementwiseKernels& elementwise_;
  const MatMulGeometry& g_;
  Activation activation_;
  CompactMatrix b_;
};

constexpr Candidate kCandidates[] = {
    {.op = "MatMul",
     .name = "gemm_compact",
     .fit = CompactMatMul::fit,
     .create = make_kernel<CompactMatMul>,
     .packs = input_set(1),
     .in_place = input_set(kResidualInput)},
};

}  // namespace

std::span<const Candidate> compact_matmul_candidates() { return kCandidates; }

}  // namespace skiff
