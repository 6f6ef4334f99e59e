#include "runtime/schedule/plan.h"

#include <algorithm>

#include "kernels/selection.h"
#include "kernels/xnnpack/operator.h"
#include "platform/cpu.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"
#include "platform/limit.h"
#include "runtime/ops/effects.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/evaluation.h"
#include "runtime/schedule/choice.h"
#include "runtime/schedule/masks.h"
#include "runtime/schedule/step_fence.h"

namespace skiff {
namespace {

// An operator that only copies needs no faster kernel than its own.
std::string own_kernel_name(const Node& node, const OpDef& def, const Options& options) {
  if (node.custom != nullptr) return text("custom/", node.attributes.word("operator"));
  const bool copies = (def.traits & kStaysNarrow) != 0 && options.kernels != "reference" &&
                      node.attributes.word("reduction", "none") == "none";
  std::string name(copies ? "copy/" : kReferencePrefix);
  for (const char letter : def.name) {
    const bool capital = letter >= 'A' && letter <= 'Z';
    if (capital && name.back() != '/') name += '_';
    name += capital ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return name;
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

size_t output_bytes(const Step& step, size_t output) {
  const TensorView& view = step.call.out(output);
  return step.session_op != nullptr ? step.session_op->output_bytes(step.call, output)
                                    : checked_bytes(view.type, view.shape);
}

Plan::Plan(Graph graph, const PlanContext& context, const OutsideArena& outside)
    : graph_(std::move(graph)),
      control_(context.control),
      caches_(outside.caches),
      given_inputs_(graph_.inputs.size()),
      tensor_limit_(context.options.limits.tensor_bytes) {
  for (const Cache& cache : caches_) given_inputs_ -= cache.store != kAbsent ? 1 : 0;
  symbols().reset_to_examples();
  drop_unread_outputs(graph_);
  isolate_outputs(graph_);
  if (has(Component::masks)) gather_branches(graph_);
  views_.reserve(graph_.tensors.size());
  for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id)
    views_.push_back(example_of(graph_, id));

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
  std::erase_if(steps_, [&](const Step& step) { return memory_.needs_no_step[index_of(step)]; });

  const Masks masks(graph_);
  assign_masks(masks);
  if (has(Component::masks) && masks.any() && context.options.reuse_memory)
    share_between_branches(graph_, masks, memory_);
  block_tensors_.resize(memory_.blocks.size());
  block_needs_slack_.resize(memory_.blocks.size());
  for (TensorId id = 0; static_cast<size_t>(id) < views_.size(); ++id) {
    const int block = memory_.tensors[id].block;
    if (block == kNoBlock) continue;
    block_tensors_[block].push_back(id);
    if (over_read[id]) block_needs_slack_[block] = true;
  }
  redirected_.resize(memory_.blocks.size());
  plan_stages(outside);
  release_unread_constants(graph_);
}

Plan::~Plan() = default;

NodeNeeds Plan::add_step(const Node& node, const PlanContext& context,
                         std::vector<bool>& over_read) {
  const OpDef& def = op_def(node.op);
  Step step;
  step.node = &node;
  const bool dynamic = has_dynamic_operand(graph_, node);
  if (def.view && !def.has_effect && !graph_[node.input(0)].has_value()) return {};

  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *ids) step.operands.push_back(id == kAbsent ? nullptr : &views_[id]);
  }
  const std::span<TensorView* const> operands(step.operands);
  step.call = {operands.first(node.inputs.size()),
               operands.subspan(node.inputs.size()),
               nullptr,
               &context.pool,
               &context.control,
               &symbols()};
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (step.call.has_input(index) && contains(def.shape_values, index)) {
      load_constant(node.inputs[index], context.weights, false);
    }
  }
  step.op = def.create(node);
  step.op->infer(step.call);
  may_mispredict_ = may_mispredict_ || node.begins_stage != 0 || node.op == "Fail";
  step.always_runs = has_effect(node) || node.begins_stage != 0;
  if (!dynamic && !step.call.has_work() && !step.always_runs) return {};
  if (auto* session_op = dynamic_cast<SessionOperator*>(step.op.get())) {
    session_op->attach(step.call, context);
    step.session_op = session_op;
  }

  const Isa isa = active_isa();
  Choice choice =
      choose_kernel({graph_, node, *step.op, step.call, context.options,
                     node.policy.value_or(context.policy), isa, dynamic, context.weights, held_});
  const Candidate* candidate = choice.candidate;
  step.can_fall_back =
      candidate && (candidate->in_place & ~def.in_place) == 0 && !node.attributes.has("members");
  const bool reads_past = candidate && candidate->source == Candidate::Source::xnnpack;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id == kAbsent || contains(def.metadata_only, index)) continue;
    if (reads_past) over_read[id] = true;
    if (graph_[id].is_constant() && candidate && contains(candidate->packs, index)) {
      step.can_fall_back = false;
    } else if (graph_[id].has_value()) {
      load_constant(id, context.weights, reads_past);
    }
  }
  step.fast = std::move(choice.kernel);
  step.kernel_name =
      candidate ? kernel_name(*candidate, isa) : own_kernel_name(node, def, context.options);
  step.kernel_name += node.attributes.word("members", "");
  step.sums_floats = step.call.has_input(0) && is_float(step.call.in().type);
  step.is_idle = !step.always_runs && !step.call.has_work();
  if (!step.fast && !step.is_idle) step.op->reshape(step.call);
  if (!step.is_idle) step.scratch_bytes = step.kernel().scratch_bytes(step.call);
  step.multiply_adds = step.op->multiply_adds(step.call);
  step.flushes_denormals = flushes_denormals(*step.op, step.call);
  if (node.begins_stage != 0) restore_outputs(step);
  steps_.push_back(std::move(step));
  return {steps_.back().scratch_bytes, candidate ? candidate->in_place : def.in_place, dynamic};
}

void Plan::load_constant(TensorId id, WeightStore& weights, bool needs_slack) {
  const Tensor& tensor = graph_[id];
  if (views_[id].data != nullptr && (!needs_slack || !tensor.is_constant())) return;
  const Constant& value = tensor.value;
  const size_t alignment = element_size(tensor.type);
  if (!tensor.is_constant()) {
    held_.push_back(example_value(graph_, id));
  } else if (value.is_stored() && !needs_slack && is_aligned(value.load().data, alignment)) {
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

// Sorts tensors and steps by stage, and gives the blocks their order and their first places.
void Plan::plan_stages(const OutsideArena& outside) {
  stages_.resize(symbols().stages().size() + 1);
  growing_index_.assign(memory_.blocks.size(), -1);
  std::vector<bool> is_guessed(memory_.blocks.size());
  const auto let_grow = [&](int block, int stage, bool is_late) {
    if (block == kNoBlock) return;
    if (growing_index_[block] < 0) {
      growing_index_[block] = static_cast<int>(growing_.size());
      growing_.push_back({block});
    }
    bool& late = growing_[growing_index_[block]].is_late;
    late = late || is_late;
    if (stage > 0 && symbols().stage(stage).is_guess) is_guessed[block] = true;
  };
  const auto latest_of = [&](std::span<const Extent> extents) {
    int latest = -1;
    for (const Extent extent : extents) latest = std::max(latest, symbols().stage_of(extent));
    return latest;
  };
  for (TensorId id = 0; id < std::ssize(views_) && !symbols().empty(); ++id) {
    use(Component::changing_shapes);
    const Tensor& tensor = graph_[id];
    const int block = memory_.tensors[id].block;
    if (!tensor.elements.empty() && views_[id].data != nullptr)
      stages_[latest_of(tensor.elements)].values.push_back(id);
    if (block == kNoBlock || !tensor.is_dynamic()) continue;
    const int stage = latest_of({tensor.shape.begin(), tensor.shape.end()});
    stages_[stage].tensors.emplace_back(&views_[id], block);
    for (int axis = 0; axis < tensor.shape.rank(); ++axis)
      stages_[stage].extents.emplace_back(&views_[id].shape[axis], tensor.shape[axis]);
    let_grow(block, stage, stage > 0);
  }
  size_t longest_list = kMaxRank;
  for (Step& step : steps_) {
    const int begun = step.node->begins_stage, stage = stage_of(graph_, *step.node);
    if (begun == 0 && stage < 0) continue;
    use(Component::changing_shapes);
    let_grow(memory_.scratch[index_of(step)], stage, begun != 0 || stage > 0);
    if (begun == 0) {
      stages_[stage].steps.push_back(&step);
      // Its outputs of earlier stages are checked too.
      for (const TensorId id : step.node->outputs) {
        if (id == kAbsent) continue;
        const Shape& shape = graph_[id].shape;
        if (latest_of({shape.begin(), shape.end()}) == stage) continue;
        for (int axis = 0; axis < shape.rank(); ++axis)
          stages_[stage].extents.emplace_back(&views_[id].shape[axis], shape[axis]);
      }
      continue;
    }
    stages_[begun].first_step = &step;
    for (const std::vector<Extent>& list : symbols().stage(begun).extents)
      longest_list = std::max(longest_list, list.size());
    step.op->infer(step.call);
    for (size_t index = 0; index < step.call.outputs.size(); ++index) {
      if (!step.call.has_output(index)) continue;
      const int block = memory_.tensors[step.node->outputs[index]].block;
      let_grow(block, stage, true);
      memory_.blocks[block].size = std::max(memory_.blocks[block].size, output_bytes(step, index));
    }
    restore_outputs(step);
  }

  const auto leave_out = [&](TensorId id) {
    const int block = memory_.tensors[id].block;
    if (block == kNoBlock || !has_final_size(id)) return;
    memory_.blocks[block].size = 0;
    growing_index_[block] = -1;
  };
  for (const size_t index : outside.inputs) leave_out(graph_.inputs[index]);
  for (const size_t index : outside.outputs) leave_out(graph_.outputs[index]);
  std::erase_if(growing_, [&](const Growing& each) { return growing_index_[each.block] < 0; });
  for (Growing& each : growing_) {
    use(Component::changing_shapes);
    growing_index_[each.block] = static_cast<int>(&each - growing_.data());
    size_t before_run = 0;
    for (const TensorId id : block_tensors_[each.block]) {
      const int stage = latest_of({graph_[id].shape.begin(), graph_[id].shape.end()});
      const size_t end = memory_.tensors[id].offset + graph_[id].bytes();
      if (stage < 0) each.fixed = std::max(each.fixed, end);
      if (stage <= 0) before_run = std::max(before_run, end);
    }
    size_t& size = memory_.blocks[each.block].size;
    each.need = is_guessed[each.block] ? before_run : size;
    size = std::max<size_t>(size, 1);  // or it would have no place in the order
  }
  memory_.arena_bytes = assign_offsets(memory_.blocks) + kSlack;
  if (!symbols().empty()) {
    use(Component::changing_shapes);
    stacking_ = Stacking(memory_.blocks);
    memory_.arena_bytes = lay_out(true);
    found_.resize(longest_list);
    old_places_.resize(stages_.size() > 1 ? memory_.blocks.size() : 0);
    largest_outputs_.resize(graph_.outputs.size());
  }
  for (size_t index = 0; index < given_inputs_; ++index)
    reads_values_ = reads_values_ || symbols().reads_values_of(index);
}

bool Plan::has_final_size(TensorId id) const {
  const int index = growing_index_[memory_.tensors[id].block];
  return index < 0 || !growing_[index].is_late;
}

void Plan::assign_masks(const Masks& masks) {
  mask_is_on_.resize(masks.tree.size());
  mask_is_on_[0] = 1;
  for (const TensorId id : graph_.outputs) output_masks_.push_back(masks.of_tensor[id]);
  for (size_t index = steps_.size(); masks.any() && index-- > 0;) {
    Step& step = steps_[index];
    step.mask = masks.of_node[index_of(step)];
    if (sets_masks(*step.node)) step.first_mask_set = masks.of_tensor[step.node->output()];
    step.skip_to = index + 1;
    while (step.skip_to < steps_.size() && masks.is_within(steps_[step.skip_to].mask, step.mask)) {
      step.skip_to = steps_[step.skip_to].skip_to;
    }
  }
}

void Plan::collect_weights(std::vector<Blob>& weights) const {
  weights.insert(weights.end(), held_.begin(), held_.end());
  for (const Step& step : steps_) {
    const Plan* nested = step.session_op != nullptr ? step.session_op->nested_plan() : nullptr;
    if (nested != nullptr) nested->collect_weights(weights);
  }
}

size_t Plan::weight_bytes() const {
  std::vector<Blob> weights;
  collect_weights(weights);
  return distinct_bytes(weights);
}

size_t distinct_bytes(std::span<const Blob> blobs) {
  std::map<const std::byte*, size_t> sizes;
  for (const Blob& blob : blobs) sizes.emplace(blob.data, blob.size);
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

void Plan::place(std::span<std::byte> arena) {
  arena_ = arena;
  std::fill(redirected_.begin(), redirected_.end(), nullptr);
  point_at_blocks();
}

void Plan::point_at_blocks() {
  for (size_t block = 0; block < block_tensors_.size(); ++block) {
    if (redirected_[block] != nullptr) continue;
    for (const TensorId id : block_tensors_[block]) views_[id].data = slot(id);
  }
  for (Step& step : steps_) {
    const int block = memory_.scratch[index_of(step)];
    if (block != kNoBlock) step.call.scratch = arena_.data() + memory_.blocks[block].offset;
  }
}

std::byte* Plan::slot(TensorId id) const {
  const Placement& placement = memory_.tensors[id];
  return arena_.data() + memory_.blocks[placement.block].offset + placement.offset;
}

void Plan::redirect(TensorId id, void* data) {
  const int block = memory_.tensors[id].block;
  redirected_[block] = data == slot(id) ? nullptr : static_cast<std::byte*>(data);
  for (const TensorId sharer : block_tensors_[block]) {
    views_[sharer].data = static_cast<std::byte*>(data) + memory_.tensors[sharer].offset;
  }
}

bool Plan::needs_slack(TensorId id) const { return block_needs_slack_[memory_.tensors[id].block]; }

void Plan::run_counting(Step& step, const ArenaSource& source) {
  use(Component::changing_shapes);
  const auto now = static_cast<int>(index_of(step));
  const uint64_t draws = control_.draws();
  for (bool is_done = false; !is_done;) {
    try {
      bind_counting(step, true);
      make_room(now, source);
    } catch (...) {
      if (step.session_op != nullptr) step.session_op->give_up_room();
      restore_outputs(step);
      throw;
    }
    try {
      const StepFence fence(arena_, graph_, step);
      step.kernel().run(step.call);
      is_done = true;
    } catch (const Outgrown&) {
      control_.rewind(draws);
    } catch (...) {
      restore_outputs(step);
      throw;
    }
  }
  begin_stage(step);
  make_room(now, source);
}

void Plan::run(const ArenaSource& source, const Observer& after_step) {
  if (stages_.size() > 1) {
    for (Growing& block : growing_) block.need = block.first_need;
    for (StageWork& stage : stages_) stage.has_begun = false;
    latest_stage_ = 0;
    unplanned_counts_.clear();
  }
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
      mode.flush_denormals(step->flushes_denormals);
      const bool counts = step->node->begins_stage != 0;
      if (counts) run_counting(*step, source);
      const StepFence fence(arena_, graph_, *step);
      if (!counts && !step->is_idle) step->kernel().run(step->call);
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
  if (symbols().failure) throw Mispredicted(*symbols().failure);
}

}  // namespace skiff
