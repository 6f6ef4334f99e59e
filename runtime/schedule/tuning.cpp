#include "runtime/schedule/tuning.h"

#include <algorithm>
#include <limits>

#include "platform/clock.h"
#include "platform/cpu.h"

namespace skiff {
namespace {

constexpr double kUnusable = std::numeric_limits<double>::infinity();

// Nodes that differ only in their values share one result.
Key key_of(const KernelRequest& request, const std::vector<const Candidate*>& ranked) {
  Key key = request.node.attributes.key().with("tuning", request.node.op, request.isa,
                                               request.call.pool->threads(),
                                               request.policy.workspace_limit);
  for (const auto* ids : {&request.node.inputs, &request.node.outputs}) {
    for (const TensorId id : *ids) {
      if (id == kAbsent) {
        key = key.with(id);
        continue;
      }
      const Tensor& tensor = request.graph[id];
      key = key.with(tensor.type, tensor.shape, int{tensor.is_constant()});
    }
  }
  for (const Candidate* candidate : ranked) key = key.with(kernel_name(*candidate, request.isa));
  return key;
}

// The node's operands, filled with zeros.
class Trial {
 public:
  explicit Trial(const Call& model) : call_(model) {
    views_.reserve(model.inputs.size() + model.outputs.size());
    for (const std::span<TensorView* const> group : {model.inputs, model.outputs}) {
      for (const TensorView* operand : group) {
        operands_.push_back(operand != nullptr ? &views_.emplace_back(*operand) : nullptr);
        if (operand == nullptr || operand->data != nullptr) continue;
        views_.back().data = buffers_.emplace_back(Buffer::zeroed(operand->bytes())).data();
      }
    }
    call_.inputs = std::span(operands_).first(model.inputs.size());
    call_.outputs = std::span(operands_).last(model.outputs.size());
  }

  // The least of a few runs.
  double seconds(Kernel& kernel) {
    const Buffer scratch(kernel.scratch_bytes(call_));
    call_.scratch = scratch.data();
    const DenormalsOff denormals_off;
    double least = kUnusable;
    const double deadline = monotonic_seconds() + 0.003;
    for (int run = 0; run < 3 || (run < 50 && monotonic_seconds() < deadline); ++run) {
      const double start = monotonic_seconds();
      kernel.run(call_);
      least = std::min(least, monotonic_seconds() - start);
    }
    return least;
  }

 private:
  std::vector<TensorView> views_;
  std::vector<TensorView*> operands_;
  std::vector<Buffer> buffers_;
  Call call_;
};

uint32_t find_fastest(const std::vector<const Candidate*>& ranked, const KernelRequest& request) {
  // In a trial the weights are in cache. In a run they come from memory, partly while it computes.
  constexpr double kSecondsPerWeightByte = 3e-11;
  // The rule knows what a trial cannot see, such as chains, so another has to be clearly faster.
  constexpr double kMargin = 0.95;
  Trial trial(request.call);
  uint32_t fastest = 0;
  double least = kUnusable;
  for (uint32_t index = 0; index < ranked.size(); ++index) {
    WeightStore discarded;
    std::vector<Blob> held;
    const std::unique_ptr<Kernel> kernel = ranked[index]->create(
        {request.graph, request.node, request.op, request.call, request.options, request.policy,
         request.isa, false, discarded, held});
    kernel->reshape(request.call);
    if (kernel->scratch_bytes(request.call) > request.policy.workspace_limit) continue;
    double seconds = trial.seconds(*kernel);
    for (const Blob& blob : held) seconds += static_cast<double>(blob.size) * kSecondsPerWeightByte;
    if (seconds >= least * kMargin) continue;
    fastest = index;
    least = seconds;
  }
  return fastest;
}

}  // namespace

void put_fastest_first(std::vector<const Candidate*>& ranked, const KernelRequest& request) {
  const Key key = key_of(request, ranked);
  const Blob known = request.policy.has(Policy::heuristic)
                         ? request.weights.find(key)
                         : request.weights.get(key, false, [&] {
                             const uint32_t fastest = find_fastest(ranked, request);
                             return Blob::copy_of(&fastest, sizeof fastest);
                           });
  if (known.size != sizeof(uint32_t) || *known.as<uint32_t>() >= ranked.size()) return;
  const auto fastest = ranked.begin() + *known.as<uint32_t>();
  std::rotate(ranked.begin(), fastest, fastest + 1);
}

}  // namespace skiff
