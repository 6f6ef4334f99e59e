#include "runtime/schedule/choice.h"

#include <algorithm>

namespace skiff {
namespace {

// Best first.
std::vector<const Candidate*> ranked_candidates(const KernelRequest& request) {
  std::vector<std::pair<int, const Candidate*>> scored;
  const std::string& wanted = request.options.kernels;
  for (const Candidate* candidate : all_candidates()) {
    if (candidate->op != request.node.op || (request.dynamic && !candidate->dynamic)) continue;
    if (request.policy.has(Policy::reproducible) && !candidate->reproducible) continue;
    const Fit fit = candidate->fit(request);
    if (fit == Fit::no) continue;
    const char* maker = candidate->source == Candidate::Source::xnnpack ? "xnnpack" : "skiff";
    const int preference = wanted == candidate->name ? 20 : (wanted == maker ? 10 : 0);
    scored.emplace_back(-preference - static_cast<int>(fit), candidate);
  }
  std::stable_sort(scored.begin(), scored.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<const Candidate*> ranked;
  ranked.reserve(scored.size());
  for (const auto& entry : scored) ranked.push_back(entry.second);
  return ranked;
}

bool has_empty_operand(const Call& call) {
  const auto is_empty = [](const TensorView* view) { return view && view->elements() == 0; };
  return is_empty(call.inputs.empty() ? nullptr : call.inputs[0]) ||
         std::any_of(call.outputs.begin(), call.outputs.end(), is_empty);
}

}  // namespace

Choice choose_kernel(const KernelRequest& request) {
  if (request.options.kernels == "reference" || has_empty_operand(request.call)) return {};
  for (const Candidate* candidate : ranked_candidates(request)) {
    const size_t held = request.held.size();
    std::unique_ptr<Kernel> kernel = candidate->create(request);
    kernel->reshape(request.call);
    if (kernel->scratch_bytes(request.call) <= request.policy.workspace_limit) {
      return {candidate, std::move(kernel)};
    }
    request.held.resize(held);
  }
  return {};
}

}  // namespace skiff
