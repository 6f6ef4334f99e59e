#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/elementwise_program.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/formula.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// In multiply-adds, for the choice of threads: these kernels wait for memory.
constexpr double kWorkPerElement = 8;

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
      : kernels_(vector_kernels<ElementwiseKernels>(request.isa)),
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

using Instruction = ElementwiseProgram::Instruction;

std::vector<Instruction> instructions_of(const Node& node) {
  static_assert(Formula::kMostInputs == ElementwiseProgram::kMostInputs);
  std::vector<Instruction> instructions;
  for (const Formula::Term& term : Formula::terms_of(node)) {
    instructions.push_back({term.is_unary(), Activation::of(term.function()),
                            static_cast<BinaryKind>(term.kind), term.left, term.right});
  }
  return instructions;
}

// A Binary or a Formula.
class FastFormula final : public ElementwiseKernel {
 public:
  explicit FastFormula(const KernelRequest& request)
      : inputs_(static_cast<int>(request.call.inputs.size())),
        program_(vector_kernels<ElementwiseKernels>(request.isa), inputs_,
                 instructions_of(request.node)) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits = request.all_are(DType::f32) && has_fast_kernel(binary_kind(request.node)) &&
                      has_fast_kernel(read_activation(request.node.attributes).kind);
    return fits ? Fit::good : Fit::no;
  }

  // Every term must be as large as the output.
  bool takes(const Call& call) const override {
    const Shape& shape = call.out().shape;
    const std::span<const Instruction> terms = program_.instructions();
    return std::all_of(terms.begin(), terms.end(), [&](const Instruction& term) {
      if (std::max(term.left, term.right) >= Formula::kMostInputs) return true;
      const Shape& left = call.in(term.left >= 0 ? term.left : term.right).shape;
      const Shape& right = term.right >= 0 ? call.in(term.right).shape : left;
      return left == shape || broadcast(left, right).elements() == shape.elements();
    });
  }

  void reshape(const Call& call) override {
    const Shape& shape = call.out().shape;
    nest_ = Formula::nest_of(call);
    ElementwiseKernel::reshape(call);
    work_ *= static_cast<double>(program_.instructions().size() + 2) / 3;
    streams_ = shape.rank() == 4;
    has_rows_ = false;
    for (int input = 0; input < inputs_ && streams_; ++input) {
      const Shape& own = call.in(input).shape;
      by_pixel_[input] = own.rank() == 4 && own.slice(0, 3) == shape.slice(0, 3);
      by_channel_[input] = !own.empty() && own.back() == shape.back();
      has_rows_ = has_rows_ || by_pixel_[input] != by_channel_[input];
      const int64_t pixels = own.product(own.rank() == 4 ? 1 : 0, own.rank() - 1);
      streams_ = by_pixel_[input] || pixels == 1;
    }
    streams_ = streams_ && std::count(by_pixel_, by_pixel_ + inputs_, true) != 0;
  }

  bool streams() const override { return streams_; }
  const WindowAxis* rows_of(size_t input) const override {
    return by_pixel_[input] ? &rows_ : nullptr;
  }

  void run_rows(const RowCall& call) const override {
    ElementwiseProgram::Operands inputs;
    for (int input = 0; input < inputs_; ++input) {
      const size_t stride = by_pixel_[input] ? (by_channel_[input] ? channels_ : 1) : 0;
      inputs[input] = {call.inputs[input].at<float>(by_pixel_[input] ? call.first : 0),
                       static_cast<ptrdiff_t>(stride), !by_channel_[input]};
    }
    const size_t pixels = (call.last - call.first) * width_;
    program_.run_plane(inputs, call.output.at<float>(call.first), has_rows_ ? pixels : 1,
                       has_rows_ ? channels_ : pixels * channels_);
  }

  void run(const Call& call) override {
    const float* inputs[Formula::kMostInputs] = {};
    for (int input = 0; input < inputs_; ++input) inputs[input] = call.in(input).as<float>();
    call.pool->for_ranges(count_, work_, [&](size_t begin, size_t end, size_t) {
      program_.run(nest_, inputs, call.out().as<float>(), static_cast<int64_t>(begin),
                   static_cast<int64_t>(end));
    });
  }

 private:
  int inputs_;
  ElementwiseProgram program_;
  LoopNest nest_;
  bool streams_ = false, has_rows_ = false;
  // Along what each input varies.
  bool by_pixel_[Formula::kMostInputs] = {}, by_channel_[Formula::kMostInputs] = {};
};

constexpr Candidate kCandidates[] = {
    {.op = "Unary",
     .name = "unary",
     .fit = FastUnary::fit,
     .create = make_kernel<FastUnary>,
     .in_place = input_set(0)},
    {.op = "Binary",
     .name = "binary",
     .fit = FastFormula::fit,
     .create = make_kernel<FastFormula>,
     .in_place = input_set(0, 1)},
    {.op = "Formula",
     .name = "formula",
     .fit = [](const KernelRequest&) { return Fit::good; },
     .create = make_kernel<FastFormula>,
     .in_place = input_set(0, 1, 2, 3)},
};

}  // namespace

std::span<const Candidate> elementwise_candidates() { return kCandidates; }

}  // namespace skiff
