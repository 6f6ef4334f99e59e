#include "kernels/reference/reduction.h"
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

// NllLoss(x [N, C, ...] or [C], targets [N, ...] or [], weights [C]?) is -weights[t] x[t] for each
// target t other than "ignore_index". "reduction" is "mean" (by weight), "sum" or "none".
class NllLoss final : public Operator {
 public:
  explicit NllLoss(const Node& node)
      : reduction_(node.attributes.choice<Reduction>("reduction", "mean sum none")),
        ignored_(node.attributes.integer("ignore_index", -100)) {}

  void infer(const Call& call) override {
    const TensorView& x = call.in();
    require_float(x);
    require(x.rank() > 0, "its input is a scalar");
    const int axis = x.rank() == 1 ? 0 : 1;
    split_ = AxisSplit::of(x.shape, axis, axis + 1);
    Shape losses = x.shape.slice(0, axis);
    losses.append(x.shape.slice(axis + 1, x.rank()));
    require(is_integer(call.in(1).type) && call.in(1).shape == losses, "its targets are ",
            call.in(1).type, " ", call.in(1).shape, ", but must be integers ", losses);
    require(!call.has_input(2) || call.in(2).shape == Shape{split_.length},
            "it needs one weight for each of ", split_.length, " classes");
    call.set_output(0, x.type, reduction_ == Reduction::none ? losses : Shape());
  }

  void run(const Call& call) override {
    double total = 0;
    double total_weight = 0;
    for (int64_t index = 0; index < split_.outer * split_.inner; ++index) {
      const int64_t target = call.in(1).integer(index);
      double loss = 0;
      if (target != ignored_) {
        if (target < 0 || target >= split_.length) {
          fail(Status::run_failed, "target ", target, " is out of range for ", split_.length,
               " classes");
        }
        const double weight = call.has_input(2) ? call.in(2).real(target) : 1;
        const int64_t row = index / split_.inner * split_.length + target;
        loss = -weight * call.in().real(row * split_.inner + index % split_.inner);
        total_weight += weight;
      }
      total += loss;
      if (reduction_ == Reduction::none) call.out().set_real(index, loss);
    }
    if (reduction_ == Reduction::sum) call.out().set_real(0, total);
    if (reduction_ == Reduction::mean) call.out().set_real(0, total / total_weight);
  }

 private:
  enum class Reduction { mean, sum, none };
  Reduction reduction_;
  int64_t ignored_;
  AxisSplit split_;
};

constexpr OpDef kOps[] = {
    {.name = "NllLoss",
     .inputs = {2, 3},
     .attributes = "reduction ignore_index",
     .create = make<NllLoss>},
};

}  // namespace

std::span<const OpDef> loss_ops() { return kOps; }

}  // namespace skiff
