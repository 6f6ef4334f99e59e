// A session's arena: its own, or one that the caller lends.
#include <algorithm>
#include <cstring>

#include "kernels/selection.h"
#include "platform/limit.h"
#include "runtime/session/declarations.h"
#include "runtime/session/session.h"

namespace skiff {

// Preparing then reserves the one arena that serves every shape.
void Session::start_at_largest_shapes() {
  for (const auto& entry : options_.largest_shapes) {
    const auto is_named = [&](TensorId id) { return plain_[id].name == entry.first; };
    require_argument(std::any_of(plain_.inputs.begin(), plain_.inputs.end(), is_named),
                     "a largest shape is declared for ", Quoted{entry.first},
                     ", which is not an input");
  }
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Tensor& declared = declared_input(index);
    if (is_state(index)) continue;
    const std::optional<Shape> largest = largest_shape(model_->module(), options_, declared.name);
    if (!largest || is_fixed(declared)) continue;
    use(Component::changing_shapes);
    check_input(index, declared.type, *largest);
    inputs_[index].largest = largest;
    // An input that grows with a state, such as an attention mask, cannot start out full.
    if (state_.ties.empty()) set_input_shape(index, *largest);
  }
}

void Session::check_state_bytes(double bytes) const {
  if (bytes <= static_cast<double>(options_.limits.arena_bytes)) return;
  fail_at_limit("max_arena_bytes", "the model's state is above the limit of ",
                options_.limits.arena_bytes, " bytes");
}

void Session::move_inputs_out_of_arena() {
  forget_results();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    if (!input.in_arena) continue;
    stage_input(index, input_data(index));
    input.is_staged = true;
    input.in_arena = false;
  }
}

Budget Session::budget() const {
  Budget budget{options_.memory_budget.value_or(model_->module().memory_budget), "memory_budget"};
  // The budget may come from the file, so it cannot lift the caller's limit.
  const auto limit = static_cast<uint64_t>(options_.limits.arena_bytes);
  if (budget.bytes == 0 || budget.bytes > limit) budget = {limit, "max_arena_bytes"};
  if (!lent_arena_.empty() && lent_arena_.size() < budget.bytes && !may_leave_lent_arena_)
    return {lent_arena_.size(), nullptr};
  return budget;
}

std::unique_ptr<Plan> Session::plan_within_arena(
    FunctionRef<std::unique_ptr<Plan>(Budget budget)> plan) {
  // A smaller shape can choose kernels with more scratch, or need more after all.
  if (arena_is_for_largest_ && own_arena_.size() != 0) {
    try {
      return plan({std::min<uint64_t>(budget().bytes, own_arena_.size()), budget().option});
    } catch (const Error& error) {
      if (error.status() != Status::limit_exceeded) throw;
    }
  }
  return plan(budget());
}

std::span<std::byte> Session::enlarge_arena(size_t bytes, bool keeps_bytes) {
  if (bytes > budget().bytes)
    throw Mispredicted(Error(Status::limit_exceeded, over_budget(bytes, budget())));
  control_.check_unplanned("enlarge its arena");
  constexpr int64_t kLeastPatience = 64, kMostPatience = 1024;
  if (bytes > own_arena_.size() && std::exchange(has_shrunk_, false))
    patience_ = std::clamp(4 * patience_, kLeastPatience, kMostPatience);
  // What has grown once will grow again, and pages that stay untouched cost nothing.
  if (own_arena_.size() != 0 && bytes > own_arena_.size() && !plans_.current()->symbols().empty())
    bytes = static_cast<size_t>(
        std::min<uint64_t>({budget().bytes, bytes + uint64_t{bytes} / 4, SIZE_MAX}));
  if (!keeps_bytes) own_arena_ = {};
  const Buffer larger(bytes);
  const std::span<std::byte> before = plans_.current()->arena();
  if (keeps_bytes) std::memcpy(larger.data(), before.data(), before.size());
  own_arena_ = larger;
  return {larger.data(), larger.size()};
}

void Session::lay_out_state() {
  const Plan& plan = *plans_.current();
  // The caches are in the order of their ties.
  auto next_cache = plan.caches().begin();
  bool has_grown = false;
  const auto lay_out = [&](Tie& tie, int axis, int64_t pitch, DType type, size_t bytes,
                           bool needs_next) {
    if (needs_next || bytes > tie.current.size() ||
        ((pitch != tie.pitch || type != tie.stored_type) && tie.shape.elements() != 0)) {
      control_.check_unplanned("enlarge its state");
      check_state_bytes(static_cast<double>(bytes));
      has_grown = true;
    }
    tie.lay_out(axis, pitch, type, bytes);
    if (needs_next) tie.next = Buffer(bytes);
  };
  for (Tie& tie : state_.ties) {
    use(Component::state);
    const bool is_cache = next_cache != plan.caches().end() && next_cache->input == tie.input;
    const Cache* const cache = is_cache ? &*next_cache++ : nullptr;
    tie.is_filled_once = cache != nullptr && !cache->grows;
    if (cache != nullptr && cache->store != kAbsent) {
      Shape after = tie.shape;
      after[cache->axis] = plan.symbols().value(cache->length);
      tie.check_fits(after);
      const TensorView& store = plan.view(cache->store);
      const int64_t pitch = store.shape[cache->axis];
      lay_out(tie, cache->axis, pitch, pitch != 0 ? store.type : tie.declared.type, store.bytes(),
              false);
      tie.store = cache->store;
      tie.length = cache->length;
      tie.room = 0;
      tie.next = {};
      continue;
    }
    Shape room = plan.planned_output(tie.output);
    if (plan.has_final_size(plan.graph().outputs[tie.output]) && !plan.symbols().failure) {
      if (!plan.is_conditional(tie.output)) tie.check_fits(room);
    } else if (room.elements() < 0 || plan.symbols().failure) {
      room = tie.shape;
    }
    const int axis =
        room.rank() == tie.shape.rank() && !plan.caches().empty() ? tie.growing_axis : -1;
    if (axis >= 0 && axis < room.rank()) {
      if (room[axis] > tie.room)
        tie.room = tie.largest ? (*tie.largest)[axis] : std::max(2 * room[axis], kLeastCacheRoom);
      room[axis] = std::max(room[axis], tie.room);
    } else {
      tie.room = 0;
    }
    const size_t bytes = std::max(tie.bytes_of(room), tie.bytes_of(tie.shape));
    lay_out(tie, 0, 0, tie.declared.type, bytes,
            tie.next.data() == nullptr || tie.next.size() < bytes);
    tie.store = kAbsent;
  }
  if (has_grown) check_state_bytes(static_cast<double>(state_.held_bytes()));
}

// New pages cost more than a small model's run. So each time that the arena has had to grow back,
// it waits for many more small shapes before it shrinks again.
bool Session::gives_arena_back(size_t need) {
  const uint32_t shift = std::min(model_->module().shift_factor, 24U);
  const bool too_large = shift != 0 && !arena_is_for_largest_ && !options_.prepared_only &&
                         own_arena_.size() >= uint64_t{need} << shift;
  small_shapes_ = too_large ? small_shapes_ + 1 : 0;
  if (small_shapes_ <= patience_) return false;
  has_shrunk_ = true;
  small_shapes_ = 0;
  return true;
}

// Whether there are bounds, and every input whose shape can change is at its own.
bool Session::inputs_are_largest() const {
  bool has_largest = false;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Input& input = inputs_[index];
    has_largest = has_largest || input.largest;
    if (input.largest ? input.shape != *input.largest
                      : !is_state(index) && !is_fixed(declared_input(index))) {
      return false;
    }
  }
  return has_largest;
}

// Gives the plan that has just been bound all the memory that it needs.
void Session::place_in_arena() {
  Plan& plan = *plans_.current();
  const size_t need = plan.memory().arena_bytes;
  const bool is_lent = !lent_arena_.empty() && need <= lent_arena_.size();
  if (is_lent) own_arena_ = {};
  if (!is_lent && (need > own_arena_.size() || gives_arena_back(need))) enlarge_arena(need, false);
  plan.place(is_lent ? lent_arena_ : std::span(own_arena_.data(), own_arena_.size()));
  lay_out_state();

  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    if (is_state(index)) continue;
    if (!plan.symbols().empty()) {
      if (input.bound == nullptr) stage_input(index, nullptr);
    } else if (input.is_staged && lent_arena_.empty()) {
      std::memcpy(plan.slot(plain_.inputs[index]), input.staged.data(), input_bytes(index));
      input.staged = {};
      input.is_staged = false;
      input.in_arena = true;
    }
  }
  arena_is_for_largest_ = arena_is_for_largest_ || (inputs_are_largest() && lent_arena_.empty());
  for (Output& output : outputs_) output.keeper = nullptr;
  for (const Step& step : plan.steps()) {
    if (step.session_op == nullptr || step.session_op->kept_output() == nullptr) continue;
    for (size_t index = 0; index < outputs_.size(); ++index) {
      if (step.node->output() == plan.graph().outputs[index])
        outputs_[index].keeper = step.session_op;
    }
  }
  is_prepared_ = true;
}

void Session::use_arena(void* data, size_t bytes) {
  require_argument(is_aligned(data, kAlignment), "an arena must be aligned to ", kAlignment,
                   " bytes");
  require_argument(data == nullptr || bytes != 0, "an arena cannot have 0 bytes");
  move_inputs_out_of_arena();
  const std::span<std::byte> lent(static_cast<std::byte*>(data), data != nullptr ? bytes : 0);
  const std::span<std::byte> before = std::exchange(lent_arena_, lent);
  try {
    if (std::exchange(is_prepared_, false)) bind_outside_run();
  } catch (...) {
    lent_arena_ = before;
    throw;
  }
  if (lent.empty()) return;
  own_arena_ = {};
  arena_is_for_largest_ = false;
}

size_t Session::other_bytes() const {
  size_t total = sizeof(Session) + state_.held_bytes();
  plans_.for_each([&](const Plan& plan) { total += plan.held_bytes(); });
  for (const Input& input : inputs_) total += sizeof input + input.staged.size();
  return total;
}

size_t Session::weight_bytes() const {
  std::vector<Blob> weights;
  plans_.for_each([&](const Plan& plan) { plan.collect_weights(weights); });
  return distinct_bytes(weights);
}

}  // namespace skiff
