#include "runtime/ops/cache.h"

#include "kernels/dispatch.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

class CacheProduct final : public Kernel {
 public:
  explicit CacheProduct(const KernelRequest& request) : op_(request.op_as<CacheMatMul>()) {
    const auto& kernels = vector_kernels<MatrixVectorKernels>(request.isa);
    multiply_ = op_.transposes() ? kernels.matrix_times_vector : kernels.vector_times_matrix;
  }

  static Fit fit(const KernelRequest& /*request*/) { return Fit::good; }

  void run(const Call& call) override {
    const auto rows = static_cast<size_t>(call.out().shape.product(0, call.out().rank() - 1));
    call.pool->for_each(rows, op_.multiply_adds(call), [&](size_t row, size_t /*thread*/) {
      multiply_(op_.row(call, static_cast<int64_t>(row)));
    });
  }

 private:
  const CacheMatMul& op_;
  void (*multiply_)(const MatrixVector&);
};

constexpr Candidate kCandidates[] = {
    {.op = "CacheMatMul",
     .name = "matrix_vector",
     .fit = CacheProduct::fit,
     .create = make_kernel<CacheProduct>},
};

}  // namespace

std::span<const Candidate> cache_candidates() { return kCandidates; }

}  // namespace skiff
