#include "converter/slow_steps.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/ops/pooling.h"
#include "runtime/ops/registry.h"
#include "runtime/schedule/choice.h"

namespace skiff {
namespace {

// Typical nanoseconds on one core. Only their proportions matter much.
struct Costs {
  double multiply_add, element;
};
constexpr Costs kFastCosts{0.03, 0.4}, kReferenceCosts{1, 3};

constexpr double kNoticeableShare = 0.1;
constexpr double kNoticeableNanoseconds = 100'000;

bool has_fast_kernel(std::string_view op) {
  const std::vector<const Candidate*>& all = all_candidates();
  return std::any_of(all.begin(), all.end(), [&](const Candidate* each) { return each->op == op; });
}

// Conditional operators only pass tensors on, and so do the internal ones that multiply nothing and
// have no fast kernel.
bool is_slow(const Step& step) {
  const OpDef& def = op_def(step.node->op);
  return step.kernel_name.starts_with(kReferencePrefix) && step.session_op == nullptr &&
         (!def.internal || step.multiply_adds > 0 || has_fast_kernel(def.name)) && !def.view &&
         (def.traits & kConditional) == 0;
}

double estimated_nanoseconds(const Step& step, Costs costs) {
  const OpDef& def = op_def(step.node->op);
  const bool reads_all = (def.traits & kShrinks) == 0;
  int64_t elements = 0;
  for (size_t index = 0; reads_all && index < step.call.inputs.size(); ++index) {
    if (step.call.has_input(index) && !contains(def.metadata_only, index))
      elements = std::max(elements, step.call.in(index).elements());
  }
  for (const TensorView* output : step.call.outputs) {
    if (output != nullptr) elements = std::max(elements, output->elements());
  }
  // A pooling counts no multiply-adds, but reads its whole window for each output.
  if (step.node->op == "Pool") {
    constexpr double kReadsPerElement = 2;  // which cost as much as one that is written
    const auto reads = static_cast<double>(static_cast<const Pooling&>(*step.op).geometry().taps());
    return costs.element *
           std::max(static_cast<double>(elements),
                    reads * static_cast<double>(step.call.out().elements()) / kReadsPerElement);
  }
  return costs.multiply_add * step.multiply_adds + costs.element * static_cast<double>(elements);
}

class Estimate {
 public:
  // The body of a loop counts once, since only a run knows its trips.
  void add(const Plan& plan) {
    for (const Step& step : plan.steps()) {
      if (step.is_idle) continue;
      if (step.session_op != nullptr && step.session_op->nested_plan() != nullptr) {
        add(*step.session_op->nested_plan());
      } else if (is_slow(step)) {
        add_slow(*step.node, estimated_nanoseconds(step, kReferenceCosts));
      } else {
        total_ += estimated_nanoseconds(step, kFastCosts);
      }
    }
  }

  std::vector<SlowSteps> noticeable() const {
    std::vector<SlowSteps> found;
    for (const auto& [op, sum] : slow_) {
      if (sum.all >= std::max(kNoticeableShare * total_, kNoticeableNanoseconds))
        found.push_back({op, sum.slowest->name, sum.count, sum.all / total_});
    }
    std::stable_sort(found.begin(), found.end(),
                     [](const SlowSteps& a, const SlowSteps& b) { return a.share > b.share; });
    return found;
  }

 private:
  struct Sum {
    const Node* slowest = nullptr;
    size_t count = 0;
    double all = 0, longest = 0;
  };

  void add_slow(const Node& node, double nanoseconds) {
    Sum& sum = slow_[node.op.str()];
    if (sum.count++ == 0 || nanoseconds > sum.longest) {
      sum.slowest = &node;
      sum.longest = nanoseconds;
    }
    sum.all += nanoseconds;
    total_ += nanoseconds;
  }

  std::map<std::string, Sum> slow_;
  double total_ = 0;
};

}  // namespace

std::string SlowSteps::warning() const {
  constexpr int kRounding = 10;  // percent; the estimate is no better than that
  const auto percent = static_cast<int>(std::round(share * 100 / kRounding)) * kRounding;
  return text(describe(slowest, op), count > 1 ? text(" and ", count - 1, " more have") : " has",
              " only a slow kernel, which may take about ", percent,
              "% of a run; `skiff bench --profile` measures it");
}

std::vector<SlowSteps> find_slow_steps(const Session& session) {
  // Where the user has asked for reference kernels, the plan does not show which others exist.
  if (session.options().kernels == "reference") return {};
  Estimate estimate;
  estimate.add(*session.plan());
  return estimate.noticeable();
}

}  // namespace skiff
