#include "runtime/ops/matmul.h"

#include "runtime/schedule/candidates/gemm_support.h"

#include "kernels/dispatch.h"
#include "kernels/matrix_vector.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

// A constant b is packed once; any other is packed in each run, into scratch.
class GemmMatMul final : public Kernel {
 public:
  explicit GemmMatMul(const KernelRequest& request)
      : kernels_(gemm_for(request, !request.node.attributes.flag("transpose_a"))),
        vectors_(vector_kernels<MatrixVectorKernels>(request.isa)),
        geometry_(request.op_as<MatMul>().geometry()),
        activation_(Activation::of(request.op_as<MatMul>().activation())) {
    if (request.is_constant(1)) packed_ = packed_matmul_weights(request, kernels_, geometry_);
  }

  static Fit fit(const KernelRequest& request) {
    return is_fast_float(request, request.op_as<MatMul>().activation()) ? Fit::good : Fit::no;
  }

  size_t scratch_bytes(const Call& call) const override {
    if (packed_ != nullptr) return 0;
    const size_t copies = geometry_.batch.elements() > 1 ? call.pool->threads() : 1;
    return float_bytes(packed_floats(), copies, kernels_.type);
  }

  void run(const Call& call) override {
    const auto batches = static_cast<size_t>(geometry_.batch.elements());
    void* const scratch = call.scratch;
    if (reads_b_once(call)) return multiply_rows(call);
    if (batches == 1) return multiply_in_parallel(kernels_, product(call, 0, scratch), *call.pool);
    const double work =
        static_cast<double>(call.out().elements()) * static_cast<double>(geometry_.k);
    if (work > kWorkPerSlice * static_cast<double>(batches)) {
      for (int64_t batch = 0; batch < geometry_.batch.elements(); ++batch) {
        multiply_in_parallel(kernels_, product(call, batch, scratch), *call.pool);
      }
      return;
    }
    call.pool->for_each(batches, work, [&](size_t batch, size_t thread) {
      void* own =
          packed_ != nullptr ? nullptr : kernels_.element.at(scratch, thread * packed_floats());
      kernels_.multiply(product(call, static_cast<int64_t>(batch), own));
    });
  }

 private:
  size_t packed_floats() const { return kernels_.packed_floats(geometry_.n, geometry_.k); }

  // For a single row, as in a decoder's attention, packing b would take longer than the product.
  bool reads_b_once(const Call& call) const {
    return packed_ == nullptr && kernels_.type == DType::f32 && geometry_.m == 1 &&
           call.inputs.size() == 2 && activation_.kind == UnaryKind::identity && geometry_.k != 0 &&
           static_cast<double>(geometry_.n * geometry_.k) <= kWorkPerSlice;
  }

  void multiply_rows(const Call& call) const {
    const MatMulGeometry& g = geometry_;
    const bool by_rows = g.b_row == 1 && g.b_column == g.k;
    const double work = 4 * static_cast<double>(call.out().elements()) * static_cast<double>(g.k);
    call.pool->for_each(static_cast<size_t>(g.batch.elements()), work, [&](size_t batch, size_t) {
      const auto [a_offset, b_offset] = offsets_of(static_cast<int64_t>(batch));
      MatrixVector row;
      row.matrix = call.in(1).as<float>() + b_offset;
      row.x = call.in().as<float>() + a_offset;
      row.y = call.out().as<float>() + static_cast<int64_t>(batch) * g.n;
      row.rows = static_cast<size_t>(by_rows ? g.n : g.k);
      row.columns = row.row_stride = static_cast<size_t>(by_rows ? g.k : g.n);
      (by_rows ? vectors_.matrix_times_vector : vectors_.vector_times_matrix)(row);
    });
  }

  std::pair<int64_t, int64_t> offsets_of(int64_t batch) const {
    const MatMulGeometry& g = geometry_;
    int64_t a_offset = 0;
    int64_t b_offset = 0;
    for (int axis = g.batch.rank() - 1; batch != 0; batch /= g.batch[axis--]) {
      a_offset += batch % g.batch[axis] * g.a_batch[axis];
      b_offset += batch % g.batch[axis] * g.b_batch[axis];
    }
    return {a_offset, b_offset};
  }

  Gemm product(const Call& call, int64_t batch, void* scratch) const {
    const MatMulGeometry& g = geometry_;
    const int64_t c_offset = batch * g.m * g.n;
    const auto [a_offset, b_offset] = offsets_of(batch);
    if (packed_ == nullptr) {
      kernels_.pack(g.n, g.k, call.in(1).as<float>() + b_offset, g.b_row, g.b_column, scratch, 0,
                    SIZE_MAX);
    }
    const ElementSize element = kernels_.element;
    return {.m = static_cast<size_t>(g.m),
            .n = static_cast<size_t>(g.n),
            .k = static_cast<size_t>(g.k),
            .a = element.at(call.in().data, a_offset),
            .a_row = static_cast<ptrdiff_t>(g.a_row),
            .a_column = static_cast<ptrdiff_t>(g.a_column),
            .b = packed_ != nullptr ? element.at(packed_, b_offset / (g.n * g.k) * packed_floats())
                                    : scratch,
            .bias = data_or_null(call, kBiasInput),
            .residual = element.at(data_or_null(call, kResidualInput), c_offset),
            .c = element.at(call.out().data, c_offset),
            .c_row = static_cast<ptrdiff_t>(g.n),
            .activation = activation_};
  }

  GemmDriver kernels_;
  const MatrixVectorKernels& vectors_;
  const MatMulGeometry& geometry_;
  Activation activation_;
  const void* packed_ = nullptr;
};

constexpr Candidate kCandidates[] = {
    {.op = "MatMul",
     .name = "gemm",
     .fit = GemmMatMul::fit,
     .create = make_kernel<GemmMatMul>,
     .packs = input_set(1),
     .in_place = input_set(kResidualInput)},
};

}  // namespace

std::span<const Candidate> matmul_candidates() { return kCandidates; }

}  // namespace skiff
