#include "runtime/schedule/chain_member.h"

#include <algorithm>

#include "platform/cpu.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"
#include "runtime/schedule/choice.h"

namespace skiff {
namespace {

bool may_stream(const Graph& graph, const Node& node, const OpDef& def) {
  const auto& candidates = all_candidates();
  return node.outputs.size() == 1 && graph[node.output()].shape.rank() == 4 && !def.view &&
         !def.never_fold && node.inputs.size() <= RowKernel::kMostInputs &&
         std::any_of(candidates.begin(), candidates.end(),
                     [&](const Candidate* candidate) { return candidate->op == node.op; });
}

}  // namespace

std::unique_ptr<ChainMember> ChainMember::create(const Graph& graph, const Node& node,
                                                 const PlanContext& context,
                                                 std::vector<Blob>& held) {
  const OpDef& def = op_def(node.op);
  if (!may_stream(graph, node, def)) return nullptr;
  std::unique_ptr<ChainMember> member(new ChainMember(node, context));
  member->call_.describe(graph, node);
  if (!member->call_.has_input(0) || member->has_empty_operand()) return nullptr;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id == kAbsent || !contains(def.shape_values, index)) continue;
    if (!graph[id].is_constant()) return nullptr;
    const LoadedConstant parameter(graph[id]);
    member->call_.views[index].data = parameter.data;
    member->parameters_.push_back(parameter.storage);
  }
  member->op_ = def.create(node);
  member->op_->infer(member->call_);
  member->flushes_ = flushes_denormals(*member->op_, member->call_);

  std::vector<Blob> weights;
  Choice choice = choose_kernel({graph, node, *member->op_, member->call_, context.options,
                                 node.policy.value_or(context.policy), active_isa(),
                                 has_dynamic_operand(graph, node), context.weights, weights});
  for (const Blob& blob : weights) member->weight_bytes_ += blob.size;
  held.insert(held.end(), weights.begin(), weights.end());
  auto* kernel = dynamic_cast<RowKernel*>(choice.kernel.get());
  if (kernel == nullptr || !kernel->takes(member->call_) || !kernel->streams()) return nullptr;
  member->kernel_.reset(static_cast<RowKernel*>(choice.kernel.release()));
  member->candidate_ = choice.candidate;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id == kAbsent || contains(def.shape_values, index) ||
        (graph[id].is_constant() && contains(choice.candidate->packs, index))) {
      member->unread_ |= input_set(index);
    }
  }
  return member;
}

void ChainMember::set_shape(size_t input, const Shape& shape) {
  if (call_.views[input].shape == shape) return;
  call_.views[input].shape = shape;
  ++version_;
}

bool ChainMember::follow() {
  if (followed_version_ == version_) return true;
  at_node(node_, [&] { op_->infer(call_); });
  if (has_empty_operand() || !kernel_->takes(call_)) return false;
  kernel_->reshape(call_);
  if (!kernel_->streams()) return false;
  flushes_ = flushes_denormals(*op_, call_);
  followed_version_ = version_;
  return true;
}

bool ChainMember::reads(size_t input) const { return !contains(unread_, input); }

int64_t ChainMember::band_rows(bool tight) const {
  const int64_t granule = kernel_->row_granule();
  // Weights that do not fit the first-level cache have to serve more pixels once they are read.
  const int64_t pixels = tight ? 12 : (weight_bytes_ > (size_t{24} << 10) ? 96 : 48);
  const int64_t wanted = granule == 1 ? pixels : pixels / 4 * granule;
  const int64_t width = output().shape[2];
  return (wanted + width - 1) / width * granule;
}

RowRange ChainMember::aligned(RowRange rows) const {
  const int64_t granule = kernel_->row_granule();
  return {rows.first / granule * granule,
          std::min((rows.last + granule - 1) / granule * granule, height())};
}

}  // namespace skiff
