#include "runtime/schedule/stage.h"

#include <algorithm>

#include "platform/cpu.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"
#include "runtime/schedule/choice.h"

namespace skiff {
namespace {

bool may_stream(const Graph& graph, const Node& node, const OpDef& def) {
  const auto& candidates = all_candidates();
  return node.outputs.size() == 1 && graph[node.output()].shape.rank() == 4 &&
         graph[node.output()].shape.elements() != 0 && !def.view && !def.never_fold &&
         node.inputs.size() <= RowKernel::kMostInputs && !has_dynamic_operand(graph, node) &&
         std::any_of(candidates.begin(), candidates.end(),
                     [&](const Candidate* candidate) { return candidate->op == node.op; });
}

}  // namespace

std::unique_ptr<Stage> Stage::create(const Graph& graph, const Node& node,
                                     const PlanContext& context, std::vector<Blob>& held) {
  const OpDef& def = op_def(node.op);
  if (!may_stream(graph, node, def)) return nullptr;
  std::unique_ptr<Stage> stage(new Stage(node, context));
  stage->call_.describe(graph, node);
  std::vector<Blob> parameters;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id == kAbsent || !contains(def.shape_values, index)) continue;
    if (!graph[id].is_constant()) return nullptr;
    const LoadedConstant parameter(graph[id]);
    stage->call_.views[index].data = parameter.data;
    parameters.push_back(parameter.storage);
  }
  stage->op_ = def.create(node);
  stage->op_->infer(stage->call_);
  stage->flushes_ = flushes_denormals(*stage->op_, stage->call_);

  std::vector<Blob> weights;
  Choice choice = choose_kernel({graph, node, *stage->op_, stage->call_, context.options,
                                 node.policy.value_or(context.policy), active_isa(), false,
                                 context.weights, weights});
  for (const Blob& blob : weights) stage->weight_bytes_ += blob.size;
  held.insert(held.end(), weights.begin(), weights.end());
  auto* kernel = dynamic_cast<RowKernel*>(choice.kernel.get());
  if (kernel == nullptr || !kernel->streams()) return nullptr;
  stage->kernel_.reset(static_cast<RowKernel*>(choice.kernel.release()));
  stage->candidate_ = choice.candidate;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id == kAbsent || contains(def.shape_values, index) ||
        (graph[id].is_constant() && contains(choice.candidate->packs, index))) {
      stage->unread_ |= input_set(index);
    }
  }
  for (TensorView& view : stage->call_.views) view.data = nullptr;
  return stage;
}

bool Stage::reads(size_t input) const { return !contains(unread_, input); }

int64_t Stage::band_rows(bool tight) const {
  const int64_t granule = kernel_->row_granule();
  // Weights that do not fit the first-level cache have to serve more pixels once they are read.
  const int64_t pixels = tight ? 12 : (weight_bytes_ > (size_t{24} << 10) ? 96 : 48);
  const int64_t wanted = granule == 1 ? pixels : pixels / 4 * granule;
  const int64_t width = output().shape[2];
  return (wanted + width - 1) / width * granule;
}

RowRange Stage::aligned(RowRange rows) const {
  const int64_t granule = kernel_->row_granule();
  return {rows.first / granule * granule,
          std::min((rows.last + granule - 1) / granule * granule, height())};
}

}  // namespace skiff
