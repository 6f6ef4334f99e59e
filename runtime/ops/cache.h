// The operators on a cache that grows in place. A store is the cache with all its room, of which
// only `length` positions count. See passes/caches.h.
#pragma once

#include "kernels/matrix_vector.h"
#include "runtime/ops/operator.h"

namespace skiff {

// CacheMatMul(a, store, length): `scale` times a product with the matrices of a float32 store. Each
// of them serves `group` matrices of a.
class CacheMatMul final : public Operator {
 public:
  explicit CacheMatMul(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  // The product that gives row `index` of the output.
  MatrixVector row(const Call& call, int64_t index) const;
  bool transposes() const { return transpose_b_; }

 private:
  bool transpose_b_, grows_in_rows_;
  int64_t group_;
  MatrixVector product_;
  int64_t rows_per_matrix_ = 0, matrix_elements_ = 0;
};

}  // namespace skiff
