// Operators that draw random numbers. Each draw takes the session's next key, so it is an effect:
// it is never folded, and draws keep their order under any optimization.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/reference/random.h"
#include "platform/interruption.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/operator.h"
#include "runtime/ops/run_control.h"

namespace skiff {
namespace {

// The attribute "seed", an integer, takes the place of the session's.
std::optional<uint64_t> own_seed(const Node& node) {
  if (!node.attributes.has("seed")) return {};
  return static_cast<uint64_t>(node.attributes.integer("seed"));
}

class Drawing : public Operator {
 protected:
  explicit Drawing(const Node& node)
      : to_(node.attributes.type("to", DType::f32)), seed_(own_seed(node)) {}
  SplitMix64 generator(const Call& call) const { return SplitMix64(call.control->next_key(seed_)); }

  DType to_;

 private:
  std::optional<uint64_t> seed_;
};

// Random(shape, like?) gives offset + scale * r, where r is "uniform" in [0, 1) or standard
// "normal", as "distribution" says. It has the float type of `like`, or else "to".
class Random final : public Drawing {
 public:
  explicit Random(const Node& node)
      : Drawing(node),
        normal_(node.attributes.choice<bool>("distribution", "uniform normal")),
        offset_(node.attributes.real("offset", 0)),
        scale_(node.attributes.real("scale", 1)) {}

  void infer(const Call& call) override {
    require_integers(call.in(), "extents");
    call.set_output(0, call.has_input(1) ? call.in(1).type : to_, call.in().integers());
    require_float(call.out());
  }

  void run(const Call& call) override {
    SplitMix64 random = generator(call);
    const TensorView& y = call.out();
    WorkMeter meter;
    for (int64_t i = 0, count = y.elements(); i < count; ++i) {
      meter.add(1);
      if (normal_) {
        // Box and Muller's transform gives two at a time.
        const double radius = scale_ * std::sqrt(-2 * std::log(1 - random.uniform()));
        const double angle = 2 * std::numbers::pi * random.uniform();
        y.set_real(i, offset_ + radius * std::cos(angle));
        if (++i < count) y.set_real(i, offset_ + radius * std::sin(angle));
      } else {
        draw_uniform(random, y, i);
      }
    }
  }

 private:
  // Rounding to the output's type can reach the upper bound, which is excluded.
  void draw_uniform(SplitMix64& random, const TensorView& y, int64_t index) const {
    constexpr int kMostTries = 16;
    for (int tries = 0; tries < kMostTries; ++tries) {
      y.set_real(index, offset_ + scale_ * random.uniform());
      if (scale_ <= 0 || y.real(index) < offset_ + scale_) return;
    }
    y.set_real(index, offset_);
  }

  bool normal_;
  double offset_, scale_;
};

// Multinomial(logits, count) draws `count` classes for each row of [batch, classes], as integers
// of type "to". As in ONNX Runtime and LiteRT, a class whose logit is not finite is never drawn.
class Multinomial final : public Drawing {
 public:
  explicit Multinomial(const Node& node) : Drawing(node) {}

  void infer(const Call& call) override {
    require_float(call.in());
    require_rank(call.in(), "logits", 2);
    require(call.in().shape[1] > 0, "it has no classes to draw from");
    require(to_ == DType::i32 || to_ == DType::i64, "it gives int32 or int64, not ", to_);
    call.set_output(0, to_, {call.in().shape[0], single_integer(call.in(1), "count")});
  }

  size_t scratch_bytes(const Call& call) const override {
    return checked_bytes(DType::f64, {call.in().shape[1]});
  }

  void run(const Call& call) override {
    SplitMix64 random = generator(call);
    const int64_t classes = call.in().shape[1], count = call.out().shape[1];
    auto* const sums = reinterpret_cast<double*>(call.scratch);
    WorkMeter meter;
    for (int64_t row = 0; row < call.in().shape[0]; ++row) {
      double peak = -HUGE_VAL, total = 0;
      for (int64_t i = 0; i < classes; ++i) {
        const double logit = call.in().real(row * classes + i);
        sums[i] = std::isfinite(logit) ? logit : -HUGE_VAL;
        peak = std::max(peak, sums[i]);
      }
      if (peak == -HUGE_VAL) fail(Status::run_failed, "row ", row, " has no finite logit");
      for (int64_t i = 0; i < classes; ++i) sums[i] = total += std::exp(sums[i] - peak);
      for (int64_t i = 0; i < count; ++i) {
        meter.add(1);
        const double* drawn = std::upper_bound(sums, sums + classes - 1, total * random.uniform());
        call.out().set_integer(row * count + i, drawn - sums);
      }
    }
  }
};

constexpr OpDef kOps[] = {
    {.name = "Multinomial",
     .inputs = {2, 2},
     .attributes = "to seed",
     .shape_values = input_set(1),
     .never_fold = true,
     .has_effect = true,
     .create = make<Multinomial>},
    {.name = "Random",
     .inputs = {1, 2},
     .attributes = "distribution offset scale to seed",
     .shape_values = input_set(0),
     .metadata_only = input_set(1),
     .never_fold = true,
     .has_effect = true,
     .create = make<Random>},
};

}  // namespace

std::span<const OpDef> random_ops() { return kOps; }

}  // namespace skiff
