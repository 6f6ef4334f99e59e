#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/float_elementwise.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/formula.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// In multiply-adds, for the choice of threads: these kernels wait for memory.
constexpr double kWorkPerElement = 8;
// The floats of all terms for one piece, which stay in the first-level cache.
constexpr int64_t kRoom = 4096;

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

// Runs a Binary or a Formula piece by piece: all terms on one piece, and then the next piece.
class FastFormula final : public ElementwiseKernel {
 public:
  explicit FastFormula(const KernelRequest& request)
      : kernels_(float_kernels<ElementwiseKernels>(request.isa)),
        terms_(Formula::terms_of(request.node)),
        inputs_(static_cast<int>(request.call.inputs.size())) {
    assign_slots();
  }

  static Fit fit(const KernelRequest& request) {
    const bool fits = request.all_are(DType::f32) && has_fast_kernel(binary_kind(request.node)) &&
                      has_fast_kernel(read_activation(request.node.attributes).kind);
    return fits ? Fit::good : Fit::no;
  }

  // Every term must be as large as the output.
  bool takes(const Call& call) const override {
    const Shape& shape = call.out().shape;
    return std::all_of(terms_.begin(), terms_.end(), [&](const Formula::Term& term) {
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
    work_ *= static_cast<double>(terms_.size() + 2) / 3;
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
    Operands inputs;
    for (int input = 0; input < inputs_; ++input) {
      const size_t stride = by_pixel_[input] ? (by_channel_[input] ? channels_ : 1) : 0;
      inputs[input] = {call.inputs[input].at<float>(by_pixel_[input] ? call.first : 0),
                       static_cast<ptrdiff_t>(stride), !by_channel_[input]};
    }
    const size_t pixels = (call.last - call.first) * width_;
    run_plane(inputs, call.output.at<float>(call.first), has_rows_ ? pixels : 1,
              has_rows_ ? channels_ : pixels * channels_);
  }

  void run(const Call& call) override {
    call.pool->for_ranges(count_, work_, [&](size_t begin, size_t end, size_t) {
      for (auto at = static_cast<int64_t>(begin); at < static_cast<int64_t>(end);) {
        at += run_from(call, at, static_cast<int64_t>(end) - at);
      }
    });
  }

 private:
  using Operands = std::array<RowOperand, Formula::kMostInputs>;
  static constexpr int kOutput = -1;

  // A term takes the slot of an operand that no later term reads. The last ones work in the output,
  // once no input is still to be read, since the output may lie over one.
  void assign_slots() {
    const auto count = static_cast<int>(terms_.size());
    int last_readers[Formula::kMostInputs + Formula::kMostTerms] = {};
    for (int index = 0; index < count; ++index) {
      for (const int operand : {terms_[index].left, terms_[index].right}) {
        if (operand >= 0) last_readers[operand] = index;
      }
    }
    int in_output = count - 1;
    while (in_output > 0 && terms_[in_output].is_unary() &&
           terms_[in_output].left == Formula::kMostInputs + in_output - 1) {
      --in_output;
    }
    int slots = 0;
    for (int index = 0; index < count; ++index) {
      int slot = index < in_output ? slots : kOutput;
      for (const int operand : {terms_[index].left, terms_[index].right}) {
        if (slot != kOutput && operand >= Formula::kMostInputs && last_readers[operand] == index)
          slot = slots_[operand - Formula::kMostInputs];
      }
      slots_[index] = slot;
      slots = std::max(slots, slot + 1);
    }
    piece_ = static_cast<size_t>(slots == 0 ? kRoom : kRoom / (slots + 1) / 16 * 16);
  }

  // Whole rows of one plane, or a part of one row. Returns the number of elements done.
  int64_t run_from(const Call& call, int64_t first, int64_t most) const {
    const int64_t length = nest_.row_length();
    const int64_t row = first / length;
    const int64_t column = first % length;
    const int64_t columns = std::min(length - column, most);
    const int64_t rows_left = nest_.rows_per_plane() - row % nest_.rows_per_plane();
    const int64_t rows = columns < length ? 1 : std::min(most / length, rows_left);
    const LoopNest::Offsets offsets = nest_.row_offsets(row);
    Operands inputs;
    for (int input = 0; input < inputs_; ++input) {
      inputs[input] = {call.in(input).as<float>() + offsets[input] + column * nest_.step(input),
                       static_cast<ptrdiff_t>(nest_.row_step(input)), nest_.step(input) == 0};
    }
    run_plane(inputs, call.out().as<float>() + first, static_cast<size_t>(rows),
              static_cast<size_t>(columns));
    return rows * columns;
  }

  void run_plane(const Operands& inputs, float* y, size_t rows, size_t length) const {
    const size_t row_step = std::max<size_t>(piece_ / length, 1);
    for (size_t row = 0; row < rows; row += row_step) {
      for (size_t column = 0; column < length; column += piece_) {
        Operands piece = inputs;
        for (int input = 0; input < inputs_; ++input) {
          piece[input].data += static_cast<ptrdiff_t>(row) * piece[input].stride +
                               static_cast<ptrdiff_t>(piece[input].repeats ? 0 : column);
        }
        run_piece(piece, y + row * length + column, std::min(row_step, rows - row),
                  std::min(piece_, length - column));
      }
    }
  }

  void run_piece(const Operands& inputs, float* y, size_t rows, size_t length) const {
    alignas(64) float room[kRoom];
    const auto place_of = [&](size_t term) {
      return slots_[term] == kOutput ? y : room + slots_[term] * piece_;
    };
    const auto stride = static_cast<ptrdiff_t>(length);
    for (size_t index = 0; index < terms_.size(); ++index) {
      const Formula::Term& term = terms_[index];
      const auto alpha = static_cast<float>(term.alpha);
      const auto operand = [&](int which) -> RowOperand {
        if (which < 0) return {&alpha, 0, true};
        if (which < Formula::kMostInputs) return inputs[which];
        return {place_of(which - Formula::kMostInputs), stride};
      };
      const RowOperand left = operand(term.left);
      if (term.is_unary()) {
        kernels_.unary(Activation::of(term.function()), left.data, place_of(index), rows * length);
        continue;
      }
      const RowOperand right = operand(term.right);
      const auto is_flat = [&](const RowOperand& x) {
        return x.stride == (x.repeats ? 0 : stride);
      };
      const bool flat = is_flat(left) && is_flat(right);
      kernels_.binary(static_cast<BinaryKind>(term.kind), left, right, place_of(index),
                      flat ? 1 : rows, flat ? rows * length : length);
    }
  }

  const ElementwiseKernels& kernels_;
  std::vector<Formula::Term> terms_;
  int inputs_;
  int slots_[Formula::kMostTerms] = {};
  size_t piece_ = 0;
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
