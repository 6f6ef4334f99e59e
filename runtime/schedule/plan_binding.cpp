// The part of a Plan that follows new extents: it evaluates them, tells the kernels, and places the
// blocks. Only a run that outgrows its arena, or a kernel whose tables grow, allocates here.
#include <algorithm>
#include <cstring>
#include <tuple>

#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/schedule/plan.h"

namespace skiff {
namespace {

// What it may add to an arena, beyond doubling it, to have room for the largest counts.
constexpr uint64_t kCheapBytes = uint64_t{32} << 20;
// Inputs that need so many times less memory are unlikely to have the counts of earlier runs.
constexpr size_t kForgetsCountsBelow = 16;

}  // namespace

bool Plan::is_bound_to(std::span<const TensorView> inputs) const {
  const auto is_same = [](const TensorView& input, const Shape& bound) {
    return input.shape == bound;
  };
  return is_bound_ && !reads_values_ &&
         std::equal(inputs.begin(), inputs.end(), bound_shapes_.begin(), is_same);
}

bool Plan::bind(std::span<const TensorView> inputs, uint64_t arena_limit) {
  is_bound_ = false;
  for (size_t index = 0; index < given_inputs_; ++index) {
    const Tensor& input = graph_[graph_.inputs[index]];
    if (inputs[index].rank() != input.shape.rank()) return false;
    // A shape rule would refuse these too, but with an exception, which allocates.
    for (int axis = 0; axis < input.shape.rank() && !input.is_constant(); ++axis) {
      if (!is_symbolic(input.shape[axis]) && input.shape[axis] != inputs[index].shape[axis])
        return false;
    }
  }
  if (!symbols().evaluate(inputs)) return false;
  for (size_t index = 0; index < given_inputs_; ++index) {
    const Tensor& input = graph_[graph_.inputs[index]];
    if (!input.is_constant() && symbols().value(input.shape) != inputs[index].shape) return false;
  }
  if (!symbols().empty()) {
    use(Component::changing_shapes);
    try {
      for (Growing& block : growing_) block.need = block.fixed;
      bind_stage(0, true);
      if (stages_.size() > 1) look_ahead(arena_limit);
      memory_.arena_bytes = lay_out(false);
      if (memory_.arena_bytes > arena_limit) memory_.arena_bytes = lay_out(true);
    } catch (const Error& error) {
      rethrow_if_cancelled(error);
      return false;
    }
    if (reserved_bytes_ <= arena_limit)
      memory_.arena_bytes = std::max(memory_.arena_bytes, reserved_bytes_);
  }
  bound_shapes_.resize(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) bound_shapes_[index] = inputs[index].shape;
  return is_bound_ = memory_.arena_bytes <= arena_limit;
}

void Plan::reserve(std::span<const TensorView> inputs, uint64_t arena_limit) {
  if (bind(inputs, arena_limit)) reserved_bytes_ = memory_.arena_bytes;
}

void Plan::need(int block, size_t bytes) {
  if (block == kNoBlock || growing_index_[block] < 0) return;
  size_t& need = growing_[growing_index_[block]].need;
  need = std::max(need, bytes);
}

void Plan::bind_stage(int stage, bool with_steps) {
  const StageWork& work = stages_[stage];
  for (const auto& [place, extent] : work.extents) *place = symbols().value(extent);
  for (const auto& [view, block] : work.tensors) {
    const size_t bytes = checked_bytes(view->type, view->shape);
    if (with_steps && static_cast<int64_t>(bytes) > tensor_limit_) {
      fail_at_limit("max_tensor_bytes", "a tensor ", view->type, " ", view->shape,
                    " is above the limit of ", tensor_limit_, " bytes");
    }
    need(block, bytes);
  }
  for (const TensorId id : work.values) write_elements(symbols(), graph_[id].elements, views_[id]);
  if (!with_steps) return;
  for (Step* step : work.steps) {
    step->op->infer(step->call);
    bind_kernel(*step);
    need(memory_.scratch[index_of(*step)], step->scratch_bytes);
  }
  for (const auto& [place, extent] : work.extents) {
    if (*place != symbols().value(extent))
      fail(Status::run_failed, "a step has other extents than planned");
  }
}

void Plan::restore_outputs(const Step& step) {
  for (const TensorId id : step.node->outputs) {
    if (id != kAbsent) views_[id].shape = symbols().value(graph_[id].shape);
  }
}

void Plan::bind_kernel(Step& step) {
  const Call& call = step.call;
  step.is_idle = !step.always_runs && !call.has_work();
  step.scratch_bytes = 0;
  step.multiply_adds = step.op->multiply_adds(call);
  if (step.is_idle) return;
  step.falls_back =
      step.fast && ((call.has_input(0) && call.in().elements() == 0) || !step.fast->takes(call));
  if (step.falls_back && !step.can_fall_back)
    fail(Status::run_failed, "the kernel ", step.kernel_name, " cannot take its extents");
  step.kernel().reshape(call);
  step.scratch_bytes = step.kernel().scratch_bytes(call);
  step.flushes_denormals = step.sums_floats && step.multiply_adds > 0;
}

// Its outputs get room for as much as it may count.
void Plan::bind_counting(Step& step, bool with_kernel) {
  step.op->infer(step.call);
  for (size_t index = 0; index < step.call.outputs.size(); ++index) {
    if (step.call.has_output(index))
      need(memory_.tensors[step.node->outputs[index]].block, output_bytes(step, index));
  }
  if (!with_kernel) return;
  bind_kernel(step);
  need(memory_.scratch[index_of(step)], step.scratch_bytes);
}

std::span<int64_t> Plan::found_by(const Step& step, size_t list) {
  if (!step.call.outputs.empty()) {
    if (!step.call.has_output(list)) return {};
    const Shape& shape = step.call.out(list).shape;
    std::copy(shape.begin(), shape.end(), found_.begin());
    return std::span(found_).first(static_cast<size_t>(shape.rank()));
  }
  const auto count = static_cast<size_t>(step.call.in().elements());
  for (size_t index = 0; index < count; ++index)
    found_[index] = element_bits(step.call.in(), static_cast<int64_t>(index));
  return std::span(found_).first(count);
}

// Of all stages, or of those with a bound. A count that has no largest stays at its example.
// Returns how many stages have guards that then hold.
int Plan::bind_largest_counts(bool of_all, bool with_steps) {
  for (int number = 1; number < std::ssize(stages_); ++number) {
    if (stages_[number].first_step == nullptr) continue;  // its node is not in the graph
    Step& step = *stages_[number].first_step;
    const Stage& stage = symbols().stage(number);
    const bool at_largest = stage.bound != INT64_MAX || (of_all && stage.has_largest);
    bool holds = true;
    try {
      bind_counting(step, with_steps);
      for (size_t list = 0; holds && list < stage.extents.size(); ++list) {
        const std::vector<Extent>& extents = stage.extents[list];
        if (!step.call.outputs.empty() && !step.call.has_output(list)) continue;
        const std::span<int64_t> found = step.call.outputs.empty()
                                             ? std::span(found_).first(extents.size())
                                             : found_by(step, list);
        for (size_t index = 0; index < std::min(found.size(), extents.size()); ++index) {
          if (step.call.outputs.empty()) found[index] = stage.bound;
          if (symbols().stage_of(extents[index]) != number) continue;
          found[index] =
              std::min(found[index], at_largest ? stage.bound : symbols().example(extents[index]));
        }
        holds = symbols().assign(number, list, found);
      }
      holds = holds && symbols().evaluate(number);
      if (holds) bind_stage(number, with_steps);
    } catch (const Error& error) {
      rethrow_if_cancelled(error);
      holds = false;
    }
    restore_outputs(step);
    if (!holds) return number - 1;
  }
  return static_cast<int>(stages_.size()) - 1;
}

size_t Plan::tight_bytes() {
  for (Growing& block : growing_) block.old_size = memory_.blocks[block.block].size;
  const size_t bytes = lay_out(true);
  for (const Growing& block : growing_) memory_.blocks[block.block].size = block.old_size;
  return bytes;
}

// After bind_largest_counts() without the steps, whose tables may be large.
bool Plan::keep_room(bool of_all, uint64_t arena_limit) {
  for (Growing& block : growing_) block.old_size = memory_.blocks[block.block].size;
  bool fits = false;
  try {
    if (arena_limit != 0 && lay_out(false) <= arena_limit) {
      bind_largest_counts(of_all, true);
      fits = lay_out(false) <= arena_limit;
    }
  } catch (const Error& error) {
    rethrow_if_cancelled(error);
  }
  for (Growing& block : growing_) {
    if (!fits) memory_.blocks[block.block].size = block.old_size;
    block.need = block.first_need;
  }
  return fits;
}

// Where the largest counts are declared or cost little, their room is kept, so that no run
// allocates. Otherwise a block keeps the largest size that a run has needed.
void Plan::look_ahead(uint64_t arena_limit) {
  for (Growing& block : growing_) block.first_need = block.need;
  uint64_t needed = tight_bytes();
  if (needed < largest_start_ / kForgetsCountsBelow) largest_start_ = lay_out(true);
  largest_start_ = std::max(largest_start_, static_cast<size_t>(needed));

  const auto is_bounded = [](const Stage& stage) { return stage.bound != INT64_MAX; };
  if (std::any_of(symbols().stages().begin(), symbols().stages().end(), is_bounded)) {
    bind_largest_counts(false, false);
    needed = tight_bytes();
    keep_room(false, arena_limit);
  }
  foreseen_stages_ = bind_largest_counts(true, false);
  for (size_t index = 0; index < graph_.outputs.size(); ++index)
    largest_outputs_[index] = symbols().value(graph_[graph_.outputs[index]].shape);
  // The choice lasts, or a smaller shape could need a larger arena.
  follows_counts_ =
      !keep_room(true, follows_counts_ ? 0 : std::min(arena_limit, 2 * needed + kCheapBytes));
}

size_t Plan::lay_out(bool tight) {
  for (const Growing& each : growing_) {
    size_t& size = memory_.blocks[each.block].size;
    size = tight || !each.is_late ? each.need : std::max(size, each.need);
  }
  return stacking_.place(memory_.blocks) + kSlack;
}

Shape Plan::planned_output(size_t index) const {
  const Shape& planned = graph_[graph_.outputs[index]].shape;
  Shape shape = planned;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int stage = symbols().stage_of(planned[axis]);
    const bool is_foreseen = stage <= foreseen_stages_ && symbols().has_largest(planned[axis]);
    shape[axis] = stage <= 0 ? symbols().value(planned[axis])
                             : (is_foreseen ? largest_outputs_[index][axis] : kUnknownExtent);
  }
  return shape;
}

// Blocks keep their order, so those that go down move first, and then the others from the top.
void Plan::make_room(int now, const ArenaSource& source) {
  const auto is_short = [&](const Growing& each) {
    return each.need > memory_.blocks[each.block].size;
  };
  if (std::none_of(growing_.begin(), growing_.end(), is_short)) return;
  for (size_t index = 0; index < memory_.blocks.size(); ++index)
    old_places_[index] = {memory_.blocks[index].offset, memory_.blocks[index].size};
  size_t bytes = 0;
  try {
    bytes = lay_out(false);
    if (bytes > source.limit) bytes = lay_out(true);
    if (bytes > arena_.size()) arena_ = source.enlarge(bytes);
  } catch (...) {
    for (size_t index = 0; index < memory_.blocks.size(); ++index)
      std::tie(memory_.blocks[index].offset, memory_.blocks[index].size) = old_places_[index];
    throw;
  }
  memory_.arena_bytes = std::max(memory_.arena_bytes, bytes);

  const auto move = [&](int index, bool up) {
    const Block& block = memory_.blocks[index];
    const auto [offset, size] = old_places_[index];
    const auto is_now = [&](Span span) { return span.first <= now && now <= span.last; };
    if (block.offset == offset || (block.offset > offset) != up || redirected_[index] != nullptr ||
        !is_now({block.first, block.last}) ||
        std::any_of(block.idle.begin(), block.idle.end(), is_now)) {
      return;
    }
    std::memmove(arena_.data() + block.offset, arena_.data() + offset, std::min(size, block.size));
  };
  const std::vector<int>& order = stacking_.order();
  for (const int index : order) move(index, false);
  for (size_t position = order.size(); position-- > 0;) move(order[position], true);
  point_at_blocks();
}

void Plan::begin_stage(const Step& step) {
  const int number = step.node->begins_stage;
  const Stage& stage = symbols().stage(number);
  bool holds = true;
  for (size_t list = 0; list < stage.extents.size(); ++list) {
    if (!step.call.outputs.empty() && !step.call.has_output(list)) continue;
    const std::span<const int64_t> found = found_by(step, list);
    holds = symbols().assign(number, list, found) && holds;
    for (size_t index = 0; index < std::min(found.size(), stage.extents[list].size()); ++index) {
      if (found[index] <= stage.bound || symbols().stage_of(stage.extents[list][index]) != number)
        continue;
      restore_outputs(step);
      fail_at_limit("max_extent", Quoted{stage.name}, " has an extent of ", found[index],
                    ", above its bound of ", stage.bound);
    }
  }
  stages_[number].has_begun = true;
  latest_stage_ = number;
  if (!holds) {
    for (size_t list = 0; list < stage.extents.size(); ++list) {
      const std::span<const int64_t> found = found_by(step, list);
      unplanned_counts_.emplace_back(found.begin(), found.end());
    }
  }
  restore_outputs(step);
  try {
    if (!holds || !symbols().evaluate(number)) fail(Status::run_failed, "no plan fits its extents");
    bind_stage(number, true);
  } catch (const Error& error) {
    rethrow_if_cancelled(error);
    throw Mispredicted(error);
  }
}

}  // namespace skiff
