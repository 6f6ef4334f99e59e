// A session's arena: its own, or one that the caller lends.
#include <algorithm>
#include <cstring>

#include "platform/limit.h"
#include "runtime/api/session.h"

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
  has_results_ = false;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    if (!input.in_arena) continue;
    input.staged = Buffer(input_bytes(index));
    std::memcpy(input.staged.data(), input_data(index), input.staged.size());
    input.in_arena = false;
  }
}

std::unique_ptr<Plan> Session::plan_within_arena(
    FunctionRef<std::unique_ptr<Plan>(Budget budget)> plan) {
  Budget budget{options_.memory_budget.value_or(model_->module().memory_budget), "memory_budget"};
  // The budget may come from the file, so it cannot lift the caller's limit.
  const auto limit = static_cast<uint64_t>(options_.limits.arena_bytes);
  if (budget.bytes == 0 || budget.bytes > limit) budget = {limit, "max_arena_bytes"};
  if (!lent_arena_.empty()) {
    return plan(lent_arena_.size() < budget.bytes ? Budget{lent_arena_.size(), nullptr} : budget);
  }
  // A smaller shape can choose kernels with more scratch, or need more after all.
  if (arena_is_for_largest_ && own_arena_.size() != 0) {
    try {
      return plan({std::min<uint64_t>(budget.bytes, own_arena_.size()), budget.option});
    } catch (const Error& error) {
      if (error.status() != Status::limit_exceeded) throw;
    }
  }
  return plan(budget);
}

void Session::place_in_arena(Plan& plan) {
  if (!lent_arena_.empty()) return plan.place(lent_arena_.data());

  const size_t need = plan.memory().arena_bytes;
  const uint32_t shift = std::min(model_->module().shift_factor, 24U);
  const bool too_large =
      shift != 0 && !arena_is_for_largest_ && own_arena_.size() >= uint64_t{need} << shift;
  if (need > own_arena_.size() || too_large) {
    own_arena_ = {};
    own_arena_ = Buffer(need);
  }
  plan.place(own_arena_.data());

  bool has_largest = false;
  bool is_at_largest = true;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    has_largest = has_largest || input.largest;
    is_at_largest =
        is_at_largest && (input.largest ? input.shape == *input.largest
                                        : is_state(index) || is_fixed(declared_input(index)));
    if (input.decides_shapes || input.staged.data() == nullptr) continue;
    std::memcpy(plan.slot(plain_.inputs[index]), input.staged.data(), input.staged.size());
    input.staged = {};
    input.in_arena = true;
  }
  arena_is_for_largest_ = arena_is_for_largest_ || (has_largest && is_at_largest);
}

void Session::use_arena(void* data, size_t bytes) {
  require_argument(is_aligned(data, kAlignment), "an arena must be aligned to ", kAlignment,
                   " bytes");
  require_argument(data == nullptr || bytes != 0, "an arena cannot have 0 bytes");
  move_inputs_out_of_arena();
  const std::span<std::byte> lent(static_cast<std::byte*>(data), data != nullptr ? bytes : 0);
  const std::span<std::byte> before = std::exchange(lent_arena_, lent);
  try {
    if (plan_ && (lent.empty() || plan_->memory().arena_bytes <= bytes)) {
      place_in_arena(*plan_);
    } else if (plan_) {
      discard_plan();
      prepare();
    }
  } catch (...) {
    lent_arena_ = before;
    throw;
  }
  if (lent.empty()) return;
  own_arena_ = {};
  arena_is_for_largest_ = false;
}

size_t Session::other_bytes() const {
  size_t total = sizeof(Session) + plan_->held_bytes() + state_.held_bytes();
  for (const Input& input : inputs_) {
    total += sizeof input + input.staged.size() + input.planned_value.size;
  }
  return total;
}

}  // namespace skiff
