#include "runtime/ops/movement.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/gemm.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

// Planes in which one side is contiguous in the source and the other in the result.
struct TransposedPlanes {
  explicit TransposedPlanes(const LoopNest& nest) {
    if (nest.row_step(0) == 1 && nest.step(1) == 1) {
      *this = {nest.row_length(), nest.rows_per_plane(), nest.step(0), nest.row_step(1)};
    } else if (nest.step(0) == 1 && nest.row_step(1) == 1) {
      *this = {nest.rows_per_plane(), nest.row_length(), nest.row_step(0), nest.step(1)};
    }
  }
  TransposedPlanes(int64_t row_count, int64_t column_count, int64_t from, int64_t to)
      : rows(row_count), columns(column_count), from_row(from), to_row(to) {}

  bool fill_a_tile() const { return rows >= 4 && columns >= 4; }

  int64_t rows = 0, columns = 0, from_row = 0, to_row = 0;
};

class FastTranspose final : public Kernel {
 public:
  explicit FastTranspose(const KernelRequest& request)
      : kernels_(vector_kernels<MatrixCopyKernels>(request.isa)),
        copy_(request.op_as<StridedRead>().copy()),
        nest_(copy_.nest()),
        planes_(nest_) {}

  static Fit fit(const KernelRequest& request) {
    const TensorView& x = request.call.in();
    if (element_size(x.type) != 4 || x.rank() < 2) return Fit::no;
    const bool may_fit = request.dynamic &&
                         transpose_order(request.node.attributes, x.rank()).back() != x.rank() - 1;
    const TransposedPlanes planes(request.op_as<StridedRead>().copy().nest());
    return may_fit || planes.fill_a_tile() ? Fit::good : Fit::no;
  }

  void reshape(const Call& /*call*/) override { planes_ = TransposedPlanes(nest_); }

  // Threads share out the planes, or the longer side of a single one.
  void run(const Call& call) override {
    const TransposedPlanes& p = planes_;
    if (!p.fill_a_tile()) return copy_.run(call.in().data, call.out().data);
    const auto transpose = [&](int64_t plane, int64_t row, int64_t rows, int64_t column,
                               int64_t columns) {
      const LoopNest::Offsets offsets = nest_.row_offsets(plane * nest_.rows_per_plane());
      kernels_.transpose(rows, columns,
                         call.in().as<float>() + offsets[0] + row * p.from_row + column,
                         static_cast<ptrdiff_t>(p.from_row),
                         call.out().as<float>() + offsets[1] + column * p.to_row + row,
                         static_cast<ptrdiff_t>(p.to_row));
    };
    const int64_t count = nest_.planes() > 1 ? nest_.planes() : std::max(p.rows, p.columns);
    const double work = 10 * static_cast<double>(call.out().elements());
    call.pool->for_ranges(count, work, [&](size_t begin, size_t end, size_t) {
      const auto first = static_cast<int64_t>(begin);
      const auto last = static_cast<int64_t>(end);
      if (nest_.planes() > 1) {
        for (int64_t plane = first; plane < last; ++plane)
          transpose(plane, 0, p.rows, 0, p.columns);
      } else if (p.rows > p.columns) {
        transpose(0, first, last - first, 0, p.columns);
      } else {
        transpose(0, 0, p.rows, first, last - first);
      }
    });
  }

 private:
  const MatrixCopyKernels& kernels_;
  const StridedCopy& copy_;
  const LoopNest& nest_;
  TransposedPlanes planes_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Transpose",
     .name = "transpose",
     .fit = FastTranspose::fit,
     .create = make_kernel<FastTranspose>},
};

}  // namespace

std::span<const Candidate> movement_candidates() { return kCandidates; }

}  // namespace skiff
