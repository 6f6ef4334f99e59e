// Unary, Binary, Select, Cast and their fusion, Formula, all run as an ElementwiseProgram.
#include <algorithm>

#include "kernels/elementwise_program.h"
#include "runtime/ops/formula.h"
#include "runtime/schedule/candidates/float_types.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// For each element, in multiply-adds: the pass over memory, and an instruction within the cache.
constexpr double kWorkOfPass = 16.0 / 3, kWorkOfInstruction = 8.0 / 3;

// A node as the lowering sees it.
struct Expression {
  explicit Expression(const KernelRequest& request) {
    for (const TensorView* input : request.call.inputs) types.push_back(input->type);
    terms = Formula::terms_of(request.node, types);
    const DType narrow = storage_type(request.options.precision);
    code = lower_terms(request.isa, types, terms,
                       is_kernel_type(request, narrow) ? narrow : DType::f32);
  }

  std::vector<DType> types;
  std::vector<ElementwiseTerm> terms;
  std::optional<ElementwiseCode> code;
};

// Whole tensors of any shape run in one go; images can also run by rows.
class FastElementwise final : public RowKernel {
 public:
  explicit FastElementwise(const KernelRequest& request)
      : FastElementwise(request.isa, Expression(request)) {}

  static Fit fit(const KernelRequest& request) {
    return Expression(request).code ? Fit::good : Fit::no;
  }

  void reshape(const Call& call) override {
    const Shape& shape = call.out().shape;
    nest_ = Formula::nest_of(call);
    count_ = static_cast<size_t>(shape.elements());
    work_ = static_cast<double>(count_) *
            (kWorkOfPass + kWorkOfInstruction * static_cast<double>(program_.instructions()));
    // A band of rows must not throw.
    streams_ = shape.rank() == 4 && !may_fail_;
    if (!streams_) return;
    rows_ = {shape[1], shape[1]};
    width_ = static_cast<size_t>(shape[2]);
    channels_ = static_cast<size_t>(shape[3]);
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
  size_t scratch_bytes(const Call&) const override { return 0; }

  bool streams() const override { return streams_; }
  const WindowAxis* rows_of(size_t input) const override {
    return by_pixel_[input] ? &rows_ : nullptr;
  }

  void run_rows(const RowCall& call) const override {
    ElementwiseProgram::Inputs inputs;
    for (int input = 0; input < inputs_; ++input) {
      inputs[input] = {call.inputs[input].at<std::byte>(by_pixel_[input] ? call.first : 0),
                       by_pixel_[input] ? (by_channel_[input] ? channels_ : 1) : 0,
                       !by_channel_[input]};
    }
    const size_t pixels = (call.last - call.first) * width_;
    program_.run_plane(inputs, call.output.at<std::byte>(call.first), has_rows_ ? pixels : 1,
                       has_rows_ ? channels_ : pixels * channels_);
  }

  void run(const Call& call) override {
    const std::byte* inputs[kMostInputs] = {};
    for (int input = 0; input < inputs_; ++input) inputs[input] = call.in(input).as<std::byte>();
    call.pool->for_ranges(count_, work_, [&](size_t begin, size_t end, size_t) {
      program_.run(nest_, inputs, call.out().as<std::byte>(), static_cast<int64_t>(begin),
                   static_cast<int64_t>(end));
    });
  }

 private:
  FastElementwise(Isa isa, Expression expression)
      : inputs_(static_cast<int>(expression.types.size())),
        may_fail_(std::any_of(expression.terms.begin(), expression.terms.end(),
                              [](const ElementwiseTerm& term) { return term.may_fail(); })),
        program_(isa, expression.types, std::move(*expression.code)) {}

  int inputs_;
  bool may_fail_;
  ElementwiseProgram program_;
  LoopNest nest_;
  size_t count_ = 0, width_ = 0, channels_ = 0;
  WindowAxis rows_;
  bool streams_ = false, has_rows_ = false;
  // Along what each input varies.
  bool by_pixel_[kMostInputs] = {}, by_channel_[kMostInputs] = {};
};

constexpr Candidate candidate(std::string_view op, std::string_view name, InputSet in_place) {
  return {.op = op,
          .name = name,
          .fit = FastElementwise::fit,
          .create = make_kernel<FastElementwise>,
          .in_place = in_place};
}

constexpr Candidate kCandidates[] = {
    candidate("Unary", "unary", input_set(0)),
    candidate("Binary", "binary", input_set(0, 1)),
    candidate("Select", "select", input_set(1, 2)),
    candidate("Cast", "cast", input_set(0)),
    candidate("Formula", "formula", input_set(0, 1, 2, 3)),
};

}  // namespace

std::span<const Candidate> elementwise_candidates() { return kCandidates; }

}  // namespace skiff
