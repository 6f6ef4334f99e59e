#include "converter/verify.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "converter/inputs/owned_tensor.h"
#include "kernels/stored_types.h"
#include "kernels/strided_copy.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A result near zero may be what is left of much larger terms.
constexpr double kSmallestMagnitude = 0.01;
constexpr double kHalfPrecisionTolerance = 0.02;
constexpr double kMostRoundingUnits = 3;
constexpr double kUnitsOfAByte = 255;

struct Comparison {
  double largest = 0;  // of the differences
  double mean = 0;
  double magnitude = kSmallestMagnitude;
  int64_t index = 0;

  double error() const { return largest / magnitude; }
};

Comparison compare(const TensorView& actual, const TensorView& expected) {
  Comparison result;
  for (int64_t index = 0, count = expected.elements(); index < count; ++index) {
    const double got = actual.real(index);
    const double wanted = expected.real(index);
    if (std::isfinite(wanted)) result.magnitude = std::max(result.magnitude, std::abs(wanted));
    double distance =
        got == wanted || (std::isnan(got) && std::isnan(wanted)) ? 0 : std::abs(got - wanted);
    if (std::isnan(distance)) distance = kInfinity;
    if (distance == 0 && !is_float(expected.type) &&
        actual.integer(index) != expected.integer(index)) {
      distance = 1;
    }
    result.mean += distance / static_cast<double>(count);
    if (distance <= result.largest) continue;
    result.largest = distance;
    result.index = index;
  }
  return result;
}

bool is_comparable(const TensorView& actual, const TensorView& expected) {
  const bool is_rounded = is_narrow_float(actual.type) && expected.type == DType::f32;
  return (actual.type == expected.type || is_rounded) && actual.elements() == expected.elements();
}

Difference difference_in_kind(std::string place, const TensorView& actual,
                              const TensorView& expected) {
  return {std::move(place),
          text("it is ", actual.type, " ", actual.shape, ", but plainly ", expected.type, " ",
               expected.shape),
          kInfinity};
}

Difference difference_of(std::string place, const Comparison& found, const TensorView& actual,
                         const TensorView& expected) {
  if (found.largest == 0) return {std::move(place), "identical", 0};
  return {std::move(place),
          text("element ", found.index, " of ", expected.shape, " is ", actual.real(found.index),
               ", but plainly ", expected.real(found.index)),
          found.error()};
}

Difference output_difference(const Session& optimized, const Session& plain, size_t index) {
  std::string place = text("output ", Quoted{plain.declared_output(index).name});
  const TensorView actual = optimized.output(index);
  const TensorView expected = plain.output(index);
  if (actual.data == nullptr || expected.data == nullptr) {
    const auto is_missing = [](const TensorView& view) {
      return view.data == nullptr || view.elements() == 0;
    };
    if (is_missing(actual) == is_missing(expected)) return {place, "identical", 0};
    return {place, "only one of the graphs produces it", kInfinity};
  }
  if (!is_comparable(actual, expected) || actual.shape != expected.shape) {
    return difference_in_kind(place, actual, expected);
  }
  return difference_of(place, compare(actual, expected), actual, expected);
}

OwnedTensor transposed(const TensorView& from, const Shape& order) {
  const OwnedTensor to(from.type, permuted(from.shape, order));
  if (to.elements() != 0) {
    StridedCopy(to.shape, permuted(from.shape.strides(), order), to.shape.strides(), from.type)
        .run(from.data, to.data);
  }
  return to;
}

bool rounds_to_integers(const Node& node) {
  const bool has_body =
      std::any_of(node.attributes.begin(), node.attributes.end(), [](const Attribute& attribute) {
        return attribute.graph && std::any_of(attribute.graph->nodes.begin(),
                                              attribute.graph->nodes.end(), rounds_to_integers);
      });
  return has_body || node.op == "Quantize" || node.op == "DynamicQuantize" ||
         node.op == "BlockMatMul";
}

class Verifier {
 public:
  Verifier(const Plan& plain, const Plan& optimized, double tolerance, Precision precision)
      : plain_(plain.graph()),
        optimized_(optimized.graph()),
        tolerance_(tolerance),
        precision_(precision) {
    for (const Node& node : plain_.nodes) {
      // A copy's id was made up after the passes, so the two graphs do not share it.
      if (node.op == "Copy") continue;
      // Nor do they share the float32 operands that a pass has made for a float16 product.
      if (node.op == "BlockMatMul" && is_widened(node.input(0))) {
        unshared_.insert(node.inputs.begin(), node.inputs.end());
        unshared_.insert(node.output());
      }
      for (const TensorId id : node.outputs) {
        if (id == kAbsent) continue;
        const auto viewed = op_def(node.op).view ? sources_.find(node.input(0)) : sources_.end();
        sources_[id] = viewed != sources_.end() ? viewed->second : Source{id, &node};
      }
    }
    for (const Step& step : optimized.steps()) {
      for (const TensorId id : step.node->outputs) {
        if (const std::optional<Counterpart> found = counterpart_of(id)) values_[found->source.id];
      }
    }
  }

  void record(const Step& step) {
    for (size_t index = 0; index < step.node->outputs.size(); ++index) {
      const auto wanted = values_.find(step.node->outputs[index]);
      if (wanted == values_.end()) continue;
      const TensorView& view = step.call.out(index);
      wanted->second = transposed(view, identity_order(view.rank()));
    }
  }

  void check(const Step& step) {
    bool compared = false;
    for (size_t index = 0; index < step.node->outputs.size(); ++index) {
      if (result.first_failure && result.overflows.empty()) break;
      const std::optional<Counterpart> found = counterpart_of(step.node->outputs[index]);
      if (!found || !values_[found->source.id]) continue;
      check_output(step, step.call.out(index), *found);
      compared = true;
    }
    ++result.steps;
    if (compared) ++result.compared_steps;
  }

  // For the end of the run: an output may have been overwritten since its step, or have had none.
  void check_final(TensorId id, const Difference& difference) {
    const auto source = sources_.find(id);
    const bool rounds = source != sources_.end() && follows_rounding(source->second.id);
    const double limit =
        rounds ? kMostRoundingUnits / kUnitsOfAByte : tolerance_for(plain_[id].type);
    if (!result.first_failure && difference.error > limit) result.first_failure = difference;
  }

  Verification result;

 private:
  // The plain tensor that holds the bytes of another, and the node that makes it.
  struct Source {
    TensorId id;
    const Node* node;
  };
  struct Counterpart {
    Source source;
    Shape order;  // transposes the optimized tensor into it
  };

  bool is_widened(TensorId id) const {
    const auto found = sources_.find(id);
    const Node* writer = found != sources_.end() ? found->second.node : nullptr;
    return writer != nullptr && writer->op == "Cast" && plain_[writer->input(0)].type == DType::f16;
  }

  std::optional<Counterpart> counterpart_of(TensorId id) const {
    constexpr int kMostPasses = 32;
    if (id == kAbsent) return {};
    Shape order = identity_order(optimized_[id].shape.rank());
    for (int hop = 0; id != kAbsent && hop < kMostPasses; ++hop, id = optimized_[id].origin) {
      if (const auto found = sources_.find(id); found != sources_.end() && !unshared_.contains(id))
        return Counterpart{found->second, order};
      const Shape& next = optimized_[id].origin_order;
      if (next.rank() == order.rank()) {
        order = permuted(order, next);
      } else if (!next.empty()) {
        break;
      }
    }
    return {};
  }

  // Whether the plain graph quantizes between the values that were last replaced and this one.
  bool follows_rounding(TensorId id) const {
    std::set<TensorId> seen;
    for (std::vector<TensorId> open{id}; !open.empty();) {
      const auto found = sources_.find(open.back());
      open.pop_back();
      if (found == sources_.end()) continue;
      const Source& source = found->second;
      if (replaced_.contains(source.id) || !seen.insert(source.id).second) continue;
      if (rounds_to_integers(*source.node)) return true;
      open.insert(open.end(), source.node->inputs.begin(), source.node->inputs.end());
    }
    return false;
  }

  double tolerance_for(DType type) const {
    if (!is_float(type)) return 0;
    return element_size(type) == 2 ? std::max(tolerance_, kHalfPrecisionTolerance) : tolerance_;
  }

  // In 16 bits, each node of a chain adds an error of its own.
  double error_growth(const Node& node) const {
    if (precision_ == Precision::float32 || node.op != "Stream") return 1;
    return std::sqrt(static_cast<double>(node.attributes.graph("nodes").nodes.size()));
  }

  // Once a tensor is infinite, its readers fail too, through no fault of theirs.
  void note_overflow(const Overflow& overflow) {
    std::vector<Overflow>& all = result.overflows;
    const auto is_same = [&](const Overflow& each) { return each.node == overflow.node; };
    if (all.empty() ||
        (overflow.magnitude > kLargestHalf && std::none_of(all.begin(), all.end(), is_same)))
      all.push_back(overflow);
  }

  static bool is_within_rounding(const Comparison& found, const TensorView& expected) {
    if (is_float(expected.type)) return found.error() <= kMostRoundingUnits / kUnitsOfAByte;
    constexpr int64_t kEnoughForAMean = 64;
    return found.largest <= kMostRoundingUnits &&
           (expected.elements() < kEnoughForAMean || found.mean <= 0.5);
  }

  void check_output(const Step& step, const TensorView& output, const Counterpart& counterpart) {
    const std::string place =
        text(describe(step.node->name, step.node->op), " on ", step.kernel_name);
    const OwnedTensor actual = transposed(output, counterpart.order);
    TensorView expected = *values_[counterpart.source.id];
    if (!is_comparable(actual, expected)) {
      result.first_failure = difference_in_kind(place, actual, expected);
      return;
    }
    expected.shape = actual.shape;
    const Comparison found = compare(actual, expected);
    const Difference difference = difference_of(place, found, actual, expected);
    if (precision_ == Precision::float16 && is_float(expected.type) && found.largest == kInfinity)
      note_overflow({step.node->name, describe(step.node->name, step.node->op), found.magnitude});
    if (found.error() <= tolerance_for(expected.type) * error_growth(*step.node)) {
      if (!result.largest_passed || difference.error > result.largest_passed->error)
        result.largest_passed = difference;
    } else if (!is_within_rounding(found, expected) || !follows_rounding(counterpart.source.id)) {
      if (!result.first_failure) result.first_failure = difference;
    }
    if (output.elements() != 0) {
      const OwnedTensor plain = transposed(expected, inverse_order(counterpart.order));
      convert_elements(plain.type, plain.data, output.type, output.data,
                       static_cast<size_t>(output.elements()));
    }
    replaced_.insert(counterpart.source.id);
  }

  const Graph& plain_;
  const Graph& optimized_;
  double tolerance_;
  Precision precision_;
  std::map<TensorId, Source> sources_;
  std::map<TensorId, std::optional<OwnedTensor>> values_;  // only those that a step will ask for
  std::set<TensorId> replaced_, unshared_;
};

}  // namespace

Verifications verify(const std::shared_ptr<const Model>& model, const Options& options,
                     FunctionRef<void(Session&)> give_inputs, double tolerance) {
  bool rehearses = false;
  const auto prepared = [&](Options chosen) {
    // Random operators must draw the same numbers in each session.
    chosen.seed = options.seed.value_or(0);
    auto session = std::make_unique<Session>(model, chosen);
    give_inputs(*session);
    if (rehearses) {
      session->run();
      session->reset_state();
      give_inputs(*session);
    }
    session->prepare();
    return session;
  };
  // A run that counts extents may replace its plan, and a Verifier needs the one that stays.
  if (const auto trial = prepared(options); !trial->plan()->symbols().stages().empty()) {
    const auto compiles = trial->compiles();
    trial->run();
    rehearses = trial->compiles() != compiles;
  }
  Options plain_options = options;
  plain_options.optimize = false;
  plain_options.kernels = "reference";
  plain_options.memory_budget = 0;
  plain_options.deadline_ms = 0;
  const std::unique_ptr<Session> plain = prepared(plain_options);
  const Precision precision = model->options().precision;
  std::vector<Options> variants{options};
  if (precision != Precision::float32) {
    tolerance = std::max(tolerance, kHalfPrecisionTolerance);
    Options& by_node = variants.emplace_back(options);
    by_node.chains = false;
    by_node.emulates_float16 = true;
    by_node.memory_budget = 0;
    by_node.deadline_ms = 0;
  }

  std::vector<std::unique_ptr<Session>> sessions;
  std::vector<Verifier> verifiers;
  for (const Options& variant : variants) {
    sessions.push_back(prepared(variant));
    verifiers.emplace_back(*plain->plan(), *sessions.back()->plan(), tolerance, precision);
  }
  plain->run([&](const Step& step) {
    for (Verifier& verifier : verifiers) verifier.record(step);
  });
  const auto judge = [&](size_t variant) {
    Verifier& verifier = verifiers[variant];
    std::unique_ptr<Session>& optimized = sessions[variant];
    const auto compiles = optimized->compiles();
    optimized->run([&](const Step& step) {
      if (optimized->compiles() == compiles) verifier.check(step);
    });
    for (size_t index = 0; index < plain->output_count(); ++index) {
      verifier.check_final(plain->plan()->graph().outputs[index],
                           output_difference(*optimized, *plain, index));
    }
    Verification result = std::move(verifier.result);

    optimized = prepared(variants[variant]);
    optimized->run();
    for (size_t index = 0; index < plain->output_count(); ++index)
      result.outputs.push_back(output_difference(*optimized, *plain, index));
    return result;
  };
  Verifications results{judge(0)};
  if (variants.size() > 1) results.by_node = judge(1);
  return results;
}

}  // namespace skiff
