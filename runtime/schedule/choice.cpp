#include "runtime/schedule/choice.h"

#include <algorithm>

#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/schedule/tuning.h"

namespace skiff {
namespace {

// Best first.
std::vector<const Candidate*> ranked_candidates(const KernelRequest& request) {
  std::vector<std::pair<int, const Candidate*>> scored;
  const std::string_view wanted = request.options.kernels;
  for (const Candidate* candidate : all_candidates()) {
    if (candidate->op != request.node.op) continue;
    if (request.policy.has(Policy::reproducible) && !candidate->reproducible) continue;
    const Fit fit = candidate->fit(request);
    if (fit == Fit::no) continue;
    const char* maker = candidate->source == Candidate::Source::xnnpack ? "xnnpack" : "skiff";
    const int preference =
        word_index(wanted, candidate->name) >= 0 ? 20 : (wanted == maker ? 10 : 0);
    const int score = preference + static_cast<int>(fit);
    const auto worse = std::find_if(scored.begin(), scored.end(),
                                    [&](const auto& other) { return other.first < score; });
    scored.emplace(worse, score, candidate);
  }
  std::vector<const Candidate*> ranked;
  ranked.reserve(scored.size());
  for (const auto& entry : scored) ranked.push_back(entry.second);
  const auto is_xnnpack = [](const Candidate* c) {
    return c->source == Candidate::Source::xnnpack;
  };
  if ((request.policy.flags & kPreferOwnKernels) != 0 &&
      !std::all_of(ranked.begin(), ranked.end(), is_xnnpack)) {
    std::erase_if(ranked, is_xnnpack);
  }
  return ranked;
}

bool has_empty_operand(const Call& call) {
  const auto is_empty = [](const TensorView* view) { return view && view->elements() == 0; };
  return is_empty(call.inputs.empty() ? nullptr : call.inputs[0]) ||
         std::any_of(call.outputs.begin(), call.outputs.end(), is_empty);
}

// Fast kernels size their panels in size_t, as some hundred bytes a thread for each term of a sum.
bool has_too_long_sums(const KernelRequest& request) {
  constexpr double kMostTerms = 1 << 18;
  const Call& call = request.call;
  return sizeof(size_t) < 8 && request.node.op != "Stream" && call.has_output(0) &&
         request.op.multiply_adds(call) > kMostTerms * static_cast<double>(call.out().elements());
}

// Candidates round differently, and timings vary, so REPRODUCIBLE always goes by the rule.
bool goes_by_timing(const KernelRequest& request) {
  return request.policy.has(Policy::profile) && !request.policy.has(Policy::reproducible) &&
         (request.policy.flags & kPreferOwnKernels) == 0 && request.options.kernels.empty();
}

Choice create(const Candidate* candidate, const KernelRequest& request) {
  Choice choice{candidate, candidate->create(request)};
  if (!has_empty_operand(request.call)) choice.kernel->reshape(request.call);
  return choice;
}

}  // namespace

Choice choose_kernel(const KernelRequest& request) {
  require_steps_of(request.node.op);
  // A step that has nothing to do for the example may have much for other extents.
  const bool is_idle = has_empty_operand(request.call);
  if (request.options.kernels == "reference" || has_too_long_sums(request) ||
      (is_idle && (!request.dynamic || !request.call.has_output(0) || request.call.has_work())))
    return {};

  std::vector<const Candidate*> ranked = ranked_candidates(request);
  if (is_idle) return ranked.empty() ? Choice() : create(ranked[0], request);
  if (goes_by_timing(request)) {
    use(Component::profile);
    if (ranked.size() > 1) put_fastest_first(ranked, request);
  }

  const Candidate* leanest = nullptr;
  size_t least_scratch = SIZE_MAX;
  for (const Candidate* candidate : ranked) {
    const size_t held = request.held.size();
    Choice choice = create(candidate, request);
    const size_t scratch = choice.kernel->scratch_bytes(request.call);
    if (scratch <= request.policy.workspace_limit) return choice;
    request.held.resize(held);
    if (scratch < least_scratch) {
      leanest = candidate;
      least_scratch = scratch;
    }
  }
  if (leanest == nullptr) return {};
  if ((request.policy.flags & kWorkspaceIsAdvice) != 0) return create(leanest, request);
  // The reference kernel is the naive one, which OPTIMIZED rules out.
  if (request.policy.has(Policy::optimized)) {
    fail_at_limit("workspace_limit", "its fast kernels need ", least_scratch,
                  " bytes of workspace, and the limit is ", request.policy.workspace_limit);
  }
  return {};
}

}  // namespace skiff
