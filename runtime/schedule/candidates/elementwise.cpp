#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/float_elementwise.h"
#include "kernels/loop_nest.h"
#include "runtime/ops/elementwise.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

// In multiply-adds, for the choice of threads: these kernels wait for memory.
constexpr double kWorkPerElement = 8;
// A piece stays in the first-level cache for its activation.
constexpr int64_t kPiece = 4096;

class FastUnary final : public Kernel {
 public:
  explicit FastUnary(const KernelRequest& request)
      : kernels_(float_kernels<ElementwiseKernels>(request.isa)),
        function_(Activation::of(read_function(request.node.attributes, "kind"))) {}

  static Fit fit(const KernelRequest& request) {
    const UnaryKind kind = read_function(request.node.attributes, "kind").kind;
    return request.all_are(DType::f32) && has_fast_kernel(kind) ? Fit::good : Fit::no;
  }

  void reshape(const Call& call) override { count_ = static_cast<size_t>(call.out().elements()); }

  void run(const Call& call) override {
    call.pool->for_ranges(count_, kWorkPerElement * static_cast<double>(count_),
                          [&](size_t begin, size_t end, size_t) {
                            kernels_.unary(function_, call.in().as<float>() + begin,
                                           call.out().as<float>() + begin, end - begin);
                          });
  }

 private:
  const ElementwiseKernels& kernels_;
  Activation function_;
  size_t count_ = 0;
};

class FastBinary final : public Kernel {
 public:
  explicit FastBinary(const KernelRequest& request)
      : kernels_(float_kernels<ElementwiseKernels>(request.isa)),
        kind_(binary_kind(request.node)),
        activation_(Activation::of(read_activation(request.node.attributes))) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits = request.all_are(DType::f32) && has_fast_kernel(binary_kind(request.node)) &&
                      has_fast_kernel(read_activation(request.node.attributes).kind);
    return fits ? Fit::good : Fit::no;
  }

  void reshape(const Call& call) override {
    const Shape& shape = call.out().shape;
    nest_ = {
        shape,
        {broadcast_strides(call.in(0).shape, shape), broadcast_strides(call.in(1).shape, shape)}};
    count_ = shape.elements();
  }

  void run(const Call& call) override {
    call.pool->for_ranges(
        static_cast<size_t>(count_), kWorkPerElement * static_cast<double>(count_),
        [&](size_t begin, size_t end, size_t) {
          for (auto at = static_cast<int64_t>(begin); at < static_cast<int64_t>(end);) {
            at += run_piece(call, at, static_cast<int64_t>(end) - at);
          }
        });
  }

 private:
  // Whole rows of one plane, or a part of one row. Returns the number of elements done.
  int64_t run_piece(const Call& call, int64_t first, int64_t most) const {
    const int64_t length = nest_.row_length();
    const int64_t row = first / length;
    const int64_t column = first % length;
    most = std::min(most, kPiece);
    const int64_t columns = std::min(length - column, most);
    const int64_t rows_left = nest_.rows_per_plane() - row % nest_.rows_per_plane();
    const int64_t rows = columns < length ? 1 : std::min(most / length, rows_left);
    const LoopNest::Offsets offsets = nest_.row_offsets(row);
    const auto operand = [&](int index) {
      const int64_t offset = offsets[index] + column * nest_.step(index);
      return RowOperand{call.in(index).as<float>() + offset,
                        static_cast<ptrdiff_t>(nest_.row_step(index)), nest_.step(index) == 0};
    };
    float* y = call.out().as<float>() + first;
    kernels_.binary(kind_, operand(0), operand(1), y, rows, columns);
    if (activation_.kind != UnaryKind::identity) kernels_.unary(activation_, y, y, rows * columns);
    return rows * columns;
  }

  const ElementwiseKernels& kernels_;
  BinaryKind kind_;
  Activation activation_;
  LoopNest nest_;
  int64_t count_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "Unary",
     .name = "unary",
     .fit = FastUnary::fit,
     .create = make_kernel<FastUnary>,
     .in_place = input_set(0),
     .dynamic = true},
    {.op = "Binary",
     .name = "binary",
     .fit = FastBinary::fit,
     .create = make_kernel<FastBinary>,
     .in_place = input_set(0, 1),
     .dynamic = true},
};

}  // namespace

std::span<const Candidate> elementwise_candidates() { return kCandidates; }

}  // namespace skiff
