#include "runtime/schedule/plan.h"

#include <algorithm>

#include "kernels/xnnpack/operator.h"
#include "platform/cpu.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"
#include "platform/limit.h"
#include "runtime/ops/effects.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"
#include "runtime/schedule/choice.h"
#include "runtime/schedule/masks.h"
#include "runtime/schedule/step_fence.h"

namespace skiff {
namespace {

std::string reference_name(std::string_view op) {
  std::string name = "reference/";
  for (const char letter : op) {
    const bool capital = letter >= 'A' && letter <= 'Z';
    if (capital && name.back() != '/') name += '_';
    name += capital ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return name;
}

bool has_work(const Call& call) {
  return call.outputs.empty() ||
         std::any_of(call.outputs.begin(), call.outputs.end(),
                     [](const TensorView* view) { return view && view->elements() != 0; });
}

// The passes leave many behind, and their values and recipes can outweigh the arena.
void release_unread_constants(Graph& graph) {
  std::vector<bool> read(graph.tensors.size());
  for (const TensorId id : graph.inputs) read[id] = true;
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.inputs) {
      if (id != kAbsent) read[id] = true;
    }
  }
  for (size_t id = 0; id < read.size(); ++id) {
    if (!read[id] && graph.tensors[id].is_constant()) graph.tensors[id] = {};
  }
}

}  // namespace

Plan::Plan(Graph graph, const PlanContext& context, const OutsideArena& outside)
    : graph_(std::move(graph)), control_(context.control) {
  drop_unread_outputs(graph_);
  isolate_outputs(graph_);
  gather_branches(graph_);
  views_.reserve(graph_.tensors.size());
  for (const Tensor& tensor : graph_.tensors)
    views_.push_back({nullptr, tensor.type, tensor.shape});

  std::vector<bool> over_read(views_.size());
  std::vector<NodeNeeds> needs;
  needs.reserve(graph_.nodes.size());
  const ptrdiff_t xnnpack_before = xnnpack::allocated_bytes();
  for (const Node& node : graph_.nodes) {
    check_interruption();
    needs.push_back(at_node(node, [&] { return add_step(node, context, over_read); }));
    xnnpack_bytes_ = static_cast<size_t>(xnnpack::allocated_bytes() - xnnpack_before);
    if (xnnpack_bytes_ > static_cast<uint64_t>(context.options.limits.weight_bytes)) {
      fail_at_limit("max_weight_bytes", "XNNPACK's tables are above the limit of ",
                    context.options.limits.weight_bytes, " bytes at ",
                    describe(node.name, node.op));
    }
  }
  memory_ = plan_memory(graph_, needs, context.options.reuse_memory);
  std::erase_if(steps_, [&](const Step& step) {
    return memory_.needs_no_step[static_cast<size_t>(step.node - graph_.nodes.data())];
  });

  const Masks masks(graph_);
  assign_masks(masks);
  if (masks.any() && context.options.reuse_memory) share_between_branches(graph_, masks, memory_);
  const auto leave_out = [&](TensorId id) {
    const int block = memory_.tensors[id].block;
    if (block != kNoBlock) memory_.blocks[block].size = 0;
  };
  for (const size_t index : outside.inputs) leave_out(graph_.inputs[index]);
  for (const size_t index : outside.outputs) leave_out(graph_.outputs[index]);
  memory_.arena_bytes = assign_offsets(memory_.blocks) + kSlack;
  memory_.peak = find_peak(memory_.blocks);

  block_tensors_.resize(memory_.blocks.size());
  block_needs_slack_.resize(memory_.blocks.size());
  for (TensorId id = 0; static_cast<size_t>(id) < views_.size(); ++id) {
    const int block = memory_.tensors[id].block;
    if (block == kNoBlock) continue;
    block_tensors_[block].push_back(id);
    if (over_read[id]) block_needs_slack_[block] = true;
  }
  release_unread_constants(graph_);
}

Plan::~Plan() = default;

NodeNeeds Plan::add_step(const Node& node, const PlanContext& context,
                         std::vector<bool>& over_read) {
  const OpDef& def = op_def(node.op);
  Step step;
  step.node = &node;
  step.dynamic = has_dynamic_operand(graph_, node);
  if (def.view && !step.dynamic && !graph_[node.input(0)].is_constant()) return {};

  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *ids) step.operands.push_back(id == kAbsent ? nullptr : &views_[id]);
  }
  const std::span<TensorView* const> operands(step.operands);
  step.call = {operands.first(node.inputs.size()), operands.subspan(node.inputs.size()), nullptr,
               &context.pool, &context.control};
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (step.call.has_input(index) && contains(def.shape_values, index)) {
      load_constant(node.inputs[index], context.weights, false);
    }
  }
  step.op = def.create(node);
  step.op->infer(step.call);
  if (!step.dynamic && !has_work(step.call) && !has_effect(node)) return {};
  if (auto* session_op = dynamic_cast<SessionOperator*>(step.op.get())) {
    session_op->attach(step.call, context);
    step.session_op = session_op;
  }

  const Isa isa = active_isa();
  Choice choice = choose_kernel({graph_, node, *step.op, step.call, context.options,
                                 node.policy.value_or(context.policy), isa, step.dynamic,
                                 context.weights, held_});
  const Candidate* candidate = choice.candidate;
  const bool reads_past = candidate && candidate->source == Candidate::Source::xnnpack;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id == kAbsent || contains(def.metadata_only, index)) continue;
    if (reads_past) over_read[id] = true;
    if (graph_[id].is_constant() && !(candidate && contains(candidate->packs, index))) {
      load_constant(id, context.weights, reads_past);
    }
  }
  step.fast = std::move(choice.kernel);
  if (!step.fast) step.op->reshape(step.call);
  step.kernel_name = candidate ? kernel_name(*candidate, isa) : reference_name(node.op);
  step.kernel_name += node.attributes.word("members", "");
  step.scratch_bytes = step.kernel().scratch_bytes(step.call);
  step.multiply_adds = step.op->multiply_adds(step.call);
  step.flushes_denormals = flushes_denormals(*step.op, step.call);
  steps_.push_back(std::move(step));
  return {steps_.back().scratch_bytes, candidate ? candidate->in_place : def.in_place};
}

void Plan::load_constant(TensorId id, WeightStore& weights, bool needs_slack) {
  if (views_[id].data != nullptr && !needs_slack) return;
  const Tensor& tensor = graph_[id];
  const Constant& value = tensor.is_constant() ? tensor.value : tensor.value_at_capacity;
  const size_t alignment = element_size(tensor.type);
  if (value.is_stored() && !needs_slack && is_aligned(value.load().data, alignment)) {
    held_.push_back(aligned_for(value.load(), alignment));
  } else {
    held_.push_back(weights.get(value.key(), value.is_transient(), [&] {
      const Blob bytes = value.load();
      const Blob result = value.is_stored() ? Blob::copy_of(bytes.data, bytes.size) : bytes;
      value.drop_source_pages();
      return result;
    }));
  }
  views_[id].data = const_cast<std::byte*>(held_.back().data);
}

void Plan::assign_masks(const Masks& masks) {
  mask_is_on_.resize(masks.tree.size());
  mask_is_on_[0] = 1;
  for (const TensorId id : graph_.outputs) output_masks_.push_back(masks.of_tensor[id]);
  for (size_t index = steps_.size(); masks.any() && index-- > 0;) {
    Step& step = steps_[index];
    step.mask = masks.of_node[static_cast<size_t>(step.node - graph_.nodes.data())];
    if (sets_masks(*step.node)) step.first_mask_set = masks.of_tensor[step.node->output()];
    step.skip_to = index + 1;
    while (step.skip_to < steps_.size() && masks.is_within(steps_[step.skip_to].mask, step.mask)) {
      step.skip_to = steps_[step.skip_to].skip_to;
    }
  }
}

void Plan::collect_weights(std::map<const std::byte*, size_t>& sizes) const {
  for (const Blob& blob : held_) sizes.emplace(blob.data, blob.size);
  for (const Step& step : steps_) {
    const Plan* nested = step.session_op != nullptr ? step.session_op->nested_plan() : nullptr;
    if (nested != nullptr) nested->collect_weights(sizes);
  }
}

size_t Plan::weight_bytes() const {
  std::map<const std::byte*, size_t> sizes;
  collect_weights(sizes);
  size_t total = 0;
  for (const auto& entry : sizes) total += entry.second;
  return total;
}

void Plan::report(std::string& out) const {
  for (const Step& step : steps_) {
    if (step.session_op == nullptr || mask_is_on_[step.mask] == 0) continue;
    step.session_op->report(out);
    if (const Plan* nested = step.session_op->nested_plan()) nested->report(out);
  }
}

void Plan::place(std::byte* arena) {
  arena_ = arena;
  for (const std::vector<TensorId>& tensors : block_tensors_) {
    for (const TensorId id : tensors) views_[id].data = slot(id);
  }
  for (Step& step : steps_) {
    const int block = memory_.scratch[static_cast<size_t>(step.node - graph_.nodes.data())];
    if (block != kNoBlock) step.call.scratch = arena + memory_.blocks[block].offset;
  }
}

std::byte* Plan::slot(TensorId id) const {
  const Placement& placement = memory_.tensors[id];
  return arena_ + memory_.blocks[placement.block].offset + placement.offset;
}

void Plan::redirect(TensorId id, void* data) {
  for (const TensorId sharer : block_tensors_[memory_.tensors[id].block]) {
    views_[sharer].data = static_cast<std::byte*>(data) + memory_.tensors[sharer].offset;
  }
}

bool Plan::needs_slack(TensorId id) const { return block_needs_slack_[memory_.tensors[id].block]; }

void Plan::run_dynamic(Step& step) {
  step.op->infer(step.call);
  for (const TensorId id : step.node->outputs) {
    if (id == kAbsent) continue;
    const TensorView& view = views_[id];
    const bool fits = graph_[id].dynamic
                          ? checked_bytes(view.type, view.shape) <= graph_[id].bytes()
                          : view.shape == graph_[id].shape;
    if (!fits) {
      fail(Status::run_failed, "its output ", view.shape, " exceeds the planned ",
           graph_[id].shape);
    }
  }
  // A loop has to run to tell how many empty rows it gives, and for the checks in its body.
  const bool is_loop = step.session_op != nullptr && step.session_op->nested_plan() != nullptr;
  if (!has_work(step.call) && !is_loop) return;
  step.kernel().reshape(step.call);
  if (step.kernel().scratch_bytes(step.call) > step.scratch_bytes) {
    fail(Status::run_failed, "it needs more scratch than was planned");
  }
  step.kernel().run(step.call);
}

void Plan::run(const Observer& after_step) {
  std::fill(mask_is_on_.begin() + 1, mask_is_on_.end(), 0);
  control_.check();
  FloatMode mode(false);
  Step* step = steps_.data();
  try {
    for (const Step* const end = step + steps_.size(); step != end;) {
      if (mask_is_on_[step->mask] == 0) {
        step = steps_.data() + step->skip_to;
        continue;
      }
      const StepFence fence({arena_, memory_.arena_bytes}, graph_, *step);
      mode.flush_denormals(step->flushes_denormals);
      if (step->dynamic) {
        run_dynamic(*step);
      } else {
        step->kernel().run(step->call);
      }
      for (size_t index = 0; step->first_mask_set != 0 && index < step->call.outputs.size();
           ++index) {
        mask_is_on_[step->first_mask_set + index] = *step->call.out(index).as<uint8_t>();
      }
      if (after_step) after_step(*step);
      control_.check();
      ++step;
    }
  } catch (Error& error) {
    if (error.status() != Status::cancelled)
      error.locate(describe(step->node->name, step->node->op));
    throw;
  }
}

}  // namespace skiff
