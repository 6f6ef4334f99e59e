#include "runtime/schedule/tuning.h"

#include <algorithm>
#include <limits>

#include "platform/clock.h"
#include "platform/cpu.h"
#include "platform/float_mode.h"
#include "runtime/ops/owned_call.h"

namespace skiff {
namespace {

constexpr double kUnusable = std::numeric_limits<double>::infinity();
constexpr int kFewestRuns = 3;

// Nodes that differ only in their values share one result.
Key key_of(const KernelRequest& request, const std::vector<const Candidate*>& ranked) {
  const Limits& limits = request.options.limits;
  Key key = request.node.attributes.key().with(
      "tuning", request.node.op, request.isa, request.call.pool->threads(),
      request.policy.workspace_limit, limits.arena_bytes, limits.weight_bytes);
  const Call& call = request.call;
  for (const auto operands : {call.inputs, call.outputs}) {
    for (const TensorView* view : operands)
      key = view != nullptr ? key.with(view->type, view->shape) : key.with(kAbsent);
  }
  for (size_t index = 0; index < call.inputs.size(); ++index)
    key = key.with(int{request.is_constant(index)});
  for (const Candidate* candidate : ranked) key = key.with(kernel_name(*candidate, request.isa));
  return key;
}

// The node's operands, filled with zeros.
class Trial {
 public:
  explicit Trial(const KernelRequest& request)
      : call_(request.node, *request.call.pool, request.call.control) {
    call_.describe(request.graph, request.node);
    for (size_t index = 0; index < call_.views.size(); ++index) {
      TensorView& view = call_.views[index];
      if (request.call.has_input(index)) view.data = request.call.in(index).data;
      if (view.data == nullptr)
        view.data = buffers_.emplace_back(Buffer::zeroed(view.bytes())).data();
    }
  }

  // The least of a few runs.
  double seconds(Kernel& kernel) {
    const Buffer scratch(kernel.scratch_bytes(call_));
    call_.scratch = scratch.data();
    const FloatMode mode(true);
    double least = kUnusable;
    const double deadline = monotonic_seconds() + 0.003;
    for (int run = 0; run < kFewestRuns || (run < 50 && monotonic_seconds() < deadline); ++run) {
      const double start = monotonic_seconds();
      kernel.run(call_);
      least = std::min(least, monotonic_seconds() - start);
    }
    return least;
  }

 private:
  std::vector<Buffer> buffers_;
  OwnedCall call_;
};

uint32_t find_fastest(const std::vector<const Candidate*>& ranked, const KernelRequest& request) {
  // In a trial the weights are in cache. In a run they come from memory, partly while it computes.
  constexpr double kSecondsPerWeightByte = 3e-11;
  // The rule knows what a trial cannot see, such as chains, so another has to be clearly faster.
  constexpr double kMargin = 0.95;
  Trial trial(request);
  uint32_t fastest = 0;
  double least = kUnusable;
  for (uint32_t index = 0; index < ranked.size(); ++index) {
    WeightStore discarded(request.options.limits);
    std::vector<Blob> held;
    std::unique_ptr<Kernel> kernel;
    try {
      kernel = ranked[index]->create({request.graph, request.node, request.op, request.call,
                                      request.options, request.policy, request.isa, false,
                                      discarded, held});
    } catch (const Error& error) {
      if (error.status() != Status::limit_exceeded) throw;
      continue;
    }
    kernel->reshape(request.call);
    const uint64_t scratch = kernel->scratch_bytes(request.call);
    if (scratch >
        std::min<uint64_t>(request.policy.workspace_limit, request.options.limits.arena_bytes))
      continue;
    double seconds = trial.seconds(*kernel);
    for (const Blob& blob : held) seconds += static_cast<double>(blob.size) * kSecondsPerWeightByte;
    if (seconds >= least * kMargin) continue;
    fastest = index;
    least = seconds;
  }
  return fastest;
}

// Trials run before the arena is checked and outside any deadline. Those that only the model's file
// asks for are therefore limited as folding is.
bool may_time(const KernelRequest& request, size_t candidates) {
  constexpr double kLeastWorkOfTrial = 1 << 24;
  double bytes = 0;
  for (const auto operands : {request.call.inputs, request.call.outputs}) {
    for (const TensorView* view : operands) bytes += view ? static_cast<double>(view->bytes()) : 0;
  }
  const Limits& limits = request.options.limits;
  if (request.policy.has(Policy::heuristic) || bytes > static_cast<double>(limits.arena_bytes))
    return false;
  if ((request.options.policy_flags.value_or(0) & Policy::profile) != 0) return true;
  const double work =
      kLeastWorkOfTrial + kFewestRuns * (request.op.multiply_adds(request.call) + bytes);
  return request.weights.afford_timing(static_cast<double>(candidates) * work);
}

}  // namespace

void put_fastest_first(std::vector<const Candidate*>& ranked, const KernelRequest& request) {
  const Key key = key_of(request, ranked);
  Blob known = request.weights.find(key);
  if (known.data == nullptr && may_time(request, ranked.size())) {
    known = request.weights.get(key, false, [&] {
      const uint32_t fastest = find_fastest(ranked, request);
      return Blob::copy_of(&fastest, sizeof fastest);
    });
  }
  if (known.size != sizeof(uint32_t) || *known.as<uint32_t>() >= ranked.size()) return;
  const auto fastest = ranked.begin() + *known.as<uint32_t>();
  std::rotate(ranked.begin(), fastest, fastest + 1);
}

}  // namespace skiff
