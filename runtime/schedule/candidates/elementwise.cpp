#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/float_elementwise.h"
#include "kernels/loop_nest.h"
#include "runtime/ops/elementwise.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// In multiply-adds, for the choice of threads: these kernels wait for memory.
constexpr double kWorkPerElement = 8;
// A piece stays in the first-level cache for its activation.
constexpr int64_t kPiece = 4096;

// Whole tensors of any shape run in one go; images can also run by rows.
class ElementwiseKernel : public RowKernel {
 public:
  void reshape(const Call& call) override {
    const Shape& shape = call.out().shape;
    count_ = static_cast<size_t>(shape.elements());
    work_ = kWorkPerElement * static_cast<double>(count_);
    if (shape.rank() != 4) return;
    rows_ = {shape[1], shape[1]};
    width_ = static_cast<size_t>(shape[2]);
    channels_ = static_cast<size_t>(shape[3]);
  }
  size_t scratch_bytes(const Call&) const override { return 0; }

 protected:
  size_t count_ = 0, width_ = 0, channels_ = 0;
  WindowAxis rows_;
};

class FastUnary final : public ElementwiseKernel {
 public:
  explicit FastUnary(const KernelRequest& request)
      : kernels_(float_kernels<ElementwiseKernels>(request.isa)),
        function_(Activation::of(read_function(request.node.attributes, "kind"))) {}

  static Fit fit(const KernelRequest& request) {
    const UnaryKind kind = read_function(request.node.attributes, "kind").kind;
    return request.all_are(DType::f32) && has_fast_kernel(kind) ? Fit::good : Fit::no;
  }

  const WindowAxis* rows_of(size_t) const override { return &rows_; }
  void run_rows(const RowCall& call) const override {
    kernels_.unary(function_, call.inputs[0].at<float>(call.first),
                   call.output.at<float>(call.first),
                   (call.last - call.first) * width_ * channels_);
  }

  void run(const Call& call) override {
    call.pool->for_ranges(count_, work_, [&](size_t begin, size_t end, size_t) {
      kernels_.unary(function_, call.in().as<float>() + begin, call.out().as<float>() + begin,
                     end - begin);
    });
  }

 private:
  const ElementwiseKernels& kernels_;
  Activation function_;
};

class FastBinary final : public ElementwiseKernel {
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
    ElementwiseKernel::reshape(call);
    streams_ = shape.rank() == 4;
    for (size_t input = 0; input < 2 && streams_; ++input) {
      const Shape& own = call.in(input).shape;
      by_pixel_[input] = own.rank() == 4 && own.slice(0, 3) == shape.slice(0, 3);
      by_channel_[input] = !own.empty() && own.back() == shape.back();
      const int64_t pixels = own.product(own.rank() == 4 ? 1 : 0, own.rank() - 1);
      streams_ = by_pixel_[input] || pixels == 1;
    }
    streams_ = streams_ && (by_pixel_[0] || by_pixel_[1]);
  }

  bool streams() const override { return streams_; }
  const WindowAxis* rows_of(size_t input) const override {
    return by_pixel_[input] ? &rows_ : nullptr;
  }

  void run_rows(const RowCall& call) const override {
    const size_t pixels = (call.last - call.first) * width_;
    const auto operand = [&](size_t input) {
      const size_t stride = by_pixel_[input] ? (by_channel_[input] ? channels_ : 1) : 0;
      return RowOperand{call.inputs[input].at<float>(by_pixel_[input] ? call.first : 0),
                        static_cast<ptrdiff_t>(stride), !by_channel_[input]};
    };
    const bool dense = by_pixel_[0] == by_channel_[0] && by_pixel_[1] == by_channel_[1];
    float* y = call.output.at<float>(call.first);
    kernels_.binary(kind_, operand(0), operand(1), y, dense ? 1 : pixels,
                    dense ? pixels * channels_ : channels_);
    if (activation_.kind != UnaryKind::identity)
      kernels_.unary(activation_, y, y, pixels * channels_);
  }

  void run(const Call& call) override {
    call.pool->for_ranges(count_, work_, [&](size_t begin, size_t end, size_t) {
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
  bool streams_ = false;
  bool by_pixel_[2] = {}, by_channel_[2] = {};  // along what each operand varies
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
