// A float matrix product whose weights are the expansion of something smaller.
#include "kernels/weight_only_product.h"
#include "runtime/ops/matmul.h"
#include "runtime/passes/block_products.h"
#include "runtime/schedule/candidates/encoded_weights.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {
namespace {

class WeightOnlyMatMul final : public Kernel {
 public:
  explicit WeightOnlyMatMul(const KernelRequest& request)
      : kernels_(vector_kernels<WeightOnlyKernels>(request.isa)),
        elementwise_(vector_kernels<UnaryKernels>(request.isa)),
        g_(request.op_as<MatMul>().geometry()),
        activation_(Activation::of(request.op_as<MatMul>().activation())),
        b_(packed_encoded_weights(request, 1, request.node.attributes.flag("transpose_b"))) {}

  static Fit fit(const KernelRequest& request) {
    const Attributes& attributes = request.node.attributes;
    return is_encoded_matrix(request.graph, request.input(1),
                             attributes.flag("transpose_b") ? 1 : 0) &&
                   !attributes.flag("transpose_a") && request.all_are(DType::f32) &&
                   is_fast_float(request, request.op_as<MatMul>().activation())
               ? Fit::best
               : Fit::no;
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
            float* y = call.out().as<float>() + row * n + begin * columns;
            elementwise_.unary(activation_, y, y, std::min(end * columns, n) - begin * columns);
          }
        });
  }

 private:
  size_t panel_floats() const { return static_cast<size_t>(g_.k) * kernels_.columns; }

  const WeightOnlyKernels& kernels_;
  const UnaryKernels& elementwise_;
  const MatMulGeometry& g_;
  Activation activation_;
  EncodedMatrix b_;
};

constexpr Candidate kCandidates[] = {
    {.op = "MatMul",
     .name = "gemm_compact",
     .fit = WeightOnlyMatMul::fit,
     .create = make_kernel<WeightOnlyMatMul>,
     .packs = input_set(1),
     .in_place = input_set(kResidualInput)},
};

}  // namespace

std::span<const Candidate> weight_only_candidates() { return kCandidates; }

}  // namespace skiff
